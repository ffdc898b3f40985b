"""Rules of the design that the compiler cannot hold. These tests only read source text."""

import re
from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PRODUCT = "support ir compiler autotune runtime python tools/cli tools/simulator"
CXX = (".h", ".cc")
MOST_SOURCES = 13

OPERATION_WORDS = re.compile(
    r"quer(y|ies)|keys?|heads?|scores?|logits?|tokens?|kv|lse|softmax|attention|matmuls?|merges?"
)
# Only capitals: k is also a product's depth, v a kind of register, and bq and bk are knobs.
OPERAND_LETTERS = re.compile(r"\b[QKV]\b|\bkD?[QKV]\b")
CHIP_WORDS = re.compile(
    r"nvidia|cuda|ptx|ampere|hopper|blackwell|wgmma|tma|amd|amdgcn|cdna|rdna|mfma|wmma|avx|gfx|sm"
)
CHIP_SPELLINGS = re.compile(r'"cpu"|compiler/targets/|\b([AH][12]00|MI[23]\d\d)')
# The cases of CUDA's attributes, of fpclassify, and of a character.
FOREIGN_CASES = ("CU_DEVICE_ATTRIBUTE_", "CU_FUNC_ATTRIBUTE_", "FP_", "'")


def sources(root, folders, suffixes):
    for folder in folders.split():
        assert (root / folder).is_dir(), f"{folder} has moved"
        yield from sorted(path for path in (root / folder).rglob("*") if path.suffix in suffixes)


def lines(root, folders):
    for path in sources(root, folders, CXX):
        for number, line in enumerate(path.read_text().splitlines(), 1):
            yield f"{path.relative_to(root)}:{number}: {line.strip()}", line


def mentions(root, folders, word, spelling):
    """The lines with that spelling, or with that word in prose or as a part of a name."""
    for place, line in lines(root, folders):
        words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", line)
        if spelling.search(line) or any(word.fullmatch(each.lower()) for each in words):
            yield place


def operations_named_by_targets(root):
    return mentions(root, "compiler/targets compiler/tile", OPERATION_WORDS, OPERAND_LETTERS)


def chips_named_by_kernels(root):
    return mentions(root, "compiler/kernels", CHIP_WORDS, CHIP_SPELLINGS)


def dynamic_casts(root):
    return (place for place, line in lines(root, "compiler") if re.search(r"dynamic_\w*cast", line))


def defaults_over_our_enums(root):
    last_case = ""
    for place, line in lines(root, PRODUCT):
        if re.search(r"\bswitch \(", line):
            last_case = ""
        if case := re.match(r"\s*case (.*)", line):
            last_case = case[1]
        if re.match(r"\s*default:", line) and not last_case.startswith(FOREIGN_CASES):
            yield place


def crowded_folders(root):
    counts = Counter(path.parent for path in sources(root, PRODUCT, (".cc", ".py")))
    for folder, count in counts.items():
        if count > MOST_SOURCES:
            yield f"{folder.relative_to(root)} has {count} sources"


# Each rule, a folder that it covers, and the files that break it there once.
BREACHES = [
    (operations_named_by_targets, "compiler/tile", ["// A block of K."]),
    (operations_named_by_targets, "compiler/tile", ["int head_dim;"]),
    (operations_named_by_targets, "compiler/targets/cpu", ["void FitMatmul();"]),
    (chips_named_by_kernels, "compiler/kernels", ['return name == "sm_90a";']),
    (chips_named_by_kernels, "compiler/kernels", ['return name != "cpu";']),
    (dynamic_casts, "compiler/launch", ["dynamic_cast<Grid*>(grid);"]),
    (defaults_over_our_enums, "ir/term", ["switch (kind) {\ncase Kind::kAdd:\ndefault:\n}"]),
    (crowded_folders, "runtime/call", [""] * (MOST_SOURCES + 1)),
]


@pytest.mark.parametrize("rule", list(dict.fromkeys(rule for rule, _, _ in BREACHES)))
def test_rule_holds(rule):
    found = list(rule(ROOT))
    assert not found, "\n".join(found)


@pytest.mark.parametrize(("rule", "folder", "texts"), BREACHES)
def test_rule_finds_a_breach(tmp_path, rule, folder, texts):
    for each in [*PRODUCT.split(), "compiler/targets", "compiler/tile", "compiler/kernels", folder]:
        (tmp_path / each).mkdir(parents=True, exist_ok=True)
    assert not list(rule(tmp_path))
    for number, text in enumerate(texts):
        (tmp_path / folder / f"{number}.cc").write_text(text)
    [found] = rule(tmp_path)
    assert found.startswith(folder)
