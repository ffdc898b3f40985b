"""ONNX's own tests of Attention, each in a session that has the provider."""

import importlib

import numpy as np
import pytest
from onnx.backend.test.case import node as onnx_cases

from onnx_provider.nodes import BF16, claimed, our_session, run

# Importing the one module makes its cases. ONNX's public function would make every operator's.
importlib.import_module("onnx.backend.test.case.node.attention")
CASES = [case for case in onnx_cases._NodeTestCases if "_expanded" not in case.name]


def returns_scores(case):
    return len(case.model.graph.node[0].output) > 3


def test_all_are_claimed_but_those_that_return_the_scores():
    assert (len(CASES), sum(not returns_scores(case) for case in CASES)) == (93, 75)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_case(case):
    session = our_session(case.model)
    assert claimed(session) == ([] if returns_scores(case) else ["Attention"])
    ((inputs, wanted),) = case.data_sets
    found = run(
        session, {each.name: x for each, x in zip(case.model.graph.input, inputs, strict=True)}
    )
    if returns_scores(case):
        # The CPU provider hides a score with the lowest float, where two cases expect -inf.
        found[-1] = np.where(found[-1] == np.finfo("f").min, wanted[-1].min(), found[-1])
    for ours, theirs in zip(found, wanted, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        # As in ONNX's runner, which allows bf16 two ulps.
        rtol = 2**-6 if ours.dtype == BF16 else case.rtol
        np.testing.assert_allclose(ours.astype("f"), theirs.astype("f"), rtol, case.atol)
