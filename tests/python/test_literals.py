"""Numbers that a modifier spells out, and that change from call to call."""

import random
import re

import pytest
import torch
from reference import Text, assert_accurate, random_qkv

import jitattn
from jitattn import expr

QKV = random_qkv(1, 2, 70, 70, 8)
TABLE = torch.arange(400).view(5, 80) % 7


def key(**options):
    return jitattn.explain(*QKV, **options)["key"]


def compiles_of(steps):
    before = jitattn.stats()["compiles"]
    for options in steps:
        assert_accurate(jitattn.attention(*QKV, **options), *QKV, **options)
    return jitattn.stats()["compiles"] - before


def test_a_new_number_each_step_has_one_key_and_one_kernel():
    def step(at):
        return {"mask_mod": lambda b, h, q, kv: kv <= q + at}

    steps = [step(at) for at in (*range(-3, 9), 69, 2**24)]
    steps += [{"mask_mod": Text(f"kv <= q + {at}", step(at)["mask_mod"])} for at in (-9, 0, 33)]
    assert len({key(**options) for options in steps}) == 1
    assert compiles_of(steps) == 1


@pytest.mark.parametrize(
    ("name", "modifier"),
    [
        ("mask_mod", lambda n: lambda b, h, q, kv: (kv <= q + n) & (q + n - kv < 9)),
        ("mask_mod", lambda n: lambda b, h, q, kv: kv // 16 == (q + n) // 16),
        ("mask_mod", lambda n: lambda b, h, q, kv: kv <= q * (n + 2)),
        ("mask_mod", lambda n: lambda b, h, q, kv: TABLE[n % 5, kv] != TABLE[0, q + n]),
        ("score_mod", lambda n: lambda s, b, h, q, kv: s * (n / 4) - (q - kv) * (n / 100)),
        ("score_mod", lambda n: lambda s, b, h, q, kv: s / (n + 2) + abs(q - kv) * (n / 50)),
        ("score_mod", lambda n: lambda s, b, h, q, kv: torch.where(kv < n, s, s - n)),
    ],
)
def test_a_loop_compiles_at_most_twice(name, modifier):
    assert compiles_of({name: modifier(n)} for n in range(10)) <= 2


def test_numbers_of_any_size_keep_their_meaning():
    sizes = [sign * (2**bits + 1) for bits in (15, 16, 23, 24, 29, 30, 31, 40) for sign in (1, -1)]
    compiles_of({"mask_mod": lambda b, h, q, kv, n=n: (q + n - kv) % 4 < 2} for n in sizes)


def test_blocks_are_still_skipped():
    inputs = random_qkv(1, 1, 2048, 2048, 8)
    for width in (64, 512):
        masked = jitattn.explain(*inputs, mask_mod=f"kv <= q && q - kv <= {width}")
        windowed = jitattn.explain(*inputs, window=(width, 0))
        assert masked["flops"] == pytest.approx(windowed["flops"], rel=0.05)


def test_a_divisor_stays_until_it_has_changed_too_often():
    def step(n):
        return {"mask_mod": lambda b, h, q, kv: q // n >= kv // n + expr.q_offset}

    keys = [key(**step(n)) for n in range(2, 60)]
    assert len(set(keys[:16])) == 16
    assert len(set(keys[16:])) == 1
    assert key(**step(2)) == keys[0]
    for n in (-3, 0, 5, 61):
        shown = torch.arange(70) // n if n else torch.zeros(70)
        out = jitattn.attention(*QKV, **step(n))
        assert_accurate(out, *QKV, mask=shown[:, None] >= shown)


def test_a_report_has_the_calls_own_numbers():
    for at, gain in [(5, 0.5), (-7, 3.0), (2 * 3, 1e-9)]:
        options = {"mask_mod": f"kv <= (q + {at}) && kv > q - 9", "score_mod": f"score * {gain}"}
        problem = jitattn.explain(*QKV, **options)["problem"]
        assert dict(re.findall(r'(\w+_mod)="([^"]*)"', problem)) == options


def random_text(rng, numbers, depth):
    """The same `rng` gives the same text but for its numbers."""
    if depth == 0:
        return rng.choice(["q", "kv", "h", "c", *(f"({numbers.randint(-6, 9)})" for _ in "ab")])
    forms = [f"({{}} {name} {{}})" for name in ["+", "-", "*", "/", "%", "&", "^", "<", "=="]]
    forms += ["min({}, {})", "mod({}, {})", "({} ? {} : {})", "t[{}, {}]", "clamp({}, {}, {})"]
    return rng.choice(forms).format(
        *(random_text(rng, numbers, rng.randrange(depth)) for _ in "abc")
    )


def test_literals_mean_what_the_same_numbers_do_in_tables():
    numbers = random.Random(0)
    for seed in range(12):
        for _ in range(3):
            body = random_text(random.Random(seed), numbers, depth=3)
            text = f"c = ({numbers.randint(0, 3)}); score + ({body}) * 0.25"
            values = {}

            def named(found, values=values):
                values[name := f"n{len(values)}"] = int(found[1])
                return name

            tabled = re.sub(r"\((-?\d+)\)", named, text)
            right = jitattn.attention(*QKV, score_mod=tabled, tables={"t": TABLE, **values})
            options = {"score_mod": text, "tables": {"t": TABLE}}
            torch.testing.assert_close(jitattn.attention(*QKV, **options), right, msg=text)
            if echo := re.search(
                r'score_mod="([^"]*)"', jitattn.explain(*QKV, **options)["problem"]
            ):
                out = jitattn.attention(*QKV, score_mod=echo[1], tables={"t": TABLE})
                torch.testing.assert_close(out, right, msg=echo[1])
