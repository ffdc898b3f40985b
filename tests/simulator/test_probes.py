"""Each instruction form gives what the ISA says, on edge cases and random inputs."""

import subprocess

import numpy as np
import pytest
from gpu_kit import probes
from gpu_kit.probes import PROBES

from simulator import hopper_expectations
from simulator.probe_expectations import encode, expected

BY_NAME = {probe.name: probe for probe in PROBES}


@pytest.mark.parametrize("probe", PROBES, ids=lambda probe: probe.name)
def test_probe(gpu, probe):
    gpu.configure(probe.target if probe.is_specific else "sm_100")
    inputs = probes.inputs_of(probe)
    is_hoppers = probe.name in hopper_expectations.NAMES
    wanted = (hopper_expectations.expected if is_hoppers else expected)(probe, inputs)
    for baseline in 0, 1:
        gpu.library.jitattn_sim_use_baseline_host_code(baseline)
        got = probes.run(gpu, probe)
        wrong = [
            " -> ".join(str([hex(x) for x in bits[:, thread]]) for bits in (inputs, got, wanted))
            for thread in probes.disagreements(probe, got, wanted)
        ]
        assert wrong[:3] == []


@pytest.mark.parametrize("target", sorted({probe.target for probe in PROBES}))
def test_nvidias_assembler_accepts_the_probes(tmp_path, target):
    source = tmp_path / "probes.ptx"
    source.write_text(probes.ptx_of([probe for probe in PROBES if probe.target == target]))
    level = "-O1" if target == "sm_90a" else "-O0"  # At -O0 it serialises wgmma, and says so.
    command = ["ptxas", level, f"-arch={target}", source, "-o", tmp_path / "probes.cubin"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


def test_tanh_is_as_wrong_as_the_isa_allows_in_both_directions(gpu):
    probe = BY_NAME["tanh.approx.f32"]
    x, got = (
        probes.to_floats(bits[0], "f32")
        for bits in (probes.inputs_of(probe), probes.run(gpu, probe))
    )
    assert np.abs(got[~np.isnan(x)]).max() == 1
    special = np.isinf(x) | (np.abs(x) < 2.0**-126)
    assert np.array_equal(got[special], np.tanh(x[special]))
    ordinary = np.isfinite(x) & ~special
    errors = (got[ordinary] / np.tanh(x[ordinary]) - 1) * 2**11
    assert np.abs(errors).max() <= 1
    unsaturated = errors[np.abs(x[ordinary]) < 4]
    assert np.abs(unsaturated).min() > 0.99
    assert 0.4 < np.mean(unsaturated > 0) < 0.6


@pytest.mark.parametrize(
    ("shape", "element", "ones", "addend", "wanted"),
    [
        ("m16n8k8", "tf32", 0x3F800000, 2.0**24, 2.0**24 + 8),
        ("m16n8k8", "tf32", 0x3F800000, 2.0**25, 2.0**25),
        ("m16n8k8", "tf32", 0x3F800000, 2.0**24 - 1, 2.0**24 + 6),
        ("m16n8k32", "e4m3", 0x38383838, 2.0**13, 2.0**13 + 32),
        ("m16n8k32", "e4m3", 0x38383838, 2.0**14, 2.0**14),
    ],
)
def test_tf32_and_fp8_sums_drop_low_bits(gpu, shape, element, ones, addend, wanted):
    gpu.configure("sm_89")
    body = f"""mov.b32 r0, {ones}; mov.f32 r1, {addend};
    mma.sync.aligned.{shape}.row.col.f32.{element}.{element}.f32
      {{r2, r3, r4, r5}}, {{r0, r0, r0, r0}}, {{r0, r0}}, {{r1, r1, r1, r1}};
    st.global.b32 [own], r2;"""
    assert set(np.uint32(gpu.run(body, target="sm_89")).view(np.float32)) == {wanted}


def test_a_probe_for_one_chip_runs_on_no_later_one():
    chips = (80, 90, 100)
    assert [BY_NAME["setmaxnreg"].runs_on(chip) for chip in chips] == [False, True, False]
    assert [BY_NAME["elect"].runs_on(chip) for chip in chips] == [False, True, True]


def test_names_are_unique():
    assert len(BY_NAME) == len(PROBES)


@pytest.mark.parametrize(
    ("name", "first", "second", "differs"),
    [
        ("add.rn.f32", 0x3F800000, 0x3F800001, True),
        ("add.rn.f32", 0, 0x80000000, True),
        ("add.rn.f32", 0x7FC00000, 0x7FFFFFFF, False),
        ("add.f16x2", 0x3C000000, 0x3C010000, True),
        ("ex2.approx.f32", 0x3F800000, 0x3F800002, False),
        ("ex2.approx.f32", 0x3F800000, 0x3F800010, True),
    ],
)
def test_comparison_is_exact_except_for_nans_and_approximations(name, first, second, differs):
    results = (np.full((1, probes.THREADS), bits, np.uint64) for bits in (first, second))
    assert bool(probes.disagreements(BY_NAME[name], *results)) == differs


def test_the_expectations_round_and_decode_as_numpy_does():
    values = np.ldexp(np.random.default_rng(0).standard_normal(2000), np.arange(2000) % 42 - 28)
    halves = values.astype(np.float16)
    bits = [encode(value, "f16") for value in values.tolist()]
    assert bits == halves.view(np.uint16).tolist()
    assert probes.to_floats(np.array(bits, np.uint64), "f16").tolist() == halves.tolist()
