import itertools
import os

import pytest
from reference import with_a_producer

import jitattn


def pytest_collection_modifyitems(config, items):
    """With JITATTN_TEST_SHARE=2/3, keeps the second of every three cases of each test, so that
    several chips can share them out."""
    if not (share := os.environ.get("JITATTN_TEST_SHARE")):
        return
    rank, sharers = map(int, share.split("/"))
    assert 1 <= rank <= sharers, "JITATTN_TEST_SHARE must be like 2/3"
    kept = []
    tests = itertools.groupby(items, key=lambda item: item.nodeid.split("[")[0])
    for first, (_, cases) in enumerate(tests):
        # Rows of the deal shift, or a chip could get only one value of a test's last parameter.
        kept += [x for i, x in enumerate(cases) if (first + i + i // sharers) % sharers == rank - 1]
    config.hook.pytest_deselected(items=[item for item in items if item not in kept])
    items[:] = kept


def _first_piped(*tensors, **options):
    return next(iter(with_a_producer(jitattn.blueprints(*tensors, **options))), None)


@pytest.fixture(autouse=True)
def _prefer_a_producer(monkeypatch):
    """These problems are too small for one to be chosen, and sm_80 covers the other routines."""
    attention, backward = jitattn.attention, jitattn.attention_backward

    def piped(q, k, v, **options):
        if "blueprint" not in options:
            options["blueprint"] = _first_piped(q, k, v, **options)
        return attention(q, k, v, **options)

    def backward_piped(d_out, q, k, v, out, lse, **options):
        if "blueprint" not in options:
            own = {name: value for name, value in options.items() if name != "grads"}
            options["blueprint"] = _first_piped(q, k, v, d_out=d_out, out=out, lse=lse, **own)
        return backward(d_out, q, k, v, out, lse, **options)

    monkeypatch.setattr(jitattn, "attention", piped)
    if os.environ.get("JITATTN_SIMULATE") in ("sm_90a", "sm_100"):
        monkeypatch.setattr(jitattn, "attention_backward", backward_piped)
