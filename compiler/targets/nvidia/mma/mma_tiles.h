#pragma once

#include <array>
#include <optional>

#include "compiler/contract/blueprint.h"
#include "compiler/targets/nvidia/fragment_loads.h"
#include "compiler/targets/nvidia/mma/arithmetic.h"
#include "compiler/targets/nvidia/mma/box_loader.h"
#include "compiler/targets/nvidia/mma/strip.h"
#include "compiler/tile/tile_kind.h"

namespace jitattn::nvidia {

// How the mma routine multiplies, and how it uses shared memory. A held operand waits in the ring's
// last stage until it is in registers, and the result passes through the ring once the loop is
// over.
struct MmaPlan {
  std::array<Arithmetic, 2> streams;
  DType held;  // While it waits.
  float weight_gain;
  bool aligned;
  bool nested;  // The last stream is read from the first one's buffer.
  bool stages_output;
  int stage_bytes;
  int decoded_bytes;  // They follow the stages.
  int ring_bytes;     // With all that passes through it. The slices' exchange comes next.
  std::vector<std::string_view> held_names;  // A pass that streams one of these has swapped sides.
  std::optional<BoxLoader::Shape> boxes;
};

// Tiles held as the fragments of mma.sync, 16 rows by 16 of the other axis at a time.
//
// Slices share out the streams' columns, and so those of what is held and of the sums. A product
// that sums over columns is added up across them, which leaves each with a copy of it.
class MmaTiles final : public tile::SequentialTiles {
 public:
  MmaTiles(const MmaPlan& plan, const Blueprint& blueprint, const tile::Expr& shared,
           const Team& block);

  tile::Layout ProductLayout(tile::Axis axis, int extent) const override;
  bool pads_blocks() const override { return true; }
  float weight_gain() const override { return plan_.weight_gain; }
  bool fuses_scale() const override { return true; }
  tile::Expr StripOf(const tile::Expr& warp) const override { return warp / blueprint_.slices; }
  std::vector<tile::Registers> FromEachSlice(const tile::Registers& values) override {
    return strip_.FromEachSlice(values);
  }

  tile::Tile LoadOperand(const tile::Matrix& matrix) override;
  tile::Tile Load(const tile::Matrix& matrix, const tile::Layout& layout) override {
    return LoadFragments(matrix, layout);
  }
  void Store(const tile::Tile& tile, const tile::Matrix& matrix) override;
  tile::Tile RowDots(const tile::Matrix& left, const tile::Matrix& right) override;
  std::unique_ptr<tile::Channel> Open(const tile::Stream& stream) override;
  void Settle() override;
  tile::PendingTile Mma(const tile::Tile& left, const tile::Matrix& right,
                        const std::optional<tile::Tile>& addend) override;
  tile::PendingTile Product(const tile::Matrix& left, const tile::Matrix& right,
                            const tile::Tile& addend) override;

 private:
  // Of the stream whose columns run along this axis.
  const Arithmetic& ArithmeticOf(tile::Axis axis) const;
  // This strip's part of a buffer for the whole block's rows of `matrix`.
  SharedTile StripBuffer(int offset, const tile::Matrix& matrix, DType dtype) const;
  tile::Matrix StripRows(const tile::Matrix& matrix) const;

  MmaPlan plan_;
  Blueprint blueprint_;
  tile::Expr shared_;
  Team block_;
  Strip strip_;
  int fragments_;  // Down a strip's rows.
};

}  // namespace jitattn::nvidia
