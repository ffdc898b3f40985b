#pragma once

#include "compiler/targets/amd/matrix/matrix_relay.h"
#include "compiler/targets/gpu/gpu_primitives.h"
#include "compiler/tile/tile_kind.h"

namespace jitattn::amd {

// Tiles held as the results of matrix instructions. A lane holds runs of one row's elements, so
// held operands and results move straight between registers and memory.
//
// With `stagger`, a barrier follows each product over columns, and another comes before each over
// rows. Half the waves are a barrier behind, so a SIMD's two take turns at multiplying.
class MatrixTiles final : public tile::SequentialTiles {
 public:
  MatrixTiles(const MatrixPlan& plan, const Team& block) : plan_(plan), block_(block) {}

  tile::Layout ProductLayout(tile::Axis axis, int extent) const override;
  bool pads_blocks() const override { return true; }
  bool fuses_scale() const override { return true; }
  float weight_gain() const override { return plan_.weight_gain(); }
  bool applies_gain() const override { return !plan_.fp8; }
  float weight_headroom() const override { return plan_.weight_headroom(); }
  // A barrier is always for the whole block.
  bool in_lockstep() const override;

  tile::Expr StripOf(const tile::Expr& warp) const override {
    return warp / plan_.blueprint.slices;
  }
  std::vector<tile::Registers> FromEachSlice(const tile::Registers& values) override;

  tile::Tile LoadOperand(const tile::Matrix& matrix) override;
  tile::Tile Load(const tile::Matrix& matrix, const tile::Layout& layout) override;
  void Store(const tile::Tile& tile, const tile::Matrix& matrix) override;
  tile::Tile RowDots(const tile::Matrix& left, const tile::Matrix& right) override;
  std::unique_ptr<tile::Channel> Open(const tile::Stream& stream) override;
  void Settle() override;
  tile::SequentialRelay& relay() override;
  tile::PendingTile Mma(const tile::Tile& left, const tile::Matrix& right,
                        const std::optional<tile::Tile>& addend) override;
  tile::PendingTile Product(const tile::Matrix& left, const tile::Matrix& right,
                            const tile::Tile& addend) override;

 private:
  // Slices take turns at each `turn` of the extent, or with none they all hold the whole of it.
  tile::Layout LayoutOf(tile::Axis axis, int extent, int run, int turn) const;
  tile::Registers SumOfSlices(const tile::Registers& values);
  tile::Registers RoundedWeights(const tile::Tile& weights) const;
  tile::Registers Zeros(int count) const;
  tile::Expr is_behind() const;

  const MatrixPlan plan_;
  const Team block_;
  std::optional<MatrixRelay> relay_;
  // Constants that LLVM must not know, which are made before each loop.
  tile::Expr gain_;
  tile::Registers zeros_;
};

}  // namespace jitattn::amd
