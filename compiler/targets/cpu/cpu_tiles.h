#pragma once

#include "compiler/targets/cpu/cpu_relay.h"
#include "compiler/targets/cpu/lookahead.h"
#include "compiler/tile/unit_tiles.h"

namespace jitattn {

// Unit tiles with SIMD lanes. Memory has a row's elements side by side and a tile has rows
// side by side, so loads and stores transpose.
class CpuTiles : public tile::UnitTiles {
 public:
  explicit CpuTiles(const Blueprint& blueprint) : UnitTiles(blueprint, blueprint.lanes) {}

  tile::Tile LoadOperand(const tile::Matrix& matrix) override;
  tile::Tile Load(const tile::Matrix& matrix, const tile::Layout& layout) override;
  void Store(const tile::Tile& tile, const tile::Matrix& matrix) override;
  // With one stage, packs each block into scratch for all the warps.
  std::unique_ptr<tile::Channel> Open(const tile::Stream& stream) override;
  tile::PendingTile Product(const tile::Matrix& left, const tile::Matrix& right,
                            const tile::Tile& addend) override;
  tile::SequentialRelay& relay() override { return relay_; }

 private:
  // Copies a block of at most `rows` x `columns` for products that sum as `sums` says, in Summed
  // bits.
  virtual tile::Matrix Pack(const tile::Matrix& block, int rows, int columns, int sums) const;
  void WalkDepth(const tile::Range& depths, const tile::Matrix& panel, int width,
                 const std::function<void(const tile::Expr&)>& step) const override;
  tile::Tile LoadTransposed(const tile::Matrix& matrix, const tile::Layout& layout,
                            tile::Lifetime lifetime) const;
  tile::Tile LoadAsItLies(const tile::Matrix& matrix, const tile::Layout& layout) const;
  tile::Expr FirstRow() const;

  std::optional<Lookahead> lookahead_;  // That of the stream last opened.
  CpuRelay relay_{blueprint(), [this](auto... terms) { return this->MultiplyAdd(terms...); }};
};

}  // namespace jitattn
