#pragma once

#include <optional>

#include "compiler/contract/blueprint.h"
#include "compiler/targets/nvidia/fragment_loads.h"
#include "compiler/targets/nvidia/shared_tile.h"
#include "compiler/tile/tile_kind.h"

namespace jitattn::nvidia {

// How the mma routine uses shared memory. A held operand waits in the ring's last stage until it is
// in registers, and the result passes through the ring once the loop is over.
struct MmaPlan {
  DType dtype;  // Of both sides of a product: fp8 is widened.
  bool aligned;
  bool nested;  // The last stream is read from the first one's buffer.
  bool stages_output;
  int stage_bytes;
};

// Tiles held as the fragments of mma.sync, 16 rows by 16 of the other axis at a time.
class MmaTiles final : public tile::SequentialTiles {
 public:
  MmaTiles(const MmaPlan& plan, const Blueprint& blueprint, const tile::Expr& shared,
           const Team& block);

  tile::Layout ProductLayout(tile::Axis axis, int extent) const override;
  bool pads_blocks() const override { return true; }
  bool fuses_scale() const override { return true; }
  tile::Expr StripOf(const tile::Expr& warp) const override { return warp / blueprint_.slices; }

  tile::Tile LoadOperand(const tile::Matrix& matrix) override;
  tile::Tile Load(const tile::Matrix& matrix, const tile::Layout& layout) override {
    return LoadFragments(matrix, layout);
  }
  void Store(const tile::Tile& tile, const tile::Matrix& matrix) override;
  std::unique_ptr<tile::Channel> Open(const tile::Stream& stream) override;
  void Settle() override;
  tile::PendingTile Mma(const tile::Tile& left, const tile::Matrix& right,
                        const std::optional<tile::Tile>& addend) override;
  tile::PendingTile Product(const tile::Matrix& left, const tile::Matrix& right,
                            const tile::Tile& addend) override;

 private:
  // `left(k, m)` is the fragment at that depth of that strip of rows.
  tile::Tile MultiplyFragments(const std::function<tile::Registers(int, int)>& left,
                               const SharedTile& right, bool sum_over_rows,
                               const tile::Layout& layout,
                               const std::optional<tile::Tile>& addend) const;
  // This warp's part of a buffer for the whole block's rows of `matrix`.
  SharedTile WarpBuffer(int offset, const tile::Matrix& matrix, DType dtype) const;
  tile::Matrix WarpRows(const tile::Matrix& matrix) const;

  MmaPlan plan_;
  Blueprint blueprint_;
  tile::Expr shared_;
  Team block_;
};

}  // namespace jitattn::nvidia
