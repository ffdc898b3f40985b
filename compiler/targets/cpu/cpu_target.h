#pragma once

#include <string_view>

#include "compiler/contract/target.h"

namespace jitattn {

struct CpuIsa {
  Machine machine;
  int lanes = 4;  // f32 lanes in the widest vector register.
  int registers = 16;
  bool converts_f16 = false;
  int pair_gain = 0;  // The speed of bf16 dot instructions over f32's; zero without them.

  // The host's, or the smaller set that `cap` names: "avx2" or "baseline".
  static CpuIsa Host(std::string_view cap = "");
};

// A kernel is `void (const void* arguments, int32_t block, void* scratch)`. It calls no other code.
class CpuTarget final : public Target {
 public:
  static constexpr int kScratchAlignment = 64;
  // The bk of SmallestBlueprints, which is part of what fixes a result's bits.
  static constexpr int kInvariantBlock = 96;

  explicit CpuTarget(CpuIsa isa);
  const CpuIsa& isa() const { return isa_; }

  std::string name() const override { return "cpu"; }
  std::string architecture() const override;
  Machine machine() const override { return isa_.machine; }
  int row_alignment() const override { return 1; }

  std::vector<Blueprint> SmallestBlueprints() const override;
  std::unique_ptr<tile::Primitives> Begin(const LaunchShape& shape,
                                          const Blueprint& blueprint) const override;
  void Prepare(LlvmModule& /*module*/, const LaunchShape& /*shape*/) const override {}
  std::string Assemble(LlvmModule& module) const override;
  Resources Inspect(LlvmModule& module, const LaunchShape& shape) const override;

 private:
  std::optional<std::string> WhyBeyondChip(const Needs& needs,
                                           const Blueprint& blueprint) const override;

  CpuIsa isa_;
};

}  // namespace jitattn
