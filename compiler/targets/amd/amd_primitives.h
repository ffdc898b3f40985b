#pragma once

#include "compiler/targets/amd/chips.h"
#include "compiler/targets/gpu/gpu_primitives.h"

namespace jitattn::amd {

class AmdPrimitives final : public GpuPrimitives {
 public:
  AmdPrimitives(const Chip& chip, const LaunchShape& shape);

  const Chip& chip() const { return chip_; }
  Team block() const override { return {thread_, shape_.threads}; }
  LaunchShape launch_shape() const override { return shape_; }

  tile::Expr Arguments() override { return parameters_[0]; }
  tile::Expr ArgumentsAfresh() override;
  tile::Expr BlockIndex() override;
  tile::Expr WarpIndex() override { return warp_; }
  tile::Expr LaneIndex() override { return thread_ % chip_.lanes(); }
  tile::Expr ThreadIndex() override { return thread_; }
  void SyncBlock() override;

  tile::Storage Allocate(int values, tile::Lifetime lifetime) override;
  tile::Expr ExchangeLanes(const tile::Expr& value, int mask) override;
  tile::Expr Call(const std::string& name, const std::string& source, tile::Type result,
                  const std::vector<tile::Expr>& operands) override;
  tile::Expr Divide(const tile::Expr& a, const tile::Expr& b) override;
  tile::Expr AnyLane(const tile::Expr& condition) override;
  tile::Expr Exp2(const tile::Expr& x) override;
  tile::Expr Widen(const tile::Expr& stored, DType dtype) override;
  tile::Expr Narrow(const tile::Expr& value, DType dtype) override;

  std::vector<tile::Expr> ReadChunk(const tile::Expr& address) override;
  std::vector<tile::Expr> KeepMultiplying(std::vector<tile::Expr> sums, const Factors& factors,
                                          bool wide) override;

 private:
  tile::Expr Ballot(const tile::Expr& condition) override;
  tile::Expr WordFromLane(const tile::Expr& word, const tile::Expr& lane) override;

  Chip chip_;
  LaunchShape shape_;
  std::vector<tile::Expr> parameters_;
  tile::Expr thread_;
  tile::Expr warp_;
};

}  // namespace jitattn::amd
