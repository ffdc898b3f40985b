#pragma once

#include "compiler/targets/cpu/microkernel.h"
#include "compiler/tile/tile_kind.h"

namespace jitattn {

// The warps pool their left sides, so that one long product sums over all the block's rows. Its
// lanes run along the held matrix's columns, and so it needs no transposes.
class CpuRelay final : public tile::SequentialRelay {
 public:
  CpuRelay(const Blueprint& blueprint, MultiplyAdd multiply_add)
      : blueprint_(blueprint), multiply_add_(std::move(multiply_add)) {}

  tile::Expr TakeTicket(const tile::Expr& counter) override;
  void AwaitCount(const tile::Expr& counter, const tile::Expr& least) override;
  void PublishCount(const tile::Expr& counter, const tile::Expr& count) override;

  void Hold(const tile::Matrix& held) override;
  void Give(const std::optional<tile::Tile>& operand) override;
  void AddTo(const tile::Matrix& totals, const std::function<void()>& await_turn) override;

 private:
  tile::Expr SpanOf(const tile::Expr& warp, int end) const;
  tile::Range DepthsFor(const tile::Range& rows) const;
  void Microkernel(const tile::Matrix& totals, const tile::Expr& first, const tile::Step& vectors,
                   const tile::Range& depths) const;

  Blueprint blueprint_;
  MultiplyAdd multiply_add_;
  tile::Matrix held_;  // In words, with the range of the rows that they stand for.
  tile::Matrix pool_;  // A row for each of a block of the stream's, and a column for each held row.
  tile::Expr spans_;   // For each warp, the range of the pool's rows that it gave.
};

}  // namespace jitattn
