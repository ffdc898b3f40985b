"""The roofline plot: where its labels lie, and how it shows a peer."""

import itertools
import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

TOOLS = Path(__file__).parents[2] / "tools"
# DejaVu Sans is the widest of the usual fonts, and its digits are 0.64 em.
CHARACTER_EMS = 0.65


def result(dtype, intensity, tflops, peak, bandwidths, tag="dense"):
    capacities = [*[64 << 10, 2 << 20, 32 << 20][: len(bandwidths) - 1], None]
    memory = [
        {"capacity": capacity, "bytes_per_second": 1e9 * bandwidth}
        for capacity, bandwidth in zip(capacities, bandwidths, strict=True)
    ]
    return {
        "tag": tag,
        "name": "",
        "problem": f"sq=64,d=64,dtype={dtype}",
        "passed": True,
        "seconds": 1e-3,
        "tflops": tflops,
        "arithmetic_intensity": intensity,
        "peak_flops": peak * 1e12,
        "peaks": {"memory": memory},
    }


def with_peer(ours, tflops):
    return ours | {"peer": {"name": "other", "seconds": 1.0, "tflops": tflops}}


def draw(results):
    text = json.dumps({"device": "A CPU, 2 threads on 2 cores", "problems": results})
    return ElementTree.fromstring(
        subprocess.check_output(["jitattn_roofline_plot"], input=text, text=True)
    )


def box(text):
    """Left, top, right and bottom."""
    size, x, y = (float(text.get(name, 12)) for name in ("font-size", "x", "y"))
    width = CHARACTER_EMS * size * len(text.text)
    left = x - width * {"start": 0, "middle": 0.5, "end": 1}[text.get("text-anchor", "start")]
    top, bottom = y - 0.8 * size, y + 0.25 * size
    if "transform" not in text.attrib:
        return left, top, left + width, bottom
    assert text.get("transform") == "rotate(-90)"
    return top, -left - width, bottom, -left


def overlap(a, b):
    return a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]


def marks(plot):
    """The box around each dot, and around each line but the two axes."""
    for dot in plot.findall("{*}circle"):
        x, y, radius = (float(dot.get(name)) for name in ("cx", "cy", "r"))
        yield x - radius, y - radius, x + radius, y + radius
    for path in plot.findall("{*}path"):
        if "L" in path.get("d"):
            x1, y1, x2, y2 = map(float, path.get("d")[1:].replace("L", " ").split())
            yield min(x1, x2), min(y1, y2), max(x1, x2), max(y1, y2)


CPU = [700, 292, 203, 48]
CASES = {
    "a CPU": [
        with_peer(result("f32", 0.5, 0.016, 0.45, CPU), 0.01),
        with_peer(result("bf16", 2048, 0.68, 0.83, CPU), 0.3),
    ],
    "roofs that nearly coincide": [
        result(dtype, 30, 0.2, 0.45 + 0.001 * i, [201, 200, 200, 199])
        for i, dtype in enumerate(["f32", "f16", "bf16", "e4m3"])
    ],
    "one roof for many dtypes": [
        result(dtype, 30, 0.2, 0.45, CPU)
        for dtype in ["f32", "f16", "bf16", "e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz"]
    ],
    "a low roof above a long legend": [
        result("e4m3", 5000, 900, 1979, [5500, 3350]),
        *(result("f32", 9, 3, 4, [5500, 3350], f"{i} of a long name " * 4) for i in range(20)),
    ],
    "eight decades": [result("f32", 0.01, 1e-7, 0.45, CPU), result("f32", 1e6, 0.4, 0.45, CPU)],
}


@pytest.mark.parametrize("case", CASES)
def test_labels_meet_nothing_and_stay_on_the_page(case):
    plot = draw(CASES[case])
    labels = [(text.text, box(text)) for text in plot.findall("{*}text")]
    for (first, a), (second, b) in itertools.combinations(labels, 2):
        assert not overlap(a, b), (first, second)
    for text, (left, top, right, bottom) in labels:
        assert not any(overlap((left, top, right, bottom), mark) for mark in marks(plot)), text
        assert 0 <= left < right <= float(plot.get("width")), text
        assert 0 <= top < bottom <= float(plot.get("height")), text
    memory = CASES[case][0]["peaks"]["memory"]
    assert sum(text.endswith("GB/s") for text, _ in labels) == len(memory)
    peaks = {each["peak_flops"] for each in CASES[case]}
    assert sum(text.endswith(" TFLOP/s") for text, _ in labels) == len(peaks)


def dots(plot, title):
    return [dot for dot in plot.findall("{*}circle") if dot.findtext("{*}title").startswith(title)]


def test_a_peer_is_a_hollow_dot_at_its_own_speed():
    plot = draw(
        [with_peer(result("f32", 9, 0.3, 0.45, CPU), 1e-3), result("f32", 90, 1e-3, 0.45, CPU)]
    )
    (fast, slow), (peer,) = dots(plot, "sq="), dots(plot, "other")
    assert (peer.get("cx"), peer.get("cy")) == (fast.get("cx"), slow.get("cy"))
    assert (peer.get("fill"), peer.get("stroke")) == ("white", fast.get("fill"))
    assert dots(plot, "the fastest peer")
    assert not dots(draw([result("f32", 9, 0.3, 0.45, CPU)]), "the fastest peer")


def test_the_benchmark_draws_a_peer_for_each_problem(shell):
    Path("small.csv").write_text(
        "h,hkv,sq,sk,d,dtype,causal\n4,2,1,64,16,bf16,0\n2,2,32,32,16,f32,1"
    )
    script = (
        f"import sys; sys.path.append({str(TOOLS)!r}); from benchmarks.roofline import draw;"
        "from argparse import Namespace;"
        "options = Namespace(tune=False, peer=['pytorch', 'onnxruntime']);"
        "open('small.svg', 'w').write(draw('small.csv', options))"
    )
    shell.run(sys.executable, "-c", script)
    plot = ElementTree.parse("small.svg")
    assert len(dots(plot, "b=1")) == len(dots(plot, ("sdpa", "ort_"))) == 2
