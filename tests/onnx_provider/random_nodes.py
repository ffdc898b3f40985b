"""Seeded nodes of each operator, with every input and attribute that the provider takes."""

import numpy as np

from onnx_provider.nodes import BF16, CACHED, Node


class Draw:
    def __init__(self, seed, dtype=None, columns=None):
        self.random = np.random.default_rng(seed)
        self.dtype = dtype or self.choice("f4", "f4", "f4", "f2", BF16)
        self.columns = columns or self.choice(16, 32, 48)
        self.batch = self.choice(1, 2, 3)

    def choice(self, *options):
        return options[self.random.integers(len(options))]

    def chance(self, probability=0.5):
        return self.random.random() < probability

    def length(self):
        return int(self.random.integers(2, self.choice(8, 40, 150)))

    def floats(self, *shape):
        return self.random.standard_normal(shape).astype(self.dtype)

    def integers(self, least, most, *shape):
        return self.random.integers(least, most + 1, shape, np.int32)

    def broadcast(self, *shape):
        return [self.choice(1, size) for size in shape]

    def some(self, **attributes):
        return {name: value for name, value in attributes.items() if self.chance(0.3)}

    def past(self, heads, rows, v_columns):
        return {
            "past_key": self.floats(self.batch, heads, rows, self.columns),
            "past_value": self.floats(self.batch, heads, rows, v_columns),
        }


def attention(draw):
    batch, kv_heads = draw.batch, draw.choice(1, 2)
    heads, v_columns = kv_heads * draw.choice(1, 3), draw.choice(draw.columns, 24)
    queries, keys = draw.choice(1, draw.length(), draw.length()), draw.length()
    inputs = {
        "q": draw.floats(batch, heads, queries, draw.columns),
        "k": draw.floats(batch, kv_heads, keys, draw.columns),
        "v": draw.floats(batch, kv_heads, keys, v_columns),
    }
    attributes = draw.some(scale=0.0625, softcap=1.5, left_window_size=5, right_window_size=2)
    attributes["is_causal"] = int(draw.chance())
    if draw.chance():
        inputs = {
            name: x.swapaxes(1, 2).reshape(batch, x.shape[2], -1) for name, x in inputs.items()
        }
        attributes |= {"q_num_heads": heads, "kv_num_heads": kv_heads}
    cache = draw.choice("none", "inside", "outside")
    if cache == "inside":
        past = draw.choice(0, draw.length(), draw.length())
        inputs |= draw.past(kv_heads, past, v_columns)
        keys += past
    elif cache == "outside":
        inputs["lengths"] = draw.integers(0, keys, batch).astype(np.int64)
    if draw.chance(0.6):
        shape = [*draw.broadcast(batch, heads), queries, draw.choice(keys, keys, keys - 1)]
        mask = draw.floats(*shape[draw.choice(0, 1, 2) :])
        inputs["mask"] = draw.choice(mask, mask > -1)
    return Node("Attention", inputs, attributes, CACHED if cache == "inside" else ("out",))


def multi_head_attention(draw):
    batch, heads = draw.batch, draw.choice(1, 2, 4)
    cache = draw.choice("none", "first", "growing", "fixed", "cross")
    # The CPU provider wants both caches to be equally wide.
    v_columns = draw.choice(draw.columns, 24) if cache in ("none", "first") else draw.columns
    queries = draw.choice(1, draw.length(), draw.length())
    keys = draw.choice(queries, draw.length())
    inputs = {
        "q": draw.floats(batch, queries, heads * draw.columns),
        "k": draw.floats(batch, keys, heads * draw.columns),
        "v": draw.floats(batch, keys, heads * v_columns),
    }
    attributes = {"num_heads": heads, "unidirectional": int(draw.chance())}
    attributes |= draw.some(scale=0.1, mask_filter_value=-2.0)
    if cache == "cross":
        inputs["k"], inputs["v"] = draw.past(heads, keys, v_columns).values()
    elif cache in ("growing", "fixed"):
        past = draw.length()
        inputs |= draw.past(heads, past + (keys + 3 if cache == "fixed" else 0), v_columns)
        if cache == "fixed":
            inputs["past_length"] = np.array([past], np.int32)
        keys += past
    if draw.chance(0.4):
        inputs["bias"] = draw.floats(heads * (2 * draw.columns + v_columns)) / 4
    if draw.chance(0.4):
        inputs["attention_bias"] = draw.floats(*draw.broadcast(batch, heads), queries, keys)
    if draw.chance(0.6):
        flags = draw.integers(0, 2, batch, queries, keys)
        flags[..., 0] = 1  # A row of nothing but padding loses its precision to the -10000.
        lengths = draw.integers(1, keys, draw.choice(batch, 3 * batch + 2))
        inputs["padding"] = draw.choice(lengths, flags, flags[:, 0], np.ones_like(flags[:, 0]))
    outputs = ("out",) if cache in ("none", "cross") else CACHED
    return Node("MultiHeadAttention", inputs, attributes, outputs)


def group_query_attention(draw):
    step = draw.choice("prompt", "prompt", "decode", "decode", "chunk", "borrowed")
    if step in ("chunk", "borrowed"):
        draw.batch = 1  # The CPU provider takes no more.
    batch, columns, kv_heads = draw.batch, draw.columns, draw.choice(1, 2)
    heads = kv_heads * draw.choice(1, 3, 4)
    queries = 1 if step == "decode" else draw.length()
    past = 0 if step == "prompt" else draw.length()
    total, new_keys = past + queries, 0 if step == "borrowed" else queries
    lengths = draw.integers(1 if step == "prompt" else queries, total, batch)
    lengths[0] = total
    inputs = {
        "q": draw.floats(batch, queries, heads * columns),
        "k": draw.floats(batch, new_keys, kv_heads * columns),
        "v": draw.floats(batch, new_keys, kv_heads * columns),
        "last_keys": lengths - 1,
        "total": np.array(total, np.int32),
    }
    if new_keys and draw.chance(0.3):
        inputs["q"] = np.concatenate([inputs.pop(name) for name in "qkv"], -1)
    if past or draw.chance():
        inputs |= draw.past(kv_heads, draw.choice(total - new_keys, total + 5), columns)
    attributes = {"num_heads": heads, "kv_num_heads": kv_heads}
    attributes |= draw.some(scale=0.1, softcap=1.5, smooth_softmax=1)
    attributes |= draw.choice({}, {}, {"local_window_size": draw.length()}, {"causal": 0})
    if draw.chance(0.6):
        angles = draw.random.uniform(0, 7, (total + 9, draw.choice(8, columns // 2)))
        inputs["cos"], inputs["sin"] = (f(angles).astype(draw.dtype) for f in (np.cos, np.sin))
        attributes |= {"do_rotary": 1, "rotary_interleaved": int(draw.chance())}
        if draw.chance(0.4):
            inputs["positions"] = draw.integers(0, 9, batch, queries).astype(np.int64)
    if draw.chance(0.3):
        inputs["attention_bias"] = draw.floats(*draw.broadcast(batch, heads), queries, total)
    if draw.chance(0.3):
        inputs["sinks"] = draw.floats(heads)
    return Node("GroupQueryAttention", inputs, attributes, CACHED)
