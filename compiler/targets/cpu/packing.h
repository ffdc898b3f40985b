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

// The f32s that each word of pairs holds, earlier and later, and the reverse where they fit bf16.
tile::Registers Parted(const tile::Expr& words);
tile::Expr Joined(const tile::Expr& earlier, const tile::Expr& later);

// Of as many vectors as each has lanes.
void Transpose(tile::Registers& square);

}  // namespace jitattn
