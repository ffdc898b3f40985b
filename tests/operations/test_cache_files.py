"""jitattn cache and jitattn doctor."""

import os
from pathlib import Path

import pytest

from operations.shell import sql


@pytest.fixture(autouse=True)
def _filled(shell):
    shell.serve()
    measured = "INSERT INTO tunings VALUES ('sq=1', 'a chip', 1, 1000, 'bq=1', '', '', '{}', '{}')"
    sql("cache.sqlite", measured)


def counts(shell, path=""):
    cache = shell.json(f"cache list {path}")["caches"][0]["counts"]
    return cache["tunings"], cache["kernels"]


def test_list_shows_entries_and_code(shell):
    text = shell.text("cache list")
    assert all(part in text for part in ("1 measured", "measured on a chip", "bq=1", "2 kernels"))
    assert "No such file" in shell.error("cache list absent")
    assert not Path("absent").exists()


def test_verify_finds_a_changed_kernel_and_prune_deletes_only_that(shell):
    assert "ok" in shell.text("cache verify")
    sql("cache.sqlite", "UPDATE kernels SET image = zeroblob(99) WHERE rowid = 1")
    assert "1 of its kernels is damaged" in shell.text("cache verify", status=1)
    shell.text("cache export copy")
    assert "left out 1 damaged" in shell.errors
    shell.text("cache prune")
    shell.text("cache verify")
    assert counts(shell) == counts(shell, "copy") == (1, 1)


@pytest.mark.parametrize(
    ("flags", "left"),
    [
        ("", (1, 2)),
        ("--older-than 30d", (0, 2)),
        ("--max-size 44K", (1, 0)),
        ("--max-size 1 --dry-run", (1, 2)),
    ],
)
def test_prune(shell, flags, left):
    shell.text(f"cache prune {flags}")
    assert counts(shell) == left


def test_prune_after_an_upgrade_keeps_measurements(shell):
    sql("cache.sqlite", "UPDATE kernels SET compiler = 'older'")
    shell.text("cache prune")
    assert counts(shell) == (1, 0)


@pytest.mark.parametrize("damage", ["newer", "truncated", "notes"])
def test_no_command_changes_a_file_that_it_cannot_read(shell, damage):
    bad = Path("bad")
    bad.write_bytes(Path("cache.sqlite").read_bytes()[: 6000 if damage == "truncated" else None])
    if damage == "newer":
        sql(bad, "PRAGMA user_version = 99")
    if damage == "notes":
        bad.write_text("my notes")
    before = bad.read_bytes()
    for action in (
        "list bad",
        "verify bad",
        "prune bad",
        "merge bad",
        "merge cache.sqlite -o bad",
        "export -o bad",
    ):
        shell.error(f"cache {action}")
    assert bad.read_bytes() == before
    assert sorted(os.listdir()) == ["bad", "cache.sqlite"]


def test_export_replaces_only_what_out_names(shell):
    shell.text("cache export first")
    assert "first exists" in shell.error("cache export cache.sqlite first")
    shell.text("cache export --out first")
    assert "onto itself" in shell.error("cache export first --out ./first", status=2)


def test_merging_does_not_launder_code_that_anyone_could_change(shell):
    os.chmod("cache.sqlite", 0o666)
    shell.text("cache merge cache.sqlite --out merged")
    assert "left out the code" in shell.errors
    assert counts(shell, "merged") == (1, 0)


def test_doctor_says_what_to_do_about_each_lack(shell):
    report = shell.json("doctor")
    topics = {each["topic"] for each in report["findings"]}
    assert (report["healthy"], topics) == (True, {"cpu", "cuda", "nvrtc", "hip", "hiprtc", "cache"})
    assert all(each["advice"] for each in report["findings"] if each["status"] != "ok")
    assert "GPU 0: " in shell.text("doctor", JITATTN_SIMULATE="gfx950")


def test_doctor_says_whether_a_system_cache_spares_the_compiles(shell):
    def findings(**variables):
        layers = {"JITATTN_CACHE": "off", "JITATTN_SYSTEM_CACHE": "amd.sqlite"}
        report = shell.json("doctor", **layers, **variables)
        return " ".join(each["text"] for each in report["findings"] if "cache" in each["topic"])

    shell.text("tune --problem sq=8,d=8 --target gfx942 --cache amd.sqlite")
    assert "code comes from the system cache" in findings(JITATTN_SIMULATE="gfx942")
    assert "afresh" not in findings(JITATTN_SIMULATE="gfx942")
    assert "no code of this release for a device" in findings(JITATTN_SIMULATE="sm_80")
    sql("amd.sqlite", "DELETE FROM kernels")
    assert "compiles afresh" in findings(JITATTN_SIMULATE="gfx942")
    never = {"JITATTN_CACHE": "off", "JITATTN_COMPILE": "never"}
    assert "no call can run" in shell.text("doctor", status=1, **never)


@pytest.mark.parametrize(
    ("variable", "message"),
    [
        ("JITATTN_CACHE", "cannot write"),
        ("JITATTN_SYSTEM_CACHE", "Not a directory"),
        ("JITATTN_RECORD", "cannot write"),
    ],
)
def test_doctor_finds_faults(shell, variable, message):
    assert message in shell.text("doctor", status=1, **{variable: "/dev/null/a/b"})
