"""Record, tune, ship one file, and never compile in production."""

import json
import os
import shutil
from pathlib import Path

import pytest

from operations.shell import sql

FIXTURES = Path(__file__).parent / "fixtures"
SMALL = "--problem sq=40,d=16"


def read_only_copy(source):
    os.mkdir("shipped")
    shutil.copy(source, "shipped/cache.sqlite")
    os.chmod("shipped/cache.sqlite", 0o444)
    os.chmod("shipped", 0o555)
    return os.path.abspath("shipped/cache.sqlite")


@pytest.mark.parametrize("target", ["cpu", "sm_90a", "gfx942"])
def test_record_tune_export_then_no_compile_and_no_trial(shell, target):
    device = {"JITATTN_SIMULATE": "" if target == "cpu" else target}
    for _ in range(2):
        assert shell.serve(JITATTN_RECORD="seen.jsonl", JITATTN_CACHE="off", **device)["compiles"]
    recorded = [json.loads(line) for line in Path("seen.jsonl").read_text().splitlines()]
    assert [(each["sq"], each["sk"]) for each in recorded] == [(200, 150), (9, 200)]

    # A GPU is absent while its cache is made.
    tuned = shell.json(f"tune --problems seen.jsonl --target {target}")
    assert tuned["counts"]["measured" if target == "cpu" else "predicted"] == tuned["keys"] == 2
    shell.text("cache export --out export.sqlite")
    shipped = read_only_copy("export.sqlite")
    shell.run("touch", "shipped/probe", status=1)
    for layers in (
        {"JITATTN_CACHE": shipped},
        {"JITATTN_CACHE": "off", "JITATTN_SYSTEM_CACHE": shipped},
    ):
        stats = shell.serve(JITATTN_TUNE="first", **layers, **device)
        assert (stats["compiles"], stats["trials"], stats["cache_hits"]) == (0, 0, 2)
        assert shell.errors == ""


def test_a_file_left_in_wal_mode_hits_in_a_read_only_folder(shell):
    shell.serve()
    assert sql("cache.sqlite", "PRAGMA journal_mode = WAL") == [("wal",)]
    assert (
        shell.serve(JITATTN_SYSTEM_CACHE=read_only_copy("cache.sqlite"), JITATTN_CACHE="off")[
            "compiles"
        ]
        == 0
    )


def test_code_for_another_gpu_is_never_loaded(shell):
    shell.serve(JITATTN_SIMULATE="sm_80")
    assert shell.serve(JITATTN_SIMULATE="sm_89")["cache_hits"] == 0


def test_a_measurement_replaces_a_prediction_and_never_the_reverse(shell):
    shell.json(f"tune {SMALL}")
    (winner,) = sql("cache.sqlite", "SELECT key, architecture, blueprint FROM tunings")
    ((compiler,),) = sql("cache.sqlite", "SELECT DISTINCT compiler FROM kernels")
    other = "routine=unit,bq=24,bk=7,warps=2,lanes=4,unroll=3,stages=1"
    insert = "INSERT INTO predictions VALUES (?, ?, ?, 9999999999, ?, '')"
    sql("cache.sqlite", insert, *winner[:2], compiler, other)
    assert shell.json(f"explain {SMALL}")["blueprint"] == winner[2]
    sql("cache.sqlite", "DELETE FROM tunings")
    report = shell.json(f"explain {SMALL}")
    assert (report["source"], report["blueprint"]) == ("predicted", other)
    assert (
        shell.json(f"tune {SMALL}")["blueprint"]
        == shell.json(f"explain {SMALL}")["blueprint"]
        != other
    )


def test_warming_builds_the_code_of_what_a_gpu_measured(shell):
    problem = "--problem h=8,sq=512,d=64,dtype=f16 --target gfx942"
    second = shell.json(f"tune {problem}")["candidates"][1]["blueprint"]
    ((key, architecture),) = sql("cache.sqlite", "SELECT key, architecture FROM predictions")
    measured = (key, "an MI300X", 1, 1, second, architecture, key, "{}", "{}")
    sql("cache.sqlite", "INSERT INTO tunings VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", *measured)
    sql("cache.sqlite", "UPDATE kernels SET compiler = 'older'")
    assert shell.json(f"tune {problem}")["blueprint"] == second
    assert sql("cache.sqlite", "SELECT * FROM tunings") == [measured]
    assert (second,) in sql(
        "cache.sqlite", "SELECT blueprint FROM kernels WHERE compiler != 'older'"
    )


def test_code_with_a_barrier_timeout_is_still_this_releases(shell):
    shell.text(f"tune {SMALL} --target sm_80", JITATTN_BARRIER_TIMEOUT_MS="2000")
    kernels = sql("cache.sqlite", "SELECT compiler FROM kernels")
    assert "timeout" in kernels[0][0]
    assert "another release" not in shell.text("cache list")
    shell.text("cache prune")
    assert sql("cache.sqlite", "SELECT compiler FROM kernels") == kernels


def test_a_cache_of_schema_1_opens_whole(shell):
    shutil.copy(FIXTURES / "schema-1.sqlite", "cache.sqlite")
    expected = json.loads((FIXTURES / "schema-1.json").read_text())
    assert shell.json("cache verify")["caches"][0]["faults"] == []
    found = [
        {name: entry[name] for name in ("source", "key", "blueprint")} for entry in shell.entries()
    ]
    assert found == expected

    # Its measurements stand for this machine's.
    machine = {"JITATTN_CPU_ISA": "baseline"}
    device = shell.json(f"explain {SMALL}", **machine)["device"]
    sql("cache.sqlite", "UPDATE tunings SET device = ?", device)
    sql("cache.sqlite", "UPDATE peaks SET device = ?", device)
    for problem, blueprint in sql("cache.sqlite", "SELECT problem, blueprint FROM tunings"):
        report = shell.json(f"explain --problem {problem}", **machine)
        assert (report["source"], report["blueprint"]) == ("cache", blueprint)
        assert report["peaks"]["measured"]
        assert report["seconds"] > 0
        assert shell.json(f"check --problem {problem} --target cpu", **machine)["passed"] == 1
