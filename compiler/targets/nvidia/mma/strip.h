#pragma once

#include "compiler/contract/blueprint.h"
#include "compiler/targets/gpu/gpu_primitives.h"
#include "compiler/tile/tile.h"

namespace jitattn::nvidia {

// The warps that share this one's rows, each with a slice of the columns. All of them must make
// each call that waits or exchanges.
class Strip {
 public:
  // Each has a barrier, and the block keeps one for itself.
  static constexpr int kMostThatExchange = 15;
  // The shared memory through which a block's strips can exchange a product each.
  static int ExchangeBytes(const Blueprint& blueprint);

  Strip(const Blueprint& blueprint, const tile::Expr& exchange)
      : blueprint_(blueprint), exchange_(exchange) {}

  tile::Expr index() const;
  tile::Expr slice() const;
  Team team(const tile::Expr& lane) const;
  void Sync() const;

  std::vector<tile::Registers> FromEachSlice(const tile::Registers& values) const;
  // The same bits in each slice.
  tile::Registers SumOfSlices(const tile::Registers& values) const;

 private:
  void Publish(tile::Registers values) const;
  // Four of what a slice has published.
  tile::Registers Read(int slice, int first) const;
  tile::Expr Address(const tile::Expr& slice, int first) const;

  Blueprint blueprint_;
  tile::Expr exchange_;
};

}  // namespace jitattn::nvidia
