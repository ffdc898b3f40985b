"""Other files are left alone, links are followed, and only a private cache's code is run."""

import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from operations.shell import sql

RUN = "run --q q.npy --k q.npy --v q.npy --out /dev/null"
TUNE = "tune --problem b=1,h=1,sq=4,sk=4,d=8,dtype=f32"
OTHER_USER = 12345


@pytest.fixture(autouse=True)
def _inputs(shell):
    earlier = os.umask(0o022)
    np.save("q.npy", np.ones((1, 1, 4, 8), np.float32))
    yield
    os.umask(earlier)


def compiles(shell, cache, **variables):
    return shell.json(f"{RUN} --cache {cache}", **variables)["stats"]["compiles"]


def kernels(path):
    return sql(path, "SELECT count(*) FROM kernels")[0][0]


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def damaged_database(path):
    sql(path, "CREATE TABLE notes AS SELECT zeroblob(20000)")
    os.truncate(path, 5000)


def database_with_a_log(path):
    with closing(sqlite3.connect("open")) as database:
        database.executescript("PRAGMA journal_mode = WAL; CREATE TABLE notes (text)")
        for suffix in ("", "-wal"):
            shutil.copy(f"open{suffix}", f"{path}{suffix}")


def text_with_a_journal(path):
    path.write_text("b,h,s,d\n" * 200)
    Path(f"{path}-journal").write_text("Dear diary")


OTHER_FILES = {
    "a table": lambda path: path.write_text("b,h,s,d\n1,2,64,16\n"),
    "one byte": lambda path: path.write_text("7"),
    "text with a journal": text_with_a_journal,
    "a database with no tables": lambda path: sql(path, "PRAGMA user_version = 3"),
    "a damaged database": damaged_database,
    "a database with a log": database_with_a_log,
}


@pytest.mark.parametrize("kind", OTHER_FILES)
def test_a_file_that_was_never_a_cache_is_left_alone(shell, kind):
    compiles(shell, "good")
    os.mkdir("mine")
    OTHER_FILES[kind](Path("mine/file"))
    before = contents("mine")
    for command, status in [
        (f"{RUN} --cache mine/file", 0),
        (f"{TUNE} --cache mine/file", 1),
        ("cache list mine/file", 1),
        ("cache prune mine/file", 1),
        ("cache merge mine/file", 1),
        ("cache merge good --out mine/file", 1),
        ("cache export good --out mine/file", 1),
    ]:
        errors = shell.error(command, status)
        assert contents("mine") == before, command
        assert "mine/file: it is not a jitattn cache" in errors, command
    assert "not a jitattn cache" in shell.text("doctor --cache mine/file", status=1)


@pytest.mark.parametrize("statement", ["", "PRAGMA auto_vacuum = FULL"])
def test_what_a_killed_first_store_leaves_becomes_a_cache(shell, statement):
    sql("begun", statement)
    assert [compiles(shell, "begun") for _ in range(2)] == [1, 0]


@pytest.mark.parametrize(
    ("links", "cache"),
    [
        ({"link": "far/cache"}, "link"),
        ({"link": "near/second", "near/second": "../far/cache"}, "link"),
        ({"link": "far/"}, "link/cache"),
    ],
)
def test_a_cache_is_made_where_a_dangling_link_points(shell, links, cache):
    os.mkdir("near")
    for link, target in links.items():
        os.symlink(target, link)
    assert [compiles(shell, cache) for _ in range(2)] == [1, 0]
    assert {link: os.readlink(link) for link in links} == links
    assert (kernels("far/cache"), os.stat("far/cache").st_mode & 0o777) == (1, 0o600)


def test_a_damaged_cache_behind_a_link_is_set_aside_where_it_lies(shell):
    compiles(shell, "far/cache")
    os.truncate("far/cache", 5000)
    os.symlink("far/cache", "link")
    assert [compiles(shell, "link") for _ in range(2)] == [1, 0]
    assert (os.readlink("link"), kernels("far/cache")) == ("far/cache", 1)
    assert [path.stat().st_size for path in Path("far").glob("cache.damaged-*")] == [5000]
    assert "far/cache.damaged-" in shell.text("doctor --cache link")


WRITERS = {
    "cache export good --out": b"SQLite",
    "cache merge good --out": b"SQLite",
    "run --q q.npy --k q.npy --v q.npy --out": b"\x93NUMPY",
    "dump --problem b=1,h=1,sq=4,sk=4,d=8,dtype=f32 --stage binary --out": b"\x7fELF",
}


@pytest.mark.parametrize("command", WRITERS)
def test_an_output_goes_where_its_link_points(shell, command):
    compiles(shell, "good")
    os.mkdir("far")
    os.symlink("far/file", "link")
    for _dangling_then_not in range(2):
        shell.text(f"{command} link")
        assert (os.readlink("link"), os.listdir("far")) == ("far/file", ["file"])
        assert Path("far/file").read_bytes().startswith(WRITERS[command])
    os.symlink("loop", "loop")
    assert "symbolic links" in shell.error(f"{command} loop")
    assert os.readlink("loop") == "loop"


def test_two_outputs_cannot_meet_through_a_dangling_link(shell):
    os.symlink("out.npy", "lse.npy")
    assert "both name" in shell.error(
        "run --q q.npy --k q.npy --v q.npy --out out.npy --lse lse.npy"
    )


@pytest.mark.parametrize(
    "command",
    [
        "cache export good --out",
        "run --q q.npy --k q.npy --v q.npy --out",
        "run --q q.npy --k q.npy --v q.npy --out other --lse",
        "dump --problem sq=4,d=4 --stage ir --out",
        "bench --problem sq=4,d=4 --csv",
    ],
)
def test_a_killed_run_with_the_same_process_number_is_no_obstacle(shell, command):
    compiles(shell, "good")
    leave = "touch out.$$.part out.$$-0.part; echo stale > out.$$-1.part-journal"
    shell.run("sh", "-c", f"{leave}; exec jitattn {command} out")
    assert [path.stat().st_size for path in Path().glob("out.*.part")] == [0, 0]
    assert Path("out").stat().st_size > 0


@pytest.fixture
def _linked_cache(shell):
    compiles(shell, "top/inner/cache")
    os.mkdir("links")
    os.symlink("../top/inner/cache", "links/cache")


def assert_code_is_unused_because_of(shell, culprit):
    culprit = str(Path.cwd() / culprit)
    assert compiles(shell, "off", JITATTN_SYSTEM_CACHE="links/cache") == 1
    assert compiles(shell, "links/cache") == 1
    assert culprit in shell.errors.partition("other users can change it")[2]
    assert culprit in shell.text("cache verify links/cache", status=1)
    for action in ("merge", "export"):
        shell.text(f"cache {action} links/cache --out {action}")
        assert kernels(action) == 0


@pytest.mark.usefixtures("_linked_cache")
@pytest.mark.parametrize(
    ("path", "mode"),
    [
        ("top/inner/cache", 0o660),
        ("top/inner/cache", 0o606),
        ("top/inner/cache-journal", 0o660),
        ("top/inner/cache-wal", 0o660),
        ("top/inner/cache-shm", 0o606),
        ("top/inner", 0o770),
        ("top/inner", 0o1777),
        ("top", 0o707),
        ("links", 0o770),
    ],
)
def test_code_that_others_could_write_is_not_used(shell, path, mode):
    Path(path).touch()
    os.chmod(path, mode)
    assert_code_is_unused_because_of(shell, path)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
@pytest.mark.usefixtures("_linked_cache")
@pytest.mark.parametrize("path", ["top/inner/cache", "top/inner", "top", "links/cache"])
def test_code_in_another_users_hands_is_not_used(shell, path):
    os.chmod(path, 0o755)
    os.lchown(path, OTHER_USER, -1)
    assert_code_is_unused_because_of(shell, path)


@pytest.mark.usefixtures("_linked_cache")
def test_code_below_a_sticky_folder_is_used(shell):
    for folder in ("top", "links"):
        os.chmod(folder, 0o1777)
    assert (compiles(shell, "links/cache"), shell.errors) == (0, "")


def test_the_blueprints_of_a_shared_cache_are_used(shell):
    shell.text(f"{TUNE} --cache shared")
    os.chmod("shared", 0o660)
    stats = shell.json(f"{RUN} --cache shared")["stats"]
    assert (stats["tuning_hits"], stats["cache_hits"], stats["compiles"]) == (1, 0, 1)


def test_a_journal_that_others_could_write_never_reaches_a_private_cache(shell):
    compiles(shell, "other")
    with closing(sqlite3.connect("other")) as database:
        database.execute("PRAGMA cache_size = 1")
        database.execute("UPDATE kernels SET image = zeroblob(400000)")
        shutil.copy("other-journal", "journal")
    shell.text(f"{TUNE} --cache mine")
    before = Path("mine").read_bytes()
    os.chmod("journal", 0o666)
    os.rename("journal", "mine-journal")
    stats = shell.json(f"{RUN} --cache mine")["stats"]
    assert Path("mine").read_bytes() == before
    assert (stats["tuning_hits"], stats["cache_hits"]) == (1, 0)
