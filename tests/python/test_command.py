import json
import resource
import struct
import subprocess

import numpy as np
import pytest
import safetensors.torch
import torch
from reference import DTYPES, assert_accurate, random_qkv

Q, K, V = random_qkv(2, 4, 6, 9, 8, hkv=2)
RUN = ["run", "--q", "q.npy", "--k", "k.npy", "--v", "v.npy", "--out", "out.npy"]
PROBLEM = ["--problem", "b=1,h=2,sq=20,sk=40,d=16,dtype=bf16,causal=1"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, x in zip("qkv", (Q, K, V), strict=True):
        np.save(name, x.numpy())
    return tmp_path


def jitattn(*arguments, status=0, **options):
    result = subprocess.run(["jitattn", *arguments], capture_output=True, **options)
    assert result.returncode == status, result.stderr
    return result.stdout if status == 0 else result.stderr.decode(errors="replace")


def load(name):
    return torch.from_numpy(np.load(name))


@pytest.mark.parametrize(
    ("change", "version"),
    [(np.asarray, (1, 0)), (np.asfortranarray, (2, 0)), (lambda x: x.astype(">f4"), (3, 0))],
)
def test_npy_in_any_order_and_version(change, version):
    for name, x in [("q", Q), ("v", V)]:
        with open(f"{name}.npy", "wb") as file:
            np.lib.format.write_array(file, change(x.numpy()), version)
    jitattn(*RUN)
    assert_accurate(load("out.npy"), Q, K, V)


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--causal", {"causal": True}),
        ("--causal top_left --scale -0.5", {"causal": "top_left", "scale": -0.5}),
        ("--window 2,none --softcap 1.5", {"window": (2, None), "softcap": 1.5}),
        ("--scale 0 --v-scale 2 --out-scale 4", {"scale": 0, "v_scale": 2, "out_scale": 4}),
    ],
)
def test_flags(flags, options):
    jitattn(*RUN, *flags.split(), "--lse", "lse.npy")
    assert_accurate((load("out.npy"), load("lse.npy")), Q, K, V, return_lse=True, **options)


def test_side_inputs_from_files_and_from_a_bundle():
    torch.manual_seed(0)
    files = {"mask": torch.rand(6, 9) < 0.7, "k_scale": torch.rand(2, 2), "sinks": torch.rand(4)}
    bundled = {"bias": torch.rand(4, 1, 9), "kv_lengths": torch.tensor([9, 5])}
    safetensors.torch.save_file({"query": Q, "K": K, "v": V, **bundled}, "in", {"note": "x"})
    for name, x in files.items():
        np.save(name, x.numpy())
    flags = [f"--{name.replace('_', '-')}={name}.npy" for name in files]
    jitattn("run", "--inputs", "in", "--out", "out.npy", *flags)
    assert_accurate(load("out.npy"), Q, K, V, **files, **bundled)


@pytest.mark.parametrize("dtype", list(DTYPES))
def test_safetensors_in_every_dtype(dtype):
    inputs = random_qkv(1, 2, 5, 7, 8, dtype)
    safetensors.torch.save_file(dict(zip("qkv", inputs, strict=True)), "in.safetensors")
    summary = json.loads(jitattn("run", "--inputs=in.safetensors", "--out=o.safetensors", "--json"))
    assert (summary["dtype"], summary["shape"]) == (dtype, [1, 2, 5, 8])
    assert_accurate(safetensors.torch.load_file("o.safetensors")["out"], *inputs)


def npy(header):
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header.encode()


def safetensors_file(header, data=b""):
    text = header if isinstance(header, str) else json.dumps(header)
    return struct.pack("<Q", len(text)) + text.encode() + data


def entry(**changes):
    return {"dtype": "F32", "shape": [1], "data_offsets": [0, 4], **changes}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "it is empty"),
        (b"1,2,3\n4,5,6\n", "neither a .npy nor a safetensors"),
        (b"PK\3\4....", "zip archive"),
        (npy("{'descr': '<f4'}")[:-3], "truncated within its header"),
        (npy("{'descr': '<f4', 'fortran_order': False}"), "no 'shape'"),
        (npy("{'descr': '|O', 'fortran_order': False, 'shape': ()}"), "dtype '|O'"),
        (npy("{'descr': '<f4', 'fortran_order': False, 'shape': (2,)}"), "needs 8 bytes"),
        (npy("{'descr': '<f4', 'fortran_order': False, 'shape': (-1,)}"), "negative"),
        (npy(f"{{'descr': '<f4', 'fortran_order': False, 'shape': {(2**40,) * 4}}}"), "overflows"),
        (struct.pack("<Q", 2**62) + b"{}", "header claims"),
        (safetensors_file("{nonsense"), "not a JSON object"),
        (safetensors_file('{"q":' + "[" * 100000), "nests more than"),
        (safetensors_file({"q": 5}), "unknown dtype"),
        (safetensors_file({"q": entry()}), "truncated: tensor 'q'"),
        (safetensors_file({"q": entry(shape=[2])}, b"1234"), "needs 8 bytes"),
        (safetensors_file({"q": entry(shape=[-1])}), "no valid shape"),
        (safetensors_file({"q": entry(), "k": entry()}, b"12345678"), "overlap"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damaged_file_is_named_and_the_old_output_stays(folder, content, message):
    (folder / "q.npy").write_bytes(content)
    (folder / "out.npy").write_text("earlier")
    error = jitattn(*RUN, status=1)
    assert "q.npy: " in error
    assert message in error
    assert (folder / "out.npy").read_text() == "earlier"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--mask", "absent.npy"], "cannot read absent.npy: No such file"),
        (["--bias", "k.npy"], "bias has shape [2, 2, 9, 8]"),
        (["--out-dtype", "bf16"], ".npy cannot hold bf16"),
        (["--lse", "absent/lse.npy"], "cannot write absent/lse.npy"),
        (["--lse", "./out.npy"], "both name out.npy"),
    ],
)
def test_failure_leaves_no_file(folder, flags, message):
    assert message in jitattn(*RUN, *flags, status=1)
    assert sorted(path.name for path in folder.iterdir()) == ["k.npy", "q.npy", "v.npy"]


def test_full_disk_leaves_no_file(folder):
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))  # noqa: E731
    assert "cannot write out.npy" in jitattn(*RUN, status=1, preexec_fn=limit)
    assert len(list(folder.iterdir())) == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "subcommand is required"),
        (["tunee"], "'tunee' is not a command"),
        (["run", "--out", "o.npy"], "--q or --inputs is required"),
        ([*RUN, "--window", "a,b"], "--window has 'a'"),
        (["explain", "--problem", "sq=4,d=0"], "d is '0'"),
        (["tune", *PROBLEM, "--budget", "soon"], "--budget is 'soon'"),
        (["dump", *PROBLEM, "--target", "z80"], "target is 'z80'"),
        (["dump", *PROBLEM, "--stage", "isa"], "isa not in"),
        (["dump", *PROBLEM, "--blueprint", "bq=16,bk=8,lanes=16"], "needs stages=1"),
    ],
)
def test_wrong_use_exits_with_2(arguments, message):
    assert message in jitattn(*arguments, status=2)


@pytest.mark.parametrize(
    "command",
    ["run", "tune", "explain", "dump", "bench", "check", "doctor", "cache"]
    + [f"cache {action}" for action in ("list", "verify", "merge", "export", "prune")],
)
def test_help_has_an_example(command):
    assert f"Example:\njitattn {command} " in jitattn(*command.split(), "--help").decode()


def test_tune_then_explain():
    tuned = json.loads(jitattn("tune", *PROBLEM, "--json", "--budget", "1m"))
    assert tuned["source"] == "measured"
    assert f"{tuned['blueprint']} (cache)" in jitattn("explain", *PROBLEM).decode()


def test_dump_gives_an_object_and_assembly_that_assembles(folder):
    assert jitattn("dump", *PROBLEM, "--stage", "binary").startswith(b"\x7fELF")
    assert json.loads(jitattn("dump", *PROBLEM, "--stage=resources", "--json"))["scratch_bytes"] > 0
    jitattn("dump", *PROBLEM, "--target", "cpu", "--out", "kernel.s")
    subprocess.run(["llvm-mc", "--filetype=obj", "kernel.s", "-o", "kernel.o"], check=True)
    assert b"jitattn_forward_" in (folder / "kernel.o").read_bytes()
