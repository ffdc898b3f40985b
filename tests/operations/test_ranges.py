"""A range of sizes stands for every key within it."""

import itertools
import json
import sys
from pathlib import Path

import pytest

from operations import random_calls

NO_TIME = "--budget 0.000001ms"


def listed(shell, spec, target="cpu", **variables):
    return shell.json(f"check --list --target {target} --problem {spec}", **variables)


@pytest.mark.parametrize(
    ("kind", "mode"),
    [*((kind, "auto") for kind in random_calls.RANGES), (random_calls.windowed, "fixed")],
    ids=lambda value: getattr(value, "__name__", value),
)
def test_random_calls_within_a_tuned_range_compile_nothing(shell, kind, mode):
    warm = f"tune --target sm_90a --problem {random_calls.RANGES[kind]}"
    tuned = shell.json(warm, JITATTN_TUNE=mode)
    assert tuned["counts"]["predicted"] == tuned["keys"]
    served = shell.run(
        sys.executable,
        random_calls.__file__,
        kind.__name__,
        JITATTN_SIMULATE="sm_90a",
        JITATTN_COMPILE="never",
        JITATTN_RECORD="seen.jsonl",
        JITATTN_TUNE=mode,
    )
    assert json.loads(served)["compiles"] == 0

    # Keys share kernels, so a key that was missed could have been lucky.
    assert len(Path("seen.jsonl").read_text().splitlines()) >= 8
    both = shell.json(f"{warm} --problems seen.jsonl {NO_TIME}", JITATTN_TUNE=mode)
    assert both["keys"] == tuned["keys"]


def attention_problems():
    for b, h, hkv, sq in itertools.product(range(3, 8), range(2, 10), (2, 3, 4), range(14, 50, 3)):
        if h % hkv == 0:
            yield from (f"b={b},h={h},hkv={hkv},sq={sq},sk={sk},d=8" for sk in (64, 65))


EVERY_PROBLEM = {
    "b=3..7,h=2..9,hkv=2..4,sq=14..47,sk=64..65,d=8": attention_problems(),
    "h=1..5,sq=0..1100,d=8": (f"h={h},sq={sq},d=8" for h in range(1, 6) for sq in range(1101)),
    "sq=9,d=8,window_left=-1..70,window_right=30..40": (
        f"sq=9,d=8,window_left={left},window_right={right}"
        for left, right in itertools.product(range(-1, 71), range(30, 41))
    ),
    "op=merge,b=3..5,h=3..7,sq=2..20,parts=2..3": (
        f"op=merge,b={b},h={h},sq={sq},parts={parts}"
        for b, h, sq, parts in itertools.product(range(3, 6), range(3, 8), range(2, 21), (2, 3))
    ),
    "m=8+8,n=2..35,k=7..20": (f"m=8+8,n={n},k={k}" for n in range(2, 36) for k in range(7, 21)),
}


@pytest.mark.parametrize("spec", EVERY_PROBLEM)
def test_a_range_has_the_keys_of_its_problems_and_no_others(shell, spec):
    Path("all").write_text("\n".join(EVERY_PROBLEM[spec]))
    for mode, target in [("auto", "cpu"), ("auto", "sm_80"), ("fixed", "sm_80")]:
        counts = [
            shell.json(f"tune {lists} --target {target} {NO_TIME}", JITATTN_TUNE=mode)["keys"]
            for lists in ("--problems all", f"--problem {spec}", f"--problems all --problem {spec}")
        ]
        assert counts == [len(listed(shell, spec, target, JITATTN_TUNE=mode))] * 3


def test_each_key_gets_its_largest_sizes(shell):
    assert listed(shell, "b=3..5,sq=1,sk=100..200,d=8") == [
        f"b={b},h=1,hkv=1,sq=1,sk={sk},d=8,dv=8,dtype=f32" for b in (4, 5) for sk in (128, 200)
    ]
    assert len(listed(shell, "b=1..1000000,sq=1,sk=1..1000000000,d=8")) == 21 * 25


def test_a_range_drops_what_describes_one_uneven_batch(shell):
    spec = "sq=1,sk=1..200,d=8,kv_lengths=1"
    assert listed(shell, f"{spec},mean_sk=70,max_sk=90") == listed(shell, spec)


def test_fixed_tuning_tells_heads_apart(shell):
    assert len(listed(shell, "h=5..8,sq=1,d=8")) == 1
    assert len(listed(shell, "h=5..8,sq=1,d=8", JITATTN_TUNE="fixed")) == 4


def test_one_query_changes_the_class_of_a_mask_and_may_change_that_of_q(shell):
    start = "b=1,h=1,hkv=1,sq={},sk=9,d=8,dv=8,dtype=f32"
    assert listed(shell, "sq=1..2,sk=9,d=8,q_layout=strided,mask=1") == [
        start.format(2) + ",q_layout=strided,mask=bool",
        start.format(1) + ",q_layout=strided,mask=bool,mask_layout=shared_row",
        start.format(1) + ",mask=bool,mask_layout=shared_row",
    ]


@pytest.mark.parametrize(
    "content",
    ["b,sq,d\n1 .. 2,5,8", '{"b": "1..2", "sq": 5, "d": 8}', "b=1..2,sq=5,d=8"],
)
def test_files_hold_ranges(shell, content):
    Path("list").write_text(content)
    assert shell.json("check --list --problems list") == listed(shell, "b=1..2,sq=5,d=8")
    assert "list: line " in (error := shell.error("bench --problems list"))
    assert "take a range" in error


def test_the_text_has_a_line_for_each_kernel_and_not_each_key(shell):
    spec = "--problem b=1..64,sq=1,sk=1..32768,d=16,dtype=f16"
    *blueprints, total, _ = shell.text(f"tune {spec} --target gfx942").splitlines()
    assert total.endswith("1 range with 70 keys")
    assert len(blueprints) < 10
    assert sum(int(line.split()[1]) for line in blueprints) == 70

    *runs, total = shell.text(f"check {spec} --target cpu").splitlines()
    assert f"70 passed, 0 failed ({len(runs)} kernel" in total


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("explain --problem sq=1..9,d=8", "only `jitattn tune` and `jitattn check` take a range"),
        ("dump --problem sq=1..9,d=8", "take a range"),
        ("bench --problem sq=1..9,d=8", "take a range"),
        ("tune --problem sq=9..1,d=8", "the lesser first"),
        ("tune --problem sq=1..,d=8", "two whole numbers"),
        ("tune --problem sq=1..2..3,d=8", "two whole numbers"),
        ("tune --problem sq=-1..3,d=8", "use a whole number from 0"),
        ("tune --problem sq=1..9999999999,d=8", "use a whole number from 0"),
        ("tune --problem sq=1,d=8..16", "d is '8..16', but only b, h,"),
        ("tune --problem sq=1,d=8,h=1..9999", "within 1..1024"),
        ("tune --problem sq=1,d=8,h=8,hkv=5..7", "no hkv in the range divides"),
        (
            "check --problem b=1..9999,h=1..1024,hkv=1..1024,sq=1..999999,sk=1..999999,d=8",
            "more than 20000 keys",
        ),
    ],
)
def test_wrong_use(shell, command, message):
    assert message in shell.error(command, status=2)
