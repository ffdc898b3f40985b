import os

import pytest

import jitattn


def _first_wgmma(*tensors, **options):
    return next((text for text in jitattn.blueprints(*tensors, **options) if "wgmma" in text), None)


@pytest.fixture(autouse=True)
def _prefer_wgmma(monkeypatch):
    """These problems are too small for it to be chosen, and sm_80 covers the other routines."""
    attention, backward = jitattn.attention, jitattn.attention_backward

    def on_wgmma(q, k, v, **options):
        if "blueprint" not in options:
            options["blueprint"] = _first_wgmma(q, k, v, **options)
        return attention(q, k, v, **options)

    def backward_on_wgmma(d_out, q, k, v, out, lse, **options):
        if "blueprint" not in options:
            own = {name: value for name, value in options.items() if name != "grads"}
            options["blueprint"] = _first_wgmma(q, k, v, d_out=d_out, out=out, lse=lse, **own)
        return backward(d_out, q, k, v, out, lse, **options)

    monkeypatch.setattr(jitattn, "attention", on_wgmma)
    if os.environ.get("JITATTN_SIMULATE") == "sm_90a":
        monkeypatch.setattr(jitattn, "attention_backward", backward_on_wgmma)
