# mypy: disable-error-code="no-untyped-def, untyped-decorator"
"""Attention in Triton: FlashAttention-2's algorithm, with packed heads and split keys for decode.

A `*_batch` stride is a page's stride if the keys are paged. Scores are in units of log2.
"""

import triton
import triton.language as tl

LOG2_E = tl.constexpr(1.4426950408889634)
FP8_GAIN = tl.constexpr(256.0)


@triton.jit
def _rows(pointers, present, COLUMNS: tl.constexpr, MASKED: tl.constexpr):
    at = pointers[:, None] + tl.arange(0, COLUMNS)[None, :]
    return tl.load(at, present[:, None], 0.0) if MASKED else tl.load(at)


@triton.jit
def _tanh(x, HAS_TANH: tl.constexpr):
    if HAS_TANH:
        return tl.inline_asm_elementwise(
            "tanh.approx.f32 $0, $1;", "=f,f", [x], tl.float32, True, 1
        )
    else:
        return 1 - 2 / (tl.exp2(x * (2 * LOG2_E)) + 1)


@triton.jit
def forward(
    q, k, v, out, lse, q_offsets, k_offsets, table, kv_lengths,
    q_batch, q_head, q_row, k_batch, k_head, k_row, v_batch, v_head, v_row,
    out_batch, out_head, out_row, out_size, table_row, queries, keys, window, scale,
    ROWS: tl.constexpr, KEYS: tl.constexpr, DIM: tl.constexpr, TAIL: tl.constexpr,
    VALUE_DIM: tl.constexpr, HEADS: tl.constexpr, GROUP: tl.constexpr, PACK: tl.constexpr,
    CAUSAL: tl.constexpr, WINDOW: tl.constexpr, SOFTCAP: tl.constexpr, RAGGED: tl.constexpr,
    PAGE: tl.constexpr, V_IN_K: tl.constexpr, SPLIT: tl.constexpr, HAS_TANH: tl.constexpr,
):  # fmt: skip
    """The grid is row blocks, batch times packs of heads, and parts of the keys."""
    block = tl.num_programs(0) - 1 - tl.program_id(0)  # The longest first.
    batch = (tl.program_id(1) // (HEADS // PACK)).to(tl.int64)
    first_head = (tl.program_id(1) % (HEADS // PACK) * PACK).to(tl.int64)
    k += first_head // GROUP * k_head
    v += first_head // GROUP * v_head
    out_start = batch * out_batch + tl.program_id(2).to(tl.int64) * out_size
    q += batch * q_batch
    if RAGGED:
        start = tl.load(q_offsets + batch)
        queries = tl.load(q_offsets + batch + 1) - start
        q += start.to(tl.int64) * q_row
        out_start += start.to(tl.int64) * out_row
    if PAGE > 0:
        keys = tl.load(kv_lengths + batch)
        table += batch * table_row
    elif RAGGED:
        start = tl.load(k_offsets + batch)
        keys = tl.load(k_offsets + batch + 1) - start
        k += start.to(tl.int64) * k_row
        v += start.to(tl.int64) * v_row
    else:
        k += batch * k_batch
        v += batch * v_batch
    if block * ROWS >= queries * PACK:
        return

    rows = block * ROWS + tl.arange(0, ROWS)
    tokens, heads = rows // PACK, first_head + rows % PACK
    q_rows = q + heads * q_head + tokens * q_row
    q_main = _rows(q_rows, tokens < queries, DIM, True)
    if TAIL > 0:
        q_tail = _rows(q_rows + DIM, tokens < queries, TAIL, True)
    diagonals = tokens + keys - queries
    first = block * ROWS // PACK + keys - queries
    last = min((block * ROWS + ROWS - 1) // PACK + keys - queries, keys - 1)

    # Blocks from `clear_begin` to `clear_end` need no mask.
    begin = max(first - window, 0) // KEYS * KEYS if WINDOW else 0 * keys
    end = last + 1 if CAUSAL else keys
    if SPLIT:
        share = tl.cdiv(tl.cdiv(end - begin, KEYS), tl.num_programs(2)) * KEYS
        begin += tl.program_id(2) * share
        end = min(end, begin + share)
    clear_begin = begin
    if WINDOW:
        clear_begin = min(max(tl.cdiv(max(last - window, 0), KEYS) * KEYS, begin), end)
    clear_end = max(min((first + 1 if CAUSAL else keys) // KEYS * KEYS, end), clear_begin)

    row_max = tl.full((ROWS,), -1e30, tl.float32)
    row_sum = tl.zeros((ROWS,), tl.float32)
    total = tl.zeros((ROWS, VALUE_DIM), tl.float32)
    for phase in tl.static_range(0 if WINDOW else 1, 3):
        low = begin if phase == 0 else clear_begin if phase == 1 else clear_end
        high = clear_begin if phase == 0 else clear_end if phase == 1 else end
        for first_key in range(low, high, KEYS):
            at = tl.multiple_of(first_key, KEYS) + tl.arange(0, KEYS)
            present = at < keys
            if PAGE > 0:
                pages = tl.load(table + at // PAGE, present, 0).to(tl.int64)
                k_rows = k + pages * k_batch + at % PAGE * k_row
                v_rows = v + pages * v_batch + at % PAGE * v_row
            else:
                k_rows = k + at * k_row
                v_rows = v + at * v_row
            k_main = _rows(k_rows, present, DIM, phase != 1).to(q_main.dtype)
            scores = tl.dot(q_main, tl.trans(k_main))
            if TAIL > 0:
                k_tail = _rows(k_rows + DIM, present, TAIL, phase != 1).to(q_main.dtype)
                scores = tl.dot(q_tail, tl.trans(k_tail), scores)
            gain = scale * LOG2_E
            if SOFTCAP > 0:
                scores = _tanh(scores * (scale / SOFTCAP), HAS_TANH)
                gain = SOFTCAP * LOG2_E
            if phase != 1:
                visible = at[None, :] <= diagonals[:, None] if CAUSAL else present[None, :]
                if WINDOW:
                    visible = visible & (at[None, :] >= diagonals[:, None] - window)
                scores = tl.where(visible, scores, float("-inf"))
            new_max = tl.maximum(row_max, tl.max(scores, 1) * gain)
            weights = tl.exp2(scores * gain - new_max[:, None])
            if q_main.dtype.is_fp8():
                weights *= FP8_GAIN
            correction = tl.exp2(row_max - new_max)
            row_sum = row_sum * correction + tl.sum(weights, 1)
            values = k_main if V_IN_K else _rows(v_rows, present, VALUE_DIM, phase != 1)
            total *= correction[:, None]
            total = tl.dot(weights.to(q_main.dtype), values.to(q_main.dtype), total)
            row_max = new_max

    out_rows = out_start + heads * out_head + tokens * out_row
    result = total / tl.maximum(row_sum, 1e-30)[:, None]
    columns = tl.arange(0, VALUE_DIM)[None, :]
    stored = (tokens < queries)[:, None]
    tl.store(out + out_rows[:, None] + columns, result.to(out.dtype.element_ty), stored)
    if SPLIT:
        tl.store(lse + out_rows // VALUE_DIM, row_max + tl.log2(row_sum), tokens < queries)


@triton.jit
def join(parts, lses, out, PARTS: tl.constexpr, VALUE_DIM: tl.constexpr):
    """One program for each row."""
    rows = tl.arange(0, PARTS) * tl.num_programs(0) + tl.program_id(0)
    columns = tl.arange(0, VALUE_DIM)
    lse = tl.load(lses + rows)
    weights = tl.exp2(lse - tl.max(lse, 0))
    values = tl.load(parts + rows[:, None] * VALUE_DIM + columns[None, :])
    result = tl.sum(values * weights[:, None], 0) / tl.sum(weights, 0)
    tl.store(out + tl.program_id(0) * VALUE_DIM + columns, result.to(out.dtype.element_ty))


@triton.jit
def _tile(base, first_row, ROWS: tl.constexpr, DIM: tl.constexpr):
    return base + first_row * DIM + tl.arange(0, ROWS)[:, None] * DIM + tl.arange(0, DIM)[None, :]


@triton.jit
def backward_q(
    q, k, v, out, d_out, lse, deltas, dq, length, scale,
    OWN: tl.constexpr, STEP: tl.constexpr, DIM: tl.constexpr, GROUP: tl.constexpr,
    CAUSAL: tl.constexpr,
):  # fmt: skip
    """dQ and dO·O of OWN rows of a contiguous, square problem, whose length OWN divides."""
    first = (tl.num_programs(0) - 1 - tl.program_id(0)) * OWN
    own = tl.program_id(1).to(tl.int64) * length + first
    kv_start = (tl.program_id(1) // GROUP).to(tl.int64) * length
    queries, d_rows = tl.load(_tile(q, own, OWN, DIM)), tl.load(_tile(d_out, own, OWN, DIM))
    delta = tl.sum(d_rows.to(tl.float32) * tl.load(_tile(out, own, OWN, DIM)).to(tl.float32), 1)
    tl.store(deltas + own + tl.arange(0, OWN), delta)
    row_lse = tl.load(lse + own + tl.arange(0, OWN)) * LOG2_E
    total = tl.zeros((OWN, DIM), tl.float32)
    for masked in tl.static_range(2 if CAUSAL else 1):
        low = first if masked else 0
        high = first + OWN if masked else first if CAUSAL else length
        for key in range(low, high, STEP):
            keys = tl.load(_tile(k, kv_start + key, STEP, DIM))
            values = tl.load(_tile(v, kv_start + key, STEP, DIM))
            weights = tl.exp2(tl.dot(queries, tl.trans(keys)) * (scale * LOG2_E) - row_lse[:, None])
            if masked:
                visible = key + tl.arange(0, STEP)[None, :] <= first + tl.arange(0, OWN)[:, None]
                weights = tl.where(visible, weights, 0.0)
            d_scores = weights * (tl.dot(d_rows, tl.trans(values)) - delta[:, None])
            total = tl.dot(d_scores.to(keys.dtype), keys, total)
    tl.store(_tile(dq, own, OWN, DIM), (total * scale).to(dq.dtype.element_ty))


@triton.jit
def backward_kv(
    q, k, v, d_out, lse, deltas, dk, dv, length, scale,
    OWN: tl.constexpr, STEP: tl.constexpr, DIM: tl.constexpr, GROUP: tl.constexpr,
    CAUSAL: tl.constexpr,
):  # fmt: skip
    """dK and dV of OWN keys, likewise."""
    first = tl.program_id(0) * OWN
    own = tl.program_id(1).to(tl.int64) * length + first
    keys, values = tl.load(_tile(k, own, OWN, DIM)), tl.load(_tile(v, own, OWN, DIM))
    d_keys, d_values = tl.zeros((OWN, DIM), tl.float32), tl.zeros((OWN, DIM), tl.float32)
    for head in range(GROUP):
        q_start = (tl.program_id(1).to(tl.int64) * GROUP + head) * length
        for masked in tl.static_range(2 if CAUSAL else 1):
            low = first if masked else first + OWN if CAUSAL else 0
            high = first + OWN if masked else length
            for row in range(low, high, STEP):
                queries = tl.load(_tile(q, q_start + row, STEP, DIM))
                d_rows = tl.load(_tile(d_out, q_start + row, STEP, DIM))
                rows = row + tl.arange(0, STEP)
                row_lse = tl.load(lse + q_start + rows) * LOG2_E
                scores = tl.dot(keys, tl.trans(queries))
                weights = tl.exp2(scores * (scale * LOG2_E) - row_lse[None, :])
                if masked:
                    visible = first + tl.arange(0, OWN)[:, None] <= rows[None, :]
                    weights = tl.where(visible, weights, 0.0)
                d_values = tl.dot(weights.to(keys.dtype), d_rows, d_values)
                delta = tl.load(deltas + q_start + rows)
                d_scores = weights * (tl.dot(values, tl.trans(d_rows)) - delta[None, :])
                d_keys = tl.dot(d_scores.to(keys.dtype), queries, d_keys)
    tl.store(_tile(dk, own, OWN, DIM), (d_keys * scale).to(dk.dtype.element_ty))
    tl.store(_tile(dv, own, OWN, DIM), d_values.to(dv.dtype.element_ty))
