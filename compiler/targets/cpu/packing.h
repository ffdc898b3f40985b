// Copies between tensors and a thread's scratch, which holds 32-bit words: each an f32, or a pair
// of bf16 with the earlier in its low half.
#pragma once

#include "compiler/tile/matrix.h"

namespace jitattn {

inline int Lanes() { return tile::Primitives::Current().lanes_per_value(); }

// Words with the axes and ranges of `like`.
tile::Matrix ScratchLike(const tile::Matrix& like, int rows, int columns);

// Copies the columns of row 0, converting.
void CopyRow(const tile::Matrix& from, const tile::Matrix& to);

// The pairs that hold a range. In the next two, what a pair has outside the range is zero.
tile::Range PairsOver(const tile::Range& range);
// Word p of `to` gets columns 2p and 2p + 1 of row 0, which starts at column 0.
void PairColumns(const tile::Matrix& from, const tile::Matrix& to);
// Row p of `to` gets rows 2p and 2p + 1.
void PairRows(const tile::Matrix& from, const tile::Matrix& to);

// The steps of a microkernel, two to a turn of the loop.
void WalkInTwos(const tile::Range& depths, const std::function<void(const tile::Expr&)>& step);

// Of as many vectors as each has lanes.
void Transpose(tile::Registers& square);

}  // namespace jitattn
