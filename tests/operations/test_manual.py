"""The manual: its links lead somewhere, and its programs, tutorial and examples run."""

import os
import re
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("suites/*.md")])
EXAMPLES = sorted(ROOT.glob("examples/*.py"))
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.S | re.M)


def prose(page):
    return FENCE.sub("", page.read_text())


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """The file and the anchor of each relative link."""
    for link in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        if "://" not in link:
            path, _, anchor = link.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def whole_programs():
    """Those that start with their imports, but for one that would download a model."""
    for page in sorted(ROOT.glob("docs/*.md")):
        for language, code in FENCE.findall(page.read_text()):
            if language == "python" and code.startswith("import") and "from_pretrained" not in code:
                yield pytest.param(code, id=page.stem)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_and_anchors_resolve(page):
    for path, anchor in links(page):
        assert path.exists()
        assert not anchor or anchor in anchors(path), path


def test_every_page_and_example_is_linked():
    from_readme = {path for path, _ in links(ROOT / "README.md")}
    assert set(ROOT.glob("docs/*.md")) <= from_readme
    assert set(EXAMPLES) <= {path for page in PAGES for path, _ in links(page)}


def test_the_c_program_is_the_example():
    assert (ROOT / "examples/attention.c").read_text() in (ROOT / "docs/c-api.md").read_text()


@pytest.mark.parametrize("code", list(whole_programs()))
def test_whole_programs_run(shell, code):
    code = code.replace("build/lib/libjitattn_sim.so", os.environ["JITATTN_SIM_LIBRARY"])
    path = os.pathsep.join([os.environ["PYTHONPATH"], str(ROOT / "tools")])
    shell.run(sys.executable, "-c", code, PYTHONPATH=path)


# tests/frameworks runs the one that serves a model.
@pytest.mark.parametrize(
    "example", [x for x in EXAMPLES if x.stem != "serve_smollm2"], ids=lambda example: example.stem
)
def test_examples_match_float64(shell, example):
    assert "match float64" in shell.run(sys.executable, example)


def test_the_tutorial_prints_what_it_shows(shell, tmp_path):
    """One shell runs all its commands. Each output block must match the commands before it."""
    script, shown = [], []
    for language, block in FENCE.findall((ROOT / "docs/tutorial.md").read_text()):
        if language == "python":
            script.append(f"cat > first.py <<'END'\n{block}END")
        elif language == "sh":
            script.append(block)
        else:
            script.append("echo END OF STEP")
            shown.append(block)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    printed = shell.run(
        "bash", "-ec", "\n".join(script), HOME=str(tmp_path), PATH=path, JITATTN_TUNE="auto"
    )
    *outputs, rest = printed.split("END OF STEP\n")
    assert (rest, shell.errors) == ("", "")
    for block, output in zip(shown, outputs, strict=True):
        lines = iter(output.splitlines())
        for line in block.splitlines():
            pattern = ".*".join(map(re.escape, line.split("...")))
            assert any(re.fullmatch(pattern, each) for each in lines), f"{line}\n{output}"
