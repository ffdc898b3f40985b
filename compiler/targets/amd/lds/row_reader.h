#pragma once

#include <optional>

#include "compiler/targets/amd/gcn.h"
#include "compiler/tile/matrix.h"

namespace jitattn::amd {

// With rows this near, an offset within a block fits a buffer load.
inline constexpr int64_t kRowStrideLimit = 1 << 22;
inline constexpr int kMostBufferRows = 256;

// Reads pieces of a matrix's rows as words of its own dtype, with zeros past its last row and
// column. Nothing waits for a load until its words are used.
class RowReader {
 public:
  // `near` promises what Needs::aligned does of the streams, and lets the hardware check the
  // bounds. Otherwise each lane checks them, and has 64-bit addresses.
  RowReader(const tile::Matrix& matrix, bool near);

  // `count` elements that fill whole words, from a column that is a multiple of it.
  tile::Registers Read(const tile::Expr& row, const tile::Expr& column, int count) const;
  // So many bytes, to LDS at `address` plus as many for each lane before this one. The address is
  // the same in all of them, and the rows must be near and contiguous.
  void ReadToLds(const tile::Expr& row, const tile::Expr& column, int bytes,
                 const tile::Expr& address) const;

 private:
  tile::Expr OffsetOf(const tile::Expr& row, const tile::Expr& column) const;

  tile::Matrix matrix_;
  std::optional<tile::Expr> buffer_;
};

}  // namespace jitattn::amd
