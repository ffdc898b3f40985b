#pragma once

#include "compiler/targets/amd/lds/lds_image.h"
#include "compiler/targets/amd/mfma/subnormals.h"
#include "compiler/targets/gpu/gpu_primitives.h"
#include "compiler/tile/tile_kind.h"

namespace jitattn::amd {

// Tiles held as the results of matrix instructions. A lane holds runs of one row's elements, so
// held operands and results move straight between registers and memory.
class MatrixTiles final : public tile::SequentialTiles {
 public:
  MatrixTiles(const MatrixPlan& plan, const Team& block) : plan_(plan), block_(block) {}

  tile::Layout ProductLayout(tile::Axis axis, int extent) const override;
  bool pads_blocks() const override { return true; }
  bool fuses_scale() const override { return true; }
  float weight_gain() const override { return plan_.weight_gain(); }

  tile::Tile LoadOperand(const tile::Matrix& matrix) override;
  void Store(const tile::Tile& tile, const tile::Matrix& matrix) override;
  std::unique_ptr<tile::Channel> Open(const tile::Stream& stream) override;
  void Settle() override;
  tile::PendingTile Mma(const tile::Tile& left, const tile::Matrix& right,
                        const std::optional<tile::Tile>& addend) override;
  tile::PendingTile Product(const tile::Matrix& left, const tile::Matrix& right,
                            const tile::Tile& addend) override;

 private:
  // Adds to `c` the product of the image at `start` with `b`, which runs along the depth first.
  void MultiplyImage(const LdsImage& image, const tile::Expr& start, const tile::Registers& b,
                     tile::Registers& c, bool weights) const;
  // Adds what that product lost to subnormal elements, which each square's watch has looked for.
  void RestoreFlushed(const MatrixInstruction& mfma, const LdsImage& image, const tile::Expr& start,
                      const std::vector<SubnormalWatch>& squares, const tile::Registers& b,
                      tile::Registers& c, bool weights) const;

  const MatrixPlan plan_;
  const Team block_;
};

}  // namespace jitattn::amd
