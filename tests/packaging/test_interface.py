"""What programs are written against. A line of interface.txt may be added, and never removed.

Run this file to add the new lines.
"""

import importlib
import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import jitattn

HEADER = Path(__file__).parents[2] / "runtime/include/jitattn/jitattn.h"
PROMISED = Path(__file__).with_name("interface.txt")
MODULES = ["jitattn", "jitattn.expr", "jitattn.torch", "jitattn.flash_attn", "jitattn.transformers"]
MODULES += [
    "jitattn.distributed",
    "jitattn.flash_attn.bert_padding",
    "jitattn.flash_attn_interface",
    "jitattn.flex_attention",
    "jitattn.onnxruntime",
]


def output_of(*command):
    return subprocess.check_output(command, text=True)


def c_interface(header):
    flags = ["clang", "-fsyntax-only", f"-I{sys.prefix}/include", "-xc", header, "-Xclang"]
    layouts = output_of(*flags, "-fdump-record-layouts-complete")
    for struct, fields in re.findall(r"0 \| struct (jitattn_\w+)\n(.*?)\n +\| \[", layouts, re.S):
        for offset, field in re.findall(r"(\d+) \|   (\S.*)", fields):
            yield f"field {struct} at {offset}: {field}"
    tree = output_of(*flags, "-ast-dump")
    for name, kind in re.findall(r"(?:Function|Typedef)Decl .* (jitattn_\w+) '(.*?)'", tree):
        yield f"declared {name}: {kind}"
    for name, value in re.findall(r"(JITATTN_\w+) = (-?\d+)", Path(header).read_text()):
        yield f"constant {name} = {value}"


def exported_symbols():
    library = Path(os.environ["JITATTN_BUILD"], "lib/libjitattn.so")
    for name in output_of("llvm-nm", "--dynamic", "--defined-only", "-j", library).split():
        yield f"exported {name}"


def python_interface():
    for module in map(importlib.import_module, MODULES):
        public = [name for name in vars(module) if name[0] != "_" and name != "text_of"]
        for name in getattr(module, "__all__", public):
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            if inspect.ismodule(value) or not getattr(value, "__module__", "").startswith(
                "jitattn"
            ):
                continue
            yield f"python {path}"
            parameters = inspect.signature(value).parameters if inspect.isfunction(value) else {}
            for index, each in enumerate(parameters.values()):
                place = index if each.kind <= each.POSITIONAL_OR_KEYWORD else "keyword"
                yield f"python {path} takes {place}: {each.replace(annotation=each.empty)}"
    yield from (f"option {name}" for name in jitattn.Options.__annotations__)
    for name in ("append", "attention", "attention_backward", "merge", "tiled_matmul"):
        for index, each in enumerate(getattr(torch.ops.jitattn, name).default._schema.arguments):
            yield f"operator {name} takes {index}: {each.type} {each.name}"


def interface():
    return [*c_interface(HEADER), *exported_symbols(), *python_interface()]


def test_nothing_is_removed_or_changed_and_all_that_is_new_is_listed():
    promised, present = set(PROMISED.read_text().splitlines()), set(interface())
    assert sorted(promised - present) == []
    assert sorted(present - promised) == [], "run this file to add them"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("int32_t has_scale;", "int64_t has_scale;"),
        ("JITATTN_TUNE_OFF = 3", "JITATTN_TUNE_OFF = 5"),
        ("jitattn_free(char* text)", "jitattn_free(char* text, int size)"),
    ],
)
def test_a_changed_header_is_noticed(tmp_path, old, new):
    changed = tmp_path / "jitattn.h"
    changed.write_text(HEADER.read_text().replace(old, new))
    assert set(c_interface(HEADER)) - set(c_interface(changed))


def test_every_c_function_is_called_by_a_test():
    functions = re.findall(r"JITATTN_API[^(;]*\b(jitattn_\w+)\(", HEADER.read_text())
    tests = (Path(__file__).parents[1] / "unit/entry_points_test.cc").read_text()
    assert len(functions) == len(list(exported_symbols()))
    assert [name for name in functions if f"{name}(" not in tests] == []


if __name__ == "__main__":
    os.environ.setdefault("JITATTN_BUILD", str(Path(jitattn.__file__).parents[2]))
    lines = dict.fromkeys([*PROMISED.read_text().splitlines(), *interface()])
    PROMISED.write_text("".join(f"{line}\n" for line in lines))
