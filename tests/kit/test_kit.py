"""The packed kit, unpacked outside the checkout and run on the simulator."""

import json
import os
import re
import sys

import torch
from reference import assert_accurate, random_qkv
from safetensors.torch import load_file, save_file

from kit.packed_kit import ROOT, pack, passed

LONG = "sq=128,sk=16384,d=64,dtype=bf16,causal=1"
SHORT = "h=2,sq=128,d=64,dtype=bf16"


def test_the_archive_is_small_and_needs_nothing_of_the_development_environment(archive, kit):
    assert archive.stat().st_size < 50 << 20
    for binary in ("lib/libjitattn.so.0", "lib/libjitattn_sim.so", "bin/jitattn"):
        needs = kit("exec", "ldd", archive.with_name("jitattn-gpu-kit") / binary).stdout
        assert "libc.so" in needs
        assert not re.search(
            f"libicu|not found|{re.escape(sys.prefix)}|{re.escape(str(ROOT))}", needs
        )


def test_packing_again_compresses_only_what_changed(archive, tmp_path):
    assert "\n0 of its" in pack(tmp_path / "again.tar.xz")
    assert (tmp_path / "again.tar.xz").read_bytes() == archive.read_bytes()


def test_the_main_job_runs_on_tensors_from_files(kit, simulated, tmp_path):
    q, k, v = random_qkv(1, 2, 256, 2048, 128, "bf16", hkv=1)
    save_file({"q": q, "k": k, "v": v}, tmp_path / "qkv.safetensors")
    job = "inputs=qkv.safetensors,causal=1,out=out.safetensors"
    ran, records = simulated("--problem", job, "--peers=none")
    assert ran.returncode == 0
    (tuning,), (ours,) = passed(records, "tuning"), passed(records, "jitattn")
    assert ours["blueprint"] == tuning["report"]["blueprint"]
    assert ours["blueprint"].startswith("routine=wgmma")
    assert ours["samples"] == 2
    assert ours["problem"].startswith("h=2,hkv=1,sq=256,sk=2048,d=128,dtype=bf16,causal=1,")
    out = load_file(tmp_path / "out.safetensors")["out"]
    assert_accurate(out, q, k, v, causal=True)

    command = "exec jitattn run --json --inputs qkv.safetensors --causal --out again.safetensors"
    report = json.loads(kit(*command.split(), JITATTN_SIMULATE="sm_90a").stdout)
    assert (report["blueprint"], report["stats"]["compiles"]) == (ours["blueprint"], 0)
    assert torch.equal(load_file(tmp_path / "again.safetensors")["out"], out)


def test_a_command_may_follow_the_options_that_every_run_shares(kit):
    command = ["exec", "sh", "-c", 'echo "$JITATTN_SIMULATE" "$@"', "sh", "--out", "a b"]
    assert kit("--out", "exec", *command).stdout == " --out a b\n"
    assert kit("--simulate", "sm_80", "--out=r", *command).stdout == "sm_80 --out a b\n"
    assert kit("--simulate=sm_80", *command).stdout == "sm_80 --out a b\n"
    assert kit("--seconds=1", *command).returncode == 2


def test_the_checking_stages_pass(simulated):
    some = "--match=page_size=16|d=128,dtype=bf16,causal=1$"
    ran, records = simulated("smoke", "forms", "conformance", "peaks", some)
    assert ran.returncode == 0
    subjects = {stage: [] for stage in ("smoke", "forms", "conformance")}
    for record in passed(records):
        subjects[record["stage"]].append(record["subject"])
    assert {x.split(",")[0] for x in subjects["smoke"]} == {"routine=wgmma", "routine=mma"}
    assert len(subjects["forms"]) > 100
    assert subjects["conformance"]


def test_each_kind_of_problem_is_raced(simulated):
    ragged = "b=3,h=2,hkv=1,d=32,causal=1,cu_seqlens_q=1"
    problems = [
        f"{ragged},sq=100,cu_seqlens_k=1,softcap=1,window_left=40",
        f"{ragged},sq=2,sk=700,page_size=16,dtype=f16,k_dtype=e4m3,v_dtype=e4m3",
        "h=16,hkv=1,sq=1,sk=50,d=96,dv=64,v_in_k=1,page_size=16",
        "sq=128,d=64,dtype=e4m3",
        "op=backward,h=2,hkv=1,sq=128,d=32,causal=1",
        "h=2,hkv=1,sq=40,sk=70,d=32,mask=1,bias=1,batch_invariant=1",
        "sq=64,d=32,dtype=f32",
        "op=matmul,m=72,n=64+40,k=32+48",
    ]
    ran, records = simulated(*(f"--problem={x}" for x in problems))
    assert ran.returncode == 0
    assert [x["samples"] for x in passed(records, "jitattn")] == [2] * 8
    assert [x["samples"] for x in passed(records, "triton")] == [2] * 5


def test_every_chosen_candidate_is_checked_and_replayed(simulated):
    ran, records = simulated("candidates", "--problem", SHORT, "--blueprint=routine=mma,bq=16")
    assert ran.returncode == 0
    candidates = passed(records, "routine=mma,bq=16,")
    assert len(candidates) == len(records) - 1 > 1
    assert all(x["samples"] == 2 and x["estimate_seconds"] > 0 for x in candidates)


def edit(ptx, pattern, replacement):
    edited, count = re.subn(pattern, replacement, ptx, count=1)
    assert count == 1
    return edited


def before_loading_v(ptx, code):
    """Puts code before the copy of a block of V, whose first key is `key`."""
    # The prefetch has an address of V's tensor map too.
    addresses = "|".join(re.findall(r"add\.s64\s+(%rd\d+), %rd\d+, 256;", ptx))
    copy = rf"(cp\.async\.bulk\.tensor.*\[(?:{addresses}), \{{%r\d+, )(%r\d+)(.*;)"
    declarations = ".reg .b32 key, count; .reg .b64 address; .reg .pred chosen;"
    return edit(ptx, copy, rf"{{ {declarations} mov.b32 key, \2; {code}\n\1key\3 }}")


def storing_at(ptx, offset):
    """Stores a word at this many bytes from the output, which is the fourth tensor."""
    arguments = re.search(r"\.param .* (\w+)\[\d+\]", ptx)[1]
    return before_loading_v(
        ptx,
        f"""ld.param.u64 address, [{arguments}+120]; add.s64 address, address, {offset};
        st.global.u32 [address], key;""",
    )


def test_planted_faults_are_named_and_the_kit_goes_on(simulated, tmp_path):
    _, (written,) = simulated("ptx", "--problem", LONG, "--blueprint=routine=wgmma,bk=128")
    ptx = (tmp_path / written["file"]).read_text()
    # What the ring of two buffers held before.
    stale = "setp.eq.u32 chosen, key, 8192; @chosen sub.u32 key, key, 256;"
    after_the_first_launch = """setp.eq.u32 chosen, key, 8192; mov.u32 count, 0;
        @chosen atom.global.add.u32 count, [launches], 1; setp.ne.u32 chosen, count, 0;
        @chosen sub.u32 key, key, 256;"""
    planted = {
        "far": storing_at(ptx, 1 << 40),
        "deadlock": edit(ptx, r"mbarrier\.arrive\.shared.*;", ""),
        "near": storing_at(ptx, -4),
        "stale": before_loading_v(ptx, stale),
        "later": edit(
            before_loading_v(ptx, after_the_first_launch),
            r"\.visible",
            ".global .u32 launches;\n.visible",
        ),
        "typo": before_loading_v(ptx, "movv.u32 count, 0;"),
        "unedited": ptx,
    }
    for name, text in planted.items():
        (tmp_path / f"{name}.ptx").write_text(text)
    (tmp_path / "next.ptx").write_text(edit(ptx, "sk=16384", "sk=256"))

    files = [f"--ptx={name}.ptx" for name in (*planted, "next")]
    ran, records = simulated("--peers=none", *files)
    assert ran.returncode == 1
    by_name = {x["subject"].removesuffix(".ptx"): x for x in records}
    assert {name: by_name[name].get("fault") for name in (*planted, "next")} == {
        "far": "out-of-bounds access",
        "deadlock": "deadlock",
        "near": "out-of-bounds store",
        "stale": "wrong rows",
        "later": "unequal bits",
        "typo": "refused",
        "unedited": None,
        "next": None,
    }
    assert by_name["stale"]["reason"].startswith("128 of 128 rows of out are wrong")
    assert "movv" in by_name["typo"]["reason"]
    assert "far.ptx: out-of-bounds access: while replaying it" in ran.stdout
    assert len(passed(records, "routine=wgmma")) == len(passed(records)) - 2 == 2


def test_the_sanitizer_and_the_profiler_are_run_where_they_exist(simulated, tmp_path):
    stages = ["sanitize", "profile", "--problem", SHORT, "--blueprint=routine=wgmma"]
    _, records = simulated(*stages)
    assert [x["status"] for x in records] == ["declined"] * 2

    # Stand-ins, which read their flags as the tools do and then run the command.
    scripts = {
        "compute-sanitizer": """[ $2 = racecheck ] && echo Race reported >$4 && exit $8
            shift 10; exec "$@" """,
        "ncu": """[ $1 = --import ] && echo page $4 && exit
            touch ${10}; shift 10; exec "$@" """,
    }
    for name, script in scripts.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}")
        (tmp_path / name).chmod(0o755)
    _, records = simulated(*stages, PATH=f"{tmp_path}:{os.defpath}")
    assert [x["status"] for x in records] == ["passed", "failed", "passed", "passed"]
    assert (records[1]["fault"], records[1]["reason"]) == ("racecheck", "Race reported\n")
    assert "page details\n\npage source" in (tmp_path / "results/profile.txt").read_text()


def test_with_no_gpu_it_says_so_and_fails(kit):
    ran = kit(CUDA_VISIBLE_DEVICES="")
    assert ran.returncode == 1
    assert "while opening the GPU" in ran.stdout


def test_blackwell_is_measured_and_raced_on_tcgen05(simulated):
    problems = [
        "--problem=h=2,sq=256,sk=512,d=64,dtype=bf16",
        "--problem=op=backward,sq=256,d=64,dtype=bf16",
    ]
    ran, records = simulated(
        "peaks", "race", *problems, "--blueprint=routine=tcgen05", "--peers=none", target="sm_100"
    )
    assert ran.returncode == 0
    assert sum("routine=tcgen05" in x.get("blueprint", "") for x in passed(records)) == 2
