#pragma once

#include "compiler/targets/amd/lds/row_image.h"
#include "compiler/tile/tile_kind.h"

namespace jitattn::amd {

// Its product sums over the block's rows, which lie along the lanes of different waves. So the
// waves write their left sides into one image, transposed. Each then multiplies that by some
// columns of the held matrix, which it keeps in registers, and adds the result to the totals by
// atomics.
class MatrixRelay final : public tile::SequentialRelay {
 public:
  MatrixRelay(const MatrixPlan& plan, const Team& block);

  tile::Expr TakeTicket(const tile::Expr& counter) override;
  void AwaitCount(const tile::Expr& counter, const tile::Expr& least) override;
  // Any count but the last waits for the next AddTo, by when the additions have had time to land.
  void PublishCount(const tile::Expr& counter, const tile::Expr& count) override;

  void Hold(const tile::Matrix& held) override;
  void Give(const std::optional<tile::Tile>& operand) override;
  void AddTo(const tile::Matrix& totals, const std::function<void()>& await_turn) override;

 private:
  // That this lane has, in one of its wave's squares.
  tile::Expr ColumnIn(int square) const;
  void Publish(const tile::Expr& counter, const tile::Expr& count) const;

  const MatrixPlan& plan_;
  MatrixPlan unsliced_;
  Team block_;
  RowImage image_;
  tile::Registers held_;
  std::optional<tile::Variable> counter_;
  std::optional<tile::Variable> unpublished_;  // Zero if there is no such count.
};

}  // namespace jitattn::amd
