"""Ring attention and DTensor, in several processes on loopback."""

import signal
import subprocess
import sys

import pytest
from reference.ranks import environment, torchrun


@pytest.mark.parametrize("count", [2, 4])
def test_values_and_gradients_match_one_process(count):
    ring = "sample", "every_option", "local_rows_and_compiled", "dropout", "disagreements"
    torchrun(count, *ring, "transfers", "dtensors", "more_dtensors", "ragged_and_paged_dtensors")


@pytest.mark.parametrize("count", [2, 4, 7])
def test_a_ranks_memory_follows_its_own_slice(count, tmp_path):
    """A step holds six pairs: this K and V, the next, and their gradients from the last step, from
    the last rank, from this block and in all. The whole K and V of seven ranks would be 14.
    """
    # Freed memory then leaves the process at once.
    torchrun(count, "memory", PEAK_FILE=str(tmp_path / "peak"), MALLOC_MMAP_THRESHOLD_="65536")
    peak = float((tmp_path / "peak").read_text())
    print(f"{count} ranks: a peak of {peak:.1f} slices of K")
    assert 2 < peak < 12.5


@pytest.mark.parametrize(("count", "dies_in"), [(2, "attention_backward"), (4, "attention")])
def test_a_killed_rank_ends_the_others_with_an_error(count, dies_in, tmp_path):
    """Without torchrun, which would end them itself."""
    variables = {"WORLD_SIZE": str(count), "DIES_IN": dies_in}
    variables["INIT_METHOD"] = f"file://{tmp_path}/store"
    ranks = [
        subprocess.Popen(
            [sys.executable, "-m", "reference.ranks", "killed"],
            env=environment() | variables | {"RANK": str(rank)},
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in range(count)
    ]
    try:
        assert ranks[1].wait(timeout=300) == -signal.SIGKILL
        # The group's own timeout is half an hour.
        errors = [rank.communicate(timeout=20)[1] for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    del ranks[1]
    assert [rank.returncode for rank in ranks] == [1] * (count - 1)
    assert all("by peer" in error for error in errors[:1] + errors[2:])
