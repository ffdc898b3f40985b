#include "compiler/targets/cpu/cpu_routines.h"

#include "compiler/targets/cpu/dot/dot_tiles.h"
#include "compiler/targets/cpu/pair_tiles.h"
#include "support/text.h"

namespace jitattn {
namespace {

constexpr int kMostSums = 32;
constexpr int kMostProducts = 96;  // Vectors of them, in the dot routine.

std::optional<std::string> WhyTooManySums(int vectors) {
  if (vectors <= kMostSums) return std::nullopt;
  return Format("its microkernel holds {} vectors and the limit is {}", vectors, kMostSums);
}

std::optional<std::string> WhyNoPairs(const Needs& needs, const Blueprint& blueprint) {
  if (blueprint.stages != 1 || blueprint.block_k % 2 != 0)
    return "pairs=1 takes stages=1 and an even bk";
  // fp8 is widened, but only beside a left side that is bf16.
  for (const MatrixNeed& input : needs.inputs()) {
    if (input.format.has_scales())
      return Format("pairs=1 multiplies in bf16, and {} has scales", input.name);
    const bool widened = IsFp8(input.dtype()) && input.name != needs.left_side().name;
    if (input.dtype() != DType::kBF16 && !widened)
      return Format("pairs=1 multiplies in bf16, and {} is {}", input.name, Name(input.dtype()));
  }
  return std::nullopt;
}

class CpuRoutine : public Routine {
 public:
  explicit CpuRoutine(bool native_pairs) : native_pairs_(native_pairs) {}

  // The scratch is counted as the kernel is emitted.
  LaunchShape Fit(const Needs& /*needs*/, const Blueprint& /*blueprint*/) const final { return {}; }

 protected:
  bool native_pairs() const { return native_pairs_; }

 private:
  bool native_pairs_;
};

class UnitRoutine final : public CpuRoutine {
 public:
  using CpuRoutine::CpuRoutine;

  RoutineId id() const override { return RoutineId::kUnit; }
  std::vector<Knob> knobs() const override {
    return {&Blueprint::pack, &Blueprint::split, &Blueprint::pairs, &Blueprint::relay};
  }

  std::optional<std::string> WhyIllegal(const Needs& needs,
                                        const Blueprint& blueprint) const override {
    const int rows = blueprint.warp_rows();
    if (rows % blueprint.lanes != 0)
      return Format("bq / warps = {} is not a multiple of lanes={}", rows, blueprint.lanes);
    if (auto why = WhyTooManySums(rows / blueprint.lanes * blueprint.unroll)) return why;
    if (blueprint.pairs != 0) return WhyNoPairs(needs, blueprint);
    if (blueprint.stages > 1) return "a CPU has stages=0 or stages=1";
    if (blueprint.stages == 1) return std::nullopt;
    if (needs.paged()) return "pages need stages=1";
    for (const MatrixNeed& stream : needs.streams) {
      if (stream.format == DType::kF32) continue;
      return Format("{} is {}{}, which needs stages=1 to be widened", stream.name,
                    Name(stream.dtype()), stream.format.has_scales() ? " with scales" : "");
    }
    return std::nullopt;
  }

  std::unique_ptr<tile::TileKind> MakeTiles(const Needs& /*needs*/,
                                            const Blueprint& blueprint) const override {
    if (blueprint.pairs != 0) return std::make_unique<PairTiles>(blueprint, native_pairs());
    return std::make_unique<CpuTiles>(blueprint);
  }
};

class DotRoutine final : public CpuRoutine {
 public:
  using CpuRoutine::CpuRoutine;

  RoutineId id() const override { return RoutineId::kDot; }
  std::vector<Knob> knobs() const override {
    return {&Blueprint::pack, &Blueprint::split, &Blueprint::ordered, &Blueprint::pairs};
  }

  std::optional<std::string> WhyIllegal(const Needs& needs,
                                        const Blueprint& blueprint) const override {
    const int lanes = blueprint.lanes;
    const int rows = blueprint.warp_rows();
    if (blueprint.pack == 0 || blueprint.stages != 0)
      return "routine=dot takes pack=1 and stages=0";
    if (needs.planes_differ && blueprint.warps > 1) return "listed rows need warps=1";
    if (rows > lanes) return Format("bq / warps must be at most lanes={}", lanes);
    if (blueprint.block_k % lanes != 0 || rows * blueprint.block_k > kMostProducts * lanes) {
      return Format("bk must be a multiple of lanes={}, with at most {} products for a warp", lanes,
                    kMostProducts * lanes);
    }
    const DotPlan plan{blueprint};
    if (auto why = WhyTooManySums(plan.strip() * blueprint.unroll)) return why;
    const auto is_not_words = [&](const MatrixNeed& each) {
      return !plan.ReadsWords(each.format, each.width);
    };
    if (blueprint.pairs != 0 && (blueprint.ordered == 0 || blueprint.unroll % 2 != 0 ||
                                 std::ranges::any_of(needs.inputs(), is_not_words))) {
      return Format(
          "pairs=1 takes ordered=1, an even unroll, and rows of bf16 that are a multiple of {} "
          "long",
          2 * lanes);
    }
    for (const MatrixNeed& stream : needs.streams) {
      if (stream.contiguous_rows() && stream.width % lanes == 0) continue;
      return Format("{}'s rows must be contiguous, and a multiple of lanes={} long", stream.name,
                    lanes);
    }
    return std::nullopt;
  }

  std::unique_ptr<tile::TileKind> MakeTiles(const Needs& needs,
                                            const Blueprint& blueprint) const override {
    return std::make_unique<DotTiles>(needs, blueprint, native_pairs());
  }
};

}  // namespace

std::shared_ptr<Routine> MakeCpuUnitRoutine(bool native_pairs) {
  return std::make_shared<UnitRoutine>(native_pairs);
}

std::shared_ptr<Routine> MakeDotRoutine(bool native_pairs) {
  return std::make_shared<DotRoutine>(native_pairs);
}

}  // namespace jitattn
