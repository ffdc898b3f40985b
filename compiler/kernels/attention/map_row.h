#pragma once

#include "compiler/kernels/attention/arguments.h"

namespace jitattn::kernels {

// One row of the block map, as compiler/launch/block_map.h lays it out. Whatever the row holds,
// nothing outside it is read.
class MapRow {
 public:
  // Reads its header.
  MapRow(const Arguments& arguments, const tile::Matrix& memory);
  // For a row that is yet to be written.
  MapRow(const Arguments& arguments, const tile::Matrix& memory, const tile::Range& span,
         const tile::Expr& square_bits);

  // Every key outside it is hidden.
  const tile::Range& span() const { return span_; }
  // How many the span takes.
  tile::Expr words() const;
  tile::Range KeysOf(const tile::Expr& word) const;
  // Those of a word's bits whose squares have any of these keys, which are within the span.
  tile::Expr BitsOf(const tile::Range& keys, const tile::Expr& word) const;
  // It has a bit of kShowsAny if any of these keys may be shown, and likewise for kHidesAny.
  tile::Expr Marks(const tile::Range& keys) const;

  void WriteHeader() const;
  void WriteWord(const tile::Expr& word, const tile::Expr& marks) const;

 private:
  tile::Expr Read(const tile::Expr& column) const;
  tile::Expr SquareOf(const tile::Expr& key) const { return (key - span_.begin) >> square_bits_; }

  tile::Matrix memory_;
  tile::Expr room_;
  tile::Range span_;
  tile::Expr square_bits_;
};

}  // namespace jitattn::kernels
