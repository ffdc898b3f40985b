"""Holds type hints, help(), the command and the manual to the table of options."""

import importlib
import inspect
import pydoc
import re
import subprocess
from pathlib import Path

import pytest

import jitattn
from jitattn._arguments.option_table import KEYWORDS, OPERATOR_KEYWORDS, OPTIONS

ROOT = Path(__file__).parents[2]
ADAPTERS = ["jitattn.distributed", "jitattn.torch", "jitattn.flash_attn", "jitattn.transformers"]


def public_functions(module):
    names = getattr(module, "__all__", [name for name in vars(module) if name[0] != "_"])
    values = [getattr(module, name) for name in names]
    return [x for x in values if inspect.isfunction(x) and x.__module__ == module.__name__]


def entries_of(function):
    """What help() says under each name."""
    text = inspect.getdoc(function)
    assert text.splitlines()[-1] in pydoc.render_doc(function)
    found = re.findall(r"^  (\w+)(?::.*)?((?:\n {6}.*)+)", text, re.MULTILINE)
    return {name: " ".join(words.split()) for name, words in found}


def is_sentence(text):
    return len(text.split()) >= 4 and text.endswith(".")


def missing_from(page, names):
    """Those names that the page does not have as code."""
    code = " ".join(re.findall(r"```.*?```|`.*?`", (ROOT / page).read_text(), re.DOTALL))
    return sorted(set(names) - set(re.findall(r"\w+", code)))


def test_type_hints_list_every_keyword():
    assert sorted(jitattn.Options.__annotations__) == sorted(KEYWORDS)


def test_the_manual_has_every_keyword():
    assert missing_from("docs/python.md", KEYWORDS) == []


def test_the_manual_has_every_key():
    keys = [option.key for option in OPTIONS.values() if option.key]
    assert missing_from("docs/command-line.md", keys) == []


def test_the_manual_has_every_c_field_that_is_not_a_keyword():
    header = (ROOT / "runtime/include/jitattn/jitattn.h").read_text()
    struct = re.search(r"struct jitattn_attention_args {(.*?)}", header, re.DOTALL)[1]
    fields = set(re.findall(r"(\w+)[,;]", re.sub(r"/\*.*?\*/", "", struct, flags=re.DOTALL)))
    assert {"q", "k_scales", "seed_tensor"} < fields
    assert missing_from("docs/c-api.md", fields - {*KEYWORDS, "reserved", "reserved2"}) == []


def test_the_command_describes_an_option_as_python_does():
    words = " ".join(subprocess.check_output(["jitattn", "run", "--help"], text=True).split())
    assert f"--softcap FLOAT {OPTIONS['softcap'].help}" in words
    assert "--batch-invariant" in words
    assert "--follow-torch" not in words


@pytest.mark.parametrize("module", ["jitattn", *ADAPTERS])
def test_help_describes_every_argument(module):
    functions = public_functions(importlib.import_module(module))
    assert functions
    for function in functions:
        entries = entries_of(function)
        for name, parameter in inspect.signature(function).parameters.items():
            if parameter.kind == parameter.VAR_KEYWORD:
                assert entries["causal"] == OPTIONS["causal"].help, function
            else:
                assert is_sentence(entries[name]), (function, name)


def test_help_describes_the_options_that_a_function_takes():
    def described(function):
        entries = entries_of(function)
        assert all(map(is_sentence, entries.values()))
        return set(entries) - {"q", "k", "v"}

    for function in (jitattn.attention, jitattn.block_map):
        assert described(function) == set(KEYWORDS)
    for function in (jitattn.blueprints, jitattn.explain):
        assert described(function) == {*KEYWORDS, "grads"}
    assert described(jitattn.tune) == {*KEYWORDS, "budget", "exhaustive", "grads"}
    assert described(jitattn.attention_varlen) == set(KEYWORDS) - {"page_table"}
    assert described(jitattn.torch.attention) == {*OPERATOR_KEYWORDS, "return_lse"}


def test_help_describes_each_function_of_a_modifier():
    functions = public_functions(jitattn.expr)
    assert jitattn.expr.where in functions
    for function in functions:
        assert getattr(jitattn.expr, function.__name__) is function
        assert is_sentence(inspect.getdoc(function))
