"""ggml's own suite for FLASH_ATTN_EXT, which compares the back end with ggml's reference."""

import csv
import os
import random
import re
import subprocess

import pytest
from ggml_program import BIN, LIBRARY

OUR_TYPES = {"f32", "f16", "bf16", "f8_e4m3", "q8_0", "q4_0", "q4_1", "q5_0", "q5_1", "iq4_nl"}
RANDOM_CASES = 20
MOST_PRODUCTS = 10**8


def suite(mode, *arguments):
    command = [BIN / "test-backend-ops", mode, "-b", "jitattn", "-o", "FLASH_ATTN_EXT", *arguments]
    # On a busy machine, the reference's threads would mostly wait for each other.
    environment = os.environ | {"GGML_BACKEND_PATH": LIBRARY, "OMP_THREAD_LIMIT": "1"}
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def fields(case):
    return dict(re.findall(r"(\w+)=(\[.*?\]|[^,]*)", case))


def types(case):
    return {value for name, value in fields(case).items() if name.startswith("type_")}


def products(case):
    """About how many multiplications the case takes, or how many numbers it makes up."""
    sizes = fields(case)
    count = max(int(sizes["nb"]), 32) * max(int(sizes["kv"]), int(sizes.get("n_cells", 0)))
    for name in ("hsk", "hs", "nh", "nr23", "gqa", "n_slices"):
        for factor in re.findall(r"\d+", sizes.get(name, "")):
            count *= int(factor)
    return count


def traits(case):
    """What makes a case take another path in the back end."""
    flags = ("mask", "sinks", "max_bias", "logit_softcap", "permute", "v_is_view_of_k", "mask_ne23")
    counts = {"n_kv_max": 0, "q_head_padding": 0, "mask_heads": 1, "n_slices": 1, "nb": 1}
    sizes = fields(case)
    return {
        *((name, sizes[name]) for name in sizes if name in flags or name.startswith("type_")),
        *((name, int(sizes[name]) > counts[name]) for name in sizes if name in counts),
    }


def share(cases):
    """Some small cases at random, and then enough for each trait."""
    small = [case for case in cases if products(case) <= MOST_PRODUCTS]
    random.Random(0).shuffle(small)
    chosen, seen = [], set()
    for case in small:
        if len(chosen) < RANDOM_CASES or not traits(case) <= seen:
            chosen.append(case)
            seen |= traits(case)
    return chosen


@pytest.fixture(scope="module")
def claims():
    rows = csv.DictReader(suite("support", "--output", "csv").stdout.splitlines())
    return [(row["op_params"], row["supported"] == "1") for row in rows]


def test_it_claims_exactly_the_cases_whose_types_it_has(claims):
    assert len(claims) > 5000
    assert [case for case, claimed in claims if claimed != (types(case) <= OUR_TYPES)] == []


def test_the_claimed_cases_pass(claims, request):
    cases = [case for case, claimed in claims if claimed]
    if request.config.getoption("whole"):
        result = suite("test")
    else:
        chosen = share(cases)
        cases = [case for case in cases if case in chosen]  # The suite repeats a few.
        pattern = "|".join(chosen).replace("[", r"\[").replace("]", r"\]")
        result = suite("test", "-p", f"^(?:{pattern})$")
    failures = [line for line in result.stdout.splitlines() if "FAIL" in line]
    assert (result.returncode, failures) == (0, []), result.stderr[-2000:]
    assert f" {len(cases)}/{len(cases)} tests passed" in result.stdout
    print(f"{len(cases)} cases passed, of {len(claims)}")
