"""Models of one node, and sessions that run them with and without the provider."""

import ctypes
import dataclasses

import ml_dtypes
import numpy as np
import onnxruntime
from onnx import helper
from onnx.reference import ReferenceEvaluator

import jitattn.onnxruntime

INPUTS = {
    "Attention": "q k v mask past_key past_value lengths",
    "MultiHeadAttention": "q k v bias padding attention_bias past_key past_value past_length beams",
    "GroupQueryAttention": "q k v past_key past_value last_keys total cos sin positions"
    " attention_bias sinks k_scale v_scale q_norm k_norm query_lengths",
}
CACHED = ("out", "present_key", "present_value")
BF16 = np.dtype(ml_dtypes.bfloat16)
TOLERANCES = {np.dtype(np.float32): 2e-5, np.dtype(np.float16): 4e-3, BF16: 3e-2}


def options(threads=2):
    made = onnxruntime.SessionOptions()
    made.intra_op_num_threads = threads
    made.add_session_config_entry("session.intra_op.allow_spinning", "0")
    made.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    return made


def our_session(model, given=None):
    given = given or options()
    jitattn.onnxruntime.enable(given)
    return onnxruntime.InferenceSession(model.SerializeToString(), given, enable_fallback=False)


def cpu_session(model):
    return onnxruntime.InferenceSession(model.SerializeToString(), options())


def claimed(session):
    return [
        node.op_type
        for part in session.get_provider_graph_assignment_info()
        if part.ep_name == jitattn.onnxruntime.PROVIDER
        for node in part.get_nodes()
    ]


def to_value(array):
    """By its bytes, since ONNX Runtime takes no NumPy array of bf16."""
    kind = helper.np_dtype_to_tensor_dtype(array.dtype)
    plain = array.view(np.uint16) if array.dtype == BF16 else array
    return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(plain.copy(order="C"), kind)


def to_array(value):
    dtype = helper.tensor_dtype_to_np_dtype(value.element_type())
    if dtype != BF16:
        return value.numpy()
    data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    return np.frombuffer(data, dtype).reshape(value.shape())


def run(session, inputs):
    values = {name: to_value(np.asarray(array)) for name, array in inputs.items()}
    return [to_array(value) for value in session.run_with_ort_values(None, values)]


def assert_close(found, wanted, tolerance=None):
    assert len(found) == len(wanted)
    for ours, theirs in zip(found, wanted, strict=True):
        assert ours.shape == theirs.shape
        limit = tolerance or TOLERANCES[ours.dtype]
        ours, theirs = ours.astype(np.float64), theirs.astype(np.float64)
        np.testing.assert_allclose(ours, theirs, rtol=limit, atol=limit, equal_nan=False)


@dataclasses.dataclass
class Node:
    operator: str
    inputs: dict
    attributes: dict = dataclasses.field(default_factory=dict)
    outputs: tuple = ("out",)

    def proto(self):
        names = [name if name in self.inputs else "" for name in INPUTS[self.operator].split()]
        assert set(self.inputs) <= set(names)
        while not names[-1]:
            names.pop()
        domain = "" if self.operator == "Attention" else "com.microsoft"
        return helper.make_node(
            self.operator, names, self.outputs, name="node", domain=domain, **self.attributes
        )

    def model(self, shapes=False, nodes=None):
        """Unless it is given its shapes, the model does not even say how many dims there are."""
        inputs = [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape if shapes else None
            )
            for name, x in self.inputs.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in self.outputs if name]
        graph = helper.make_graph(nodes or [self.proto()], "graph", inputs, outputs)
        opsets = [helper.make_opsetid("", 25), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=11)

    def changed(self, **inputs):
        merged = {name: x for name, x in (self.inputs | inputs).items() if x is not None}
        return dataclasses.replace(self, inputs=merged)

    def session(self):
        made = our_session(self.model())
        assert claimed(made) == [self.operator]
        return made

    def ours(self):
        return run(self.session(), self.inputs)

    def widened(self, dtype):
        floats = {name: x for name, x in self.inputs.items() if x.dtype in TOLERANCES}
        return self.changed(**{name: x.astype(dtype) for name, x in floats.items()})

    def on_cpu_provider(self):
        """In f32, since it has no bf16 and rounds more often than we do in f16."""
        node = self.widened(np.float32)
        return run(cpu_session(node.model()), node.inputs)

    def by_reference(self):
        node = self.widened(np.float64)
        return ReferenceEvaluator(node.model()).run(None, node.inputs)
