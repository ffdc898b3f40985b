#pragma once

#include "compiler/targets/cpu/cpu_target.h"
#include "compiler/tile/primitives.h"

namespace jitattn {

// One thread runs a block. Its warps take turns, and its lanes are SIMD lanes.
class CpuPrimitives final : public tile::Primitives {
 public:
  CpuPrimitives(const CpuIsa& isa, const LaunchShape& shape, const Blueprint& blueprint);

  int lanes_per_value() const override { return blueprint_.lanes; }
  LaunchShape launch_shape() const override { return shape_; }

  tile::Expr Arguments() override { return parameters_[0]; }
  tile::Expr BlockIndex() override { return parameters_[1]; }
  tile::Expr WarpIndex() override { return warp_; }
  tile::Expr LaneIndex() override { return lane_; }
  void ForEachWarp(const tile::Expr& busy, const std::function<void()>& body) override;
  void Spread(int count, bool adjacent, const Share& body) override;

  tile::Storage Allocate(int values, tile::Lifetime lifetime) override;
  tile::Expr ExchangeLanes(const tile::Expr& value, int mask) override;
  std::optional<tile::Expr> LookUp(const tile::Expr& table, const tile::Expr& indices) override;
  tile::Expr Widen(const tile::Expr& stored, DType dtype) override;

 private:
  bool converts_f16() const override { return converts_f16_; }

  bool converts_f16_;
  int native_lanes_;
  Blueprint blueprint_;
  LaunchShape shape_;
  std::vector<tile::Expr> parameters_;
  tile::Expr lane_;
  tile::Expr warp_ = 0;
};

}  // namespace jitattn
