#pragma once

#include <map>

#include "compiler/targets/gpu/gpu_primitives.h"
#include "compiler/targets/nvidia/chips.h"
#include "compiler/targets/nvidia/splice.h"
#include "compiler/targets/nvidia/tcgen05/product_probe.h"

namespace jitattn::nvidia {

class NvidiaPrimitives final : public GpuPrimitives {
 public:
  NvidiaPrimitives(const Chip& chip, const LaunchShape& shape, const Blueprint& blueprint);
  static NvidiaPrimitives& Current() {
    return static_cast<NvidiaPrimitives&>(Primitives::Current());
  }

  const tile::Expr& tensor_maps() const { return tensor_maps_; }
  Team block() const override { return {thread_, shape_.threads}; }
  bool pairs_floats() const override { return pairs_floats_; }
  LaunchShape launch_shape() const override { return shape_; }

  tile::Expr Arguments() override { return arguments_; }
  tile::Expr BlockIndex() override;
  tile::Expr BlockCount() override;
  tile::Expr WarpIndex() override { return warp_; }
  tile::Expr LaneIndex() override;
  tile::Expr ThreadIndex() override;
  void SyncBlock() override;
  tile::Expr Increment(const tile::Expr& address) override;

  tile::Storage Allocate(int values, tile::Lifetime lifetime) override;
  tile::Expr ExchangeLanes(const tile::Expr& value, int mask) override;
  tile::Expr AnyLane(const tile::Expr& condition) override;
  tile::Expr Call(const std::string& name, const std::string& source, tile::Type result,
                  const std::vector<tile::Expr>& operands) override;
  tile::Expr Divide(const tile::Expr& a, const tile::Expr& b) override;
  tile::Expr Exp2(const tile::Expr& x) override;
  tile::Expr RoughTanh(const tile::Expr& x) override;
  tile::Expr Narrow(const tile::Expr& value, DType dtype) override;

  std::vector<tile::Expr> ReadChunk(const tile::Expr& address) override;
  void ShareFactors(const Factors& factors) override;
  std::vector<tile::Expr> KeepMultiplying(std::vector<tile::Expr> sums, const Factors& factors,
                                          bool wide) override;
  void StopMultiplying() override;
  static constexpr int kWgmmasInAProbeStep = 16;

 private:
  tile::Expr Ballot(const tile::Expr& condition) override;
  tile::Expr WordFromLane(const tile::Expr& word, const tile::Expr& lane) override;

  Chip chip_;
  std::map<std::string, Splice> splices_;
  LaunchShape shape_;
  bool persistent_;
  bool pairs_floats_;
  std::optional<ProductProbe> probe_;
  tile::Expr arguments_;
  tile::Expr tensor_maps_;
  tile::Expr thread_;
  tile::Expr warp_;
  tile::Expr lane_;
};

}  // namespace jitattn::nvidia
