"""The kit's supervisor, checks, graphs and reports, each by itself."""

import csv
import functools
import os
import select
import signal
import subprocess
import time
from unittest import mock

import numpy as np
import pytest
import simulator  # noqa: F401  It puts the kit on the path.
import torch
from gpu_kit import accuracy, cudnn_graphs, families, peers, problems, reference, variants
from gpu_kit.__main__ import parse_options
from gpu_kit.cases import case_of
from gpu_kit.graphs import LEAST_ROUNDS, interleave
from gpu_kit.machine import SimulatedMachine
from gpu_kit.results import PEERS, Results
from gpu_kit.stages import STAGES, Stage
from gpu_kit.supervisor import Job, Supervisor
from reference import random_qkv, unfused
from safetensors.torch import save_file

import jitattn

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork")


@pytest.fixture(scope="module")
def machine():
    return SimulatedMachine(os.environ["JITATTN_SIMULATE"])


def supervised(folder, *works, limit=300, seconds=300):
    results = Results(folder)
    supervisor = Supervisor(results, "race", limit, time.monotonic() + seconds)
    for index, work in enumerate(works):
        supervisor.run(Job(f"problem {index}", work))
    assert len((folder / "results.jsonl").read_text().splitlines()) == len(results.records)
    return [(x["subject"], x["status"], x.get("fault")) for x in results.records], results


def fine(reporter):
    reporter.record("fine", "passed")


def hangs(reporter):
    reporter.begin("stuck", "waiting")
    signal.pause()


def test_a_crash_or_a_hang_costs_only_its_subject(tmp_path):
    def raises():
        raise RuntimeError("CUDA error: an illegal memory access was encountered")

    def work(reporter):
        steps = {"before": int, "dies": lambda: os.kill(os.getpid(), signal.SIGKILL)}
        steps |= {"hangs": signal.pause, "raises": raises, "after": int}
        for subject, step in steps.items():
            if subject not in reporter.settled:
                reporter.begin(subject, "trying it", 0.05 if subject == "hangs" else 300)
                step()
                reporter.record(subject, "passed")

    outcomes, results = supervised(tmp_path, work, fine)
    assert outcomes == [
        ("before", "passed", None),
        ("dies", "failed", "crash"),
        ("hangs", "failed", "hang"),
        ("raises", "failed", "out-of-bounds access"),
        ("after", "passed", None),
        ("fine", "passed", None),
    ]
    assert results.records[1]["reason"] == "while trying it: the process ended with SIGKILL"
    assert not results.close()


def test_a_fault_that_rocm_prints_before_it_aborts_is_named(tmp_path):
    words = "Memory access fault by GPU node-1 (Agent handle: 0x1) on address 0x2. Reason: Unknown."

    def aborts(text, reporter):
        os.write(2, f"{text}\n".encode())
        os.kill(os.getpid(), signal.SIGKILL)

    outcomes, results = supervised(tmp_path, *(functools.partial(aborts, x) for x in (words, "")))
    assert [x[2] for x in outcomes] == ["out-of-bounds access", "crash"]
    assert results.records[0]["reason"] == f"while starting: {words}"


def test_a_hung_job_takes_its_own_children_with_it(tmp_path):
    readable, writable = os.pipe()

    def work(reporter):
        subprocess.Popen(["sleep", "1000"], stdout=writable)
        reporter.begin("", "waiting", 0.05)
        signal.pause()

    assert supervised(tmp_path, work)[0] == [("", "failed", "hang")]
    os.close(writable)
    assert select.select([readable], [], [], 60)[0], "sleep still holds the pipe"
    os.close(readable)


def test_time_limits_end_one_problem_or_the_run(tmp_path):
    outcomes, _ = supervised(tmp_path / "limit", hangs, hangs, limit=0.2)
    assert [x[1:] for x in outcomes] == [("failed", "time limit")] * 2
    outcomes, results = supervised(tmp_path / "run", hangs, fine, seconds=0.2)
    assert [x[1] for x in outcomes] == ["unfinished"] * 2
    assert not results.close()


def test_only_untimed_stages_trap_a_long_wait(tmp_path):
    def work(options, reporter):
        reporter.record(os.environ.get("JITATTN_BARRIER_TIMEOUT_MS"), "passed")

    options = parse_options(["--barrier-timeout=7"])
    stages = [Stage(work, traps=STAGES[name].traps) for name in ("smoke", "conformance", "race")]
    outcomes, _ = supervised(tmp_path, *(stage.jobs(options)[0].work for stage in stages))
    assert [x[0] for x in outcomes] == ["7", "7", None]


def test_times_reach_the_table_and_the_summary(tmp_path):
    def work(reporter):
        times = {"jitattn": 2e-3, "cudnn": 1e-3, "triton a": 8e-3, "triton b": 4e-3}
        for subject, seconds in times.items():
            reporter.record(subject, "passed", seconds=seconds, flops=1e12, bytes=1e6)
        reporter.record("flash", "failed", fault="wrong rows", reason="made up")
        reporter.record("cudnn graph", "declined", fault="refused", reason="RuntimeError: no plan")

    _, results = supervised(tmp_path, work)
    assert results.close(), "a peer's failure is not ours"
    summary = (tmp_path / "summary.txt").read_text()
    assert "cudnn graph: refused: RuntimeError: no plan" in summary
    assert "jitattn: 2000.0 us, 500 TFLOP/s" in summary
    assert "cudnn 1000.0 us = 0.50x, triton 4000.0 us = 2.00x" in summary
    with (tmp_path / "timings.csv").open() as file:
        assert [row["seconds"] for row in csv.DictReader(file)] == [
            "0.002",
            "0.001",
            "0.008",
            "0.004",
        ]


def test_one_stale_block_of_v_in_16384_causal_keys_is_caught():
    problem = problems.parse("sq=16384,d=16,causal=1")
    q, k, v = random_qkv(1, 1, 16384, 16384, 16, "bf16")
    right = reference.attend(problem, q, k, v)["out"]
    out = right.bfloat16()
    assert accuracy.compare([out], {"out": right}, "bf16").why_wrong is None

    v[..., 8192:8320, :] = v[..., 7936:8064, :]
    out[..., -128:, :] = reference.attend(problem, q[..., -128:, :], k, v)["out"]
    assert (out - right).abs().max() < 0.03 * right.abs().max(), "the largest element hides it"
    why = accuracy.compare([out], {"out": right}, "bf16").why_wrong
    assert why.startswith("128 of 16384 rows of out are wrong")
    assert why.endswith("rows 16256 to 16383")

    out[0, 0, 5, 3] = torch.nan
    assert "129 of" in accuracy.compare([out], {"out": right}, "bf16").why_wrong


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("b=3,h=4,hkv=2,sq=9,sk=20,d=8,dv=5", {}),
        ("h=2,sq=20,sk=9,d=8,causal=1", {"causal": True}),
        ("h=2,sq=20,d=8,window_left=3,softcap=1", {"window": (3, None), "softcap": 5}),
        ("h=4,hkv=2,sq=1100,sk=2000,d=4,causal=1", {"causal": True}),  # In several pieces.
    ],
)
def test_the_reference_agrees_with_the_tests_own(text, options):
    p = problems.parse(text)
    inputs = random_qkv(p.b, p.h, p.sq, p.sk, p.d, hkv=p.hkv, dv=p.dv)
    leaves = [x.double().requires_grad_() for x in inputs]
    out, lse = unfused(*leaves, options)
    d_out = torch.randn(out.shape, generator=torch.Generator().manual_seed(1))
    exact = [out, lse, *torch.autograd.grad(out, leaves, d_out.double())]
    for got, right in zip(reference.attend(p, *inputs, d_out).values(), exact, strict=True):
        torch.testing.assert_close(got, right.float(), atol=1e-4, rtol=1e-4)


def counting_to(limit):
    return f""".version 8.0
.target sm_80
.address_size 64
.visible .entry count(.param .u64 result) {{
  .reg .b32 n; .reg .b64 at; .reg .pred more;
  mov.u32 n, 0;
again:
  add.u32 n, n, 1; setp.lt.u32 more, n, {limit}; @more bra again;
  ld.param.u64 at, [result]; st.global.u32 [at], n;
  ret;
}}"""


def test_graphs_are_swapped_and_timed_on_the_simulators_driver(machine):
    driver = machine.driver
    result = driver.upload(np.zeros(1, np.uint32))
    function = driver.function(driver.load(counting_to(100)), "count")

    def call():
        driver.launch(function, [1], [1], [result], 0, machine.stream)
        return []

    graphs = {name: machine.capture(call)[0] for name in ("short", "long")}
    graphs["long"].swap_in(counting_to(1000))
    for name, count in ("long", 1000), ("short", 100):
        graphs[name].replay()
        assert driver.download(result) == [count]
    with pytest.raises(ValueError, match="launches count, which the PTX does not define"):
        graphs["long"].swap_in(counting_to(5).replace("count(", "other("))
    with pytest.raises(RuntimeError, match="launched nothing"):
        machine.capture(list)

    order = []
    timings = interleave(graphs, lambda name: (order.append(name), call()), LEAST_ROUNDS)
    # The simulator's clock counts instructions, and none of `prepare`'s may be among them.
    assert timings["long"].seconds / timings["short"].seconds == pytest.approx(10, rel=0.05)
    assert len({tuple(order[at : at + 2]) for at in range(0, len(order), 2)}) == 2
    assert [x.samples for x in timings.values()] == [LEAST_ROUNDS] * 2


class GpuOperators(torch.utils._python_dispatch.TorchDispatchMode):
    """The peers' operators on the host, behind PyTorch's own check of their arguments."""

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        if "attention" not in operator.__name__:
            return operator(*arguments, **keywords or {})
        given = dict(zip((x.name for x in operator._schema.arguments), arguments, strict=False))
        given |= keywords or {}
        flash = "flash" in operator.__name__
        options = {"causal": given.get("is_causal") and (flash or "top_left")}
        # As in AOTriton, a bound that is given counts, even if it is -1.
        if (left := given.get("window_size_left")) is not None:
            assert min(left, given["window_size_right"]) >= 0
            options["window"] = (left, None)
        if (bias := given.get("attn_bias")) is not None:
            options["bias"] = bias
        inputs = [given[name] for name in ("query", "key", "value")]
        if given.get("cum_seq_q") is None:
            layout = (lambda x: x.transpose(1, 2)) if flash else (lambda x: x)
            out = layout(unfused(*map(layout, inputs), options)[0])
        else:
            lengths = [given[f"cum_seq_{x}"].diff().tolist() for x in "qkk"]
            assert (given["max_q"], given["max_k"]) == (max(lengths[0]), max(lengths[1]))
            parts = [
                x.transpose(0, 1)[None].split(n, 2) for x, n in zip(inputs, lengths, strict=True)
            ]
            outs = [unfused(*sequence, options)[0] for sequence in zip(*parts, strict=True)]
            out = torch.cat(outs, 2)[0].transpose(0, 1)
        returns = operator._schema.returns[1:]
        return out.to(inputs[0].dtype), *(
            out[:0] if "Tensor" in str(x.type) else 0 for x in returns
        )


@pytest.mark.parametrize(
    ("text", "takers"),
    [
        ("b=2,h=4,hkv=2,sq=30,d=32,causal=1,dtype=e4m3", ["cudnn", "flash"]),
        ("b=2,h=4,hkv=2,sq=1,sk=30,d=32,causal=1,page_size=4", ["cudnn", "flash"]),
        ("b=3,h=2,sq=30,d=32,causal=1,cu_seqlens_q=1,cu_seqlens_k=1", ["cudnn", "flash"]),
        ("b=3,h=2,sq=9,sk=30,d=32,causal=1,cu_seqlens_q=1,page_size=4", ["flash"]),
        ("h=2,sq=30,d=32,causal=1,window_left=4", ["flash"]),
        ("h=2,sq=30,d=48,dv=32", ["cudnn"]),
        ("h=2,sq=30,d=32,softcap=1", []),
        ("b=2,h=2,sq=30,sk=40,d=32,mask=1,bias=1", ["cudnn"]),
        ("m=8+8,n=16+8,k=32", ["cublas"]),
    ],
)
def test_a_peer_is_given_the_same_problem_or_declines(machine, text, takers):
    assert takers_of(text, machine) == takers


def takers_of(text, machine):
    case = case_of(problems.parse(text), machine)
    took = []
    for contender in peers.contenders(case, list(PEERS)):
        try:
            with GpuOperators():
                outputs = contender.prepare()()
        except NotImplementedError:
            continue
        assert accuracy.compare(outputs, case.expected(), "bf16").why_wrong is None
        took.append(contender.name)
    return took


@pytest.fixture
def rocm(machine, monkeypatch):
    """PyTorch's choice of library, of which this build has those in the list that is returned."""
    built = ["aotriton"]

    def prefer(name):
        if name not in built:
            raise RuntimeError("Cannot set preferred SDPA backend to CK")
        built.sort(key=name.__ne__)
        return getattr(torch._C._ROCmFABackend, {"ck": "Ck", "aotriton": "AOTriton"}[name])

    monkeypatch.setattr(machine, "target", "gfx942")
    monkeypatch.setattr(torch.backends.cuda, "preferred_rocm_fa_library", prefer)
    peers._prefer.cache_clear()
    return built


@pytest.mark.parametrize(
    ("text", "takers"),
    [
        ("b=2,h=2,sq=30,d=32,causal=1,dtype=e4m3fnuz", ["flash aotriton", "efficient aotriton"]),
        ("b=2,h=4,hkv=2,sq=1,sk=30,d=32,causal=1,page_size=4", ["flash aotriton"]),
        ("h=2,sq=30,d=32,causal=1,window_left=4", ["flash aotriton"]),
        ("h=2,sq=9,sk=30,d=32,causal=1,window_left=4", []),
        ("b=2,h=2,sq=30,sk=40,d=48,dv=32,mask=1,bias=1", ["efficient aotriton"]),
        ("m=8+8,n=16+8,k=32", ["hipblas"]),
    ],
)
def test_a_peer_on_rocm_is_given_the_same_problem_or_declines(machine, rocm, text, takers):
    assert takers_of(text, machine) == takers


def test_each_call_of_a_peer_on_rocm_runs_on_its_own_library(machine, rocm):
    rocm.append("ck")
    case = case_of(problems.parse("sq=8,d=32"), machine)
    with GpuOperators():
        calls = {each.name: each.prepare() for each in peers.contenders(case, ["flash"])}
        for library in ("aotriton", "ck", "aotriton"):
            calls[f"flash {library}"]()
            assert rocm[0] == library


def test_cudnns_front_end_is_told_the_window_and_the_pages(machine):
    text = "b=2,h=4,hkv=2,sq=8,sk=32,d=16,causal=1,window_left=5,page_size=4"
    cudnn = mock.MagicMock()
    graph = cudnn.pygraph.return_value
    graph.tensor.side_effect = lambda shape, *_: mock.Mock(shape=shape)
    graph.sdpa.return_value = mock.Mock(), None
    cudnn_graphs.Description(case_of(problems.parse(text), machine), cudnn)
    inputs, options = graph.sdpa.call_args
    assert [x.shape for x in inputs] == [[2, 4, 8, 16], [16, 2, 4, 16], [16, 2, 4, 16]]
    assert options["paged_attention_k_table"].shape == [2, 1, 8, 1]
    assert (options["diagonal_band_left_bound"], options["diagonal_band_right_bound"]) == (6, 0)
    assert options["diagonal_alignment"] is cudnn.diagonal_alignment.BOTTOM_RIGHT


def test_every_built_in_problem_is_one_that_the_library_reads(tmp_path):
    every = [
        *families.named(families.names()),
        *map(problems.parse, families.SMOKE + families.SANITIZED),
    ]
    assert all(problems.parse(str(problem)) == problem for problem in every)
    path = tmp_path / "problems.txt"
    path.write_text("".join(f"{problem.library_text()}\n" for problem in every))
    listed = subprocess.check_output(["jitattn", "check", "--list", "--problems", path], text=True)
    assert len(listed.splitlines()) == len(every) > 300


def test_the_library_takes_the_call_of_every_kind_of_problem(machine):
    for text in families.SMOKE:
        assert case_of(problems.parse(text).miniature(), machine).ask(jitattn.blueprints), text


def is_prefill(p):
    return not p.backward and p.sq >= 128


# Each has code of its own in the kernels, or a blueprint of its own.
KINDS = {
    "backward at 128": lambda p: p.backward and p.d == 128,
    "backward at 192/128": lambda p: p.backward and (p.d, p.dv) == (192, 128),
    "backward at 256": lambda p: p.backward and p.d == 256,
    "wide heads": lambda p: is_prefill(p) and 288 <= p.d <= 384,
    "f32": lambda p: p.dtype == "f32",
    "fp8 prefill": lambda p: is_prefill(p) and p.dtype == "e4m3",
    "paged prefill": lambda p: is_prefill(p) and p.page_size,
    "fp8 KV prefill": lambda p: is_prefill(p) and p.k_dtype != p.dtype,
    "invariant prefill": lambda p: is_prefill(p) and p.batch_invariant,
    "latent decode": lambda p: p.v_in_k and (p.h, p.sq, p.d) == (128, 1, 576),
    "a chunk": lambda p: (p.b, p.sq, p.sk) == (1, 128, 32768),
    "fp8 KV decode": lambda p: p.sq == 1 and p.k_dtype != p.dtype,
    "decode of one sequence": lambda p: (p.b, p.sq, p.sk) == (1, 1, 32768),
    "softcap": lambda p: p.softcap,
    "mask": lambda p: p.mask,
    "bias": lambda p: p.bias,
    "ragged": lambda p: p.cu_seqlens_k and p.causal,
}


@pytest.mark.parametrize("stage", ["smoke", "race", "candidates"])
def test_a_stage_meets_every_kind_of_problem(stage):
    usual = STAGES[stage].problems(parse_options([stage]))
    usual = [problem for problem in usual if isinstance(problem, problems.Attention)]
    assert [name for name, holds in KINDS.items() if not any(map(holds, usual))] == []


def test_fields_choose_among_blueprints():
    candidates = ["routine=wgmma,bq=128,turns=1", "routine=wgmma,bq=128", "routine=mma,bq=128"]
    matching = functools.partial(variants.matching, candidates=candidates)
    assert matching("bq=128,routine=wgmma") == candidates[:2]
    assert matching("routine=wgmma,turns=0") == matching(candidates[1]) == [candidates[1]]
    assert matching("routine=mma,bq=48") == ["routine=mma,bq=48"]


@pytest.mark.parametrize(
    ("argument", "words"),
    [
        ("rase", "there is no 'rase'"),
        ("--family=prefil", "there is no 'prefil'"),
        ("--problem=sq=8", "sq and d are required"),
        ("--problem=sq=8,d=8,sinks=1", "the kit has no key 'sinks'"),
        ("--problem=sq=8,d=8,bias=1,cu_seqlens_q=1,cu_seqlens_k=1", "takes no mask or bias"),
        ("--problem=sq=8,d=8,h=3,hkv=2", "hkv must divide h"),
        ("--problem=sq=8,d=8,cu_seqlens_q=1", "goes with either"),
        (f"--ptx={__file__}", "lacks the two lines"),
        ("--blueprint=wgmma", "is not a list"),
        ("--shard=2/2", "is not I/N"),
        ("--problem=sq=8,d=8,causal=top_left", "the kit has only the bottom-right mask"),
        ("--problem=sq=8,d=8,softcap=50", "softcap is '50'; use 0 or 1"),
        (f"--out={__file__}", "is not a folder"),
        ("exec", "exec takes a command"),
    ],
)
def test_wrong_use_is_refused_before_any_work(argument, words, capsys):
    with pytest.raises(SystemExit, match="2"):
        parse_options([argument])
    assert words in capsys.readouterr().err


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    q, k, v = random_qkv(1, 2, 13, 20, 64, "bf16", hkv=1)
    changes = {
        "qkv": {},
        "other": {"v": v[..., :32].to(torch.float8_e4m3fn)},
        "masked": {"mask": torch.ones(13, 20, dtype=torch.bool)},
        "flat": {"q": q[0]},
        "uneven": {"k": k[:, :, :7]},
        "double": {"v": v.double()},
    }
    for name, changed in changes.items():
        tensors = {"q": q, "k": k, "v": v} | changed
        save_file({key: x.contiguous() for key, x in tensors.items()}, f"{name}.safetensors")
    save_file({"q": q, "k": k}, "short.safetensors")
    (tmp_path / "text.safetensors").write_text("q, k and v")
    (tmp_path / "folder.safetensors").mkdir()
    os.symlink("qkv.safetensors", "soft.safetensors")
    os.link("qkv.safetensors", "hard.safetensors")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("inputs=masked$", "holds 'mask', which the kit would not apply"),
        ("inputs=short$", "has no 'v'"),
        ("inputs=flat$", "q in flat$ is [2, 13, 64]"),
        ("inputs=uneven$", "k in uneven$ is [1, 1, 7, 64]; use [1, 1, 20, 64]"),
        ("inputs=double$", "v in double$ is F64"),
        ("inputs=missing$", "cannot read missing$"),
        ("inputs=text$", "cannot read text$"),
        ("inputs=qkv$,dtype=f16", "dtype is f16, but qkv$ has dtype=bf16"),
        ("inputs=qkv$,sq=5", "sq is 5, but qkv$ has sq=13"),
        ("inputs=qkv$,h=1", "h is 1, but qkv$ has h=2"),
        ("inputs=qkv$,out=qkv$", "out=qkv$ would overwrite inputs=qkv$"),
        ("inputs=qkv$,out=soft$", "would overwrite inputs=qkv$"),
        ("inputs=qkv$,out=hard$", "would overwrite inputs=qkv$"),
        ("inputs=qkv$,out=results/../qkv$", "would overwrite inputs=qkv$"),
        ("inputs=other$,out=qkv$ --problem inputs=soft$", "would overwrite inputs=soft$"),
        ("inputs=qkv$,out=o$ --problem inputs=other$,out=./o$", "would overwrite out=o$"),
        ("inputs=qkv$,out=o.npy", "out must end in $"),
        ("inputs=qkv$,out=no/o$", "is not a file in a folder that exists"),
        ("inputs=qkv$,out=folder$", "is not a file in a folder that exists"),
        ("inputs=qkv$,out=o$ smoke", "only the race stage writes out"),
        ("inputs=qkv$ sanitize", "the sanitize stage cannot read inputs"),
    ],
)
def test_wrong_use_of_files_is_refused_before_any_work(arguments, words, files, capsys):
    arguments, words = (text.replace("$", ".safetensors") for text in (arguments, words))
    with pytest.raises(SystemExit, match="2"):
        parse_options(["--problem", *arguments.split()])
    assert words in capsys.readouterr().err


def test_a_job_is_named_by_what_its_file_holds(files):
    paths = "inputs=other.safetensors,out=new/results/o.safetensors"
    options = parse_options(["--out=new/results", *[f"--problem=sq=13,dtype=bf16,{paths}"] * 2])
    (job,) = STAGES["race"].jobs(options)
    assert job.problem == f"h=2,hkv=1,sq=13,sk=20,d=64,dv=32,dtype=bf16,v_dtype=e4m3,{paths}"
    assert problems.parse(job.problem) == options.problem[0]
