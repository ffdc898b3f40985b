#pragma once

#include "compiler/tile/tile_kind.h"

namespace jitattn {

inline constexpr int kLineBytes = 64;

enum class CacheLevel { kSecond = 2, kFirst = 3 };

// It cannot fault, whatever the address.
void Prefetch(const tile::Expr& address, CacheLevel level);
void PrefetchRow(const tile::Matrix& matrix, const tile::Expr& start, CacheLevel level);

// Asks for a stream's next block a few rows at a time, so that memory works while the
// microkernels do. Asked for at once, the rows would stall the core as long as reading them does.
class Lookahead {
 public:
  // Advance will run about `turns` times in a block. No matrix of `afterwards` has over
  // `rows_after`.
  Lookahead(tile::Stream stream, const tile::Expr& turns, int rows_after);

  void Begin(const tile::Expr& first_row) const;
  void Advance() const;

 private:
  void Ask(const std::vector<tile::Matrix>& matrices, const tile::Expr& each) const;

  tile::Stream stream_;
  // The rows to ask for in a turn.
  std::vector<tile::Expr> of_sources_;
  tile::Expr of_afterwards_;
  tile::Variable next_{0};
  tile::Variable turn_{0};
};

}  // namespace jitattn
