"""What the matmul suite's kernels are made of, on each GPU."""

import csv
from pathlib import Path

import pytest
from inspection import command, explain, resources

with (Path(__file__).parents[2] / "suites/tiled_matmul.csv").open() as file:
    PROBLEMS = [
        "--problem=op=matmul,m={m},n={n},k={k},dtype={dtype}".format(**row)
        for row in csv.DictReader(file)
    ]
TARGETS = ["sm_80", "sm_86", "sm_89", "sm_90a", "sm_100", "sm_120", "gfx90a", "gfx942", "gfx950"]


@pytest.mark.parametrize("target", TARGETS)
def test_each_problem_compiles_to_matrix_instructions_with_no_spills(target):
    # Sizes are launch arguments, so problems with one blueprint have one kernel.
    distinct = {explain(target, problem)["blueprint"]: problem for problem in PROBLEMS}
    for problem in distinct.values():
        used = resources(target, problem)
        assert [count for name, count in used.items() if "spill" in name] in ([0], [0, 0])
        assert used["loop_matrix_instructions"] > 0
        if target == "sm_100":
            assert "tcgen05.mma" in command("dump", problem, "--target", target)
        if target == "sm_90a":
            assert used["ptxas_c75xx_messages"] == 0
            ptx = command("dump", problem, "--target", target)
            assert "wgmma.mma_async" in ptx
            assert "cp.async.bulk.tensor" in ptx
