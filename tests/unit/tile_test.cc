// When a tile reads its memory, and whose memory it takes. Each test compiles a small kernel for
// this CPU, whose tiles are swept and so lazy, and runs it.
#include "compiler/compile.h"
#include "compiler/targets/cpu/cpu_target.h"
#include "compiler/tile/tile_kind.h"
#include "runtime/devices/cpu/loader.h"
#include "testing.h"

namespace jitattn::tile {
namespace {

using ::testing::ElementsAre;

constexpr int kLanes = 4;
constexpr int kLength = 4;

// What a test's kernel is written with. Its tiles hold one row of kLength numbers in each lane.
class Kernel {
 public:
  explicit Kernel(Primitives& target) : target_(target) {}

  TileKind& tiles() const { return target_.tiles(); }
  Layout layout() const { return tiles().ProductLayout(Axis::kColumn, kLength); }
  int scratch_bytes() const { return target_.launch_shape().scratch_bytes; }

  // 0, 1, 2, 3, computed whenever it is consumed.
  Tile Ramp() const {
    return Tile::Map(
        layout(), {{0, kLength}}, {Tile::Offsets(layout(), Axis::kColumn)},
        [](std::span<const Expr> x) { return Splat(Cast(x[0], Scalar::kF32), kLanes); });
  }
  // Consumes the tile now, and adds its first row to the kernel's results.
  void Show(const Tile& tile) {
    for (int i = 0; i < kLength; ++i, ++shown_) {
      Store(Lane(tile.At({i})[0], 0), Advance(target_.Arguments(), shown_ * kF32.bytes()));
    }
  }
  int shown() const { return shown_; }

 private:
  Primitives& target_;
  int shown_ = 0;
};

std::vector<float> ResultsOf(const std::function<void(Kernel&)>& emit, int warps = 1) {
  std::vector<float> results;
  const KernelImage image = CompileProbe(
      [&](Primitives& target) {
        Kernel kernel(target);
        emit(kernel);
        results.resize(kernel.shown());
      },
      /*argument_bytes=*/0,
      {.block_q = warps * kLanes, .block_k = kLength, .warps = warps, .lanes = kLanes},
      CpuTarget(CpuIsa::Host()));
  alignas(CpuTarget::kScratchAlignment) std::array<char, 4096> scratch{};
  EXPECT_LE(image.shape.scratch_bytes, scratch.size());
  Loader().Load(image).entry(results.data(), 0, scratch.data());
  return results;
}

TEST(TileAliasing, ASweptTileReadsItsVariableWhenItIsConsumed) {
  const auto results = ResultsOf([](Kernel& kernel) {
    const TileVariable variable(kernel.layout());
    variable.Set(1.0F);
    const Tile doubled = variable.Get() * 2.0F;
    variable.Set(kernel.Ramp());
    kernel.Show(doubled);
  });
  EXPECT_THAT(results, ElementsAre(0, 2, 4, 6));
}

TEST(TileAliasing, KeepingATileFixesItsValuesForEveryCopyOfIt) {
  const auto results = ResultsOf([](Kernel& kernel) {
    const TileVariable variable(kernel.layout());
    variable.Set(kernel.Ramp());
    const std::vector<Tile> copies(2, variable.Get() * 2.0F);
    copies[0].Keep();
    variable.Set(9.0F);
    kernel.Show(copies[1]);
  });
  EXPECT_THAT(results, ElementsAre(0, 2, 4, 6));
}

TEST(TileAliasing, KeepingWhatAVariableHoldsMakesNoCopy) {
  const auto results = ResultsOf([](Kernel& kernel) {
    const TileVariable variable(kernel.layout());
    variable.Set(kernel.Ramp());
    const Tile view = variable.Get();
    const int before = kernel.scratch_bytes();
    view.Keep();
    EXPECT_EQ(kernel.scratch_bytes(), before);
    variable.Set(9.0F);
    kernel.Show(view);
  });
  EXPECT_THAT(results, ElementsAre(9, 9, 9, 9));
}

TEST(TileAliasing, ATileInRegistersIsComputedAtOnce) {
  const auto results = ResultsOf([](Kernel& kernel) {
    const TileVariable variable(kernel.layout().Without(Axis::kColumn));
    variable.Set(5.0F);
    const Tile earlier = variable.Get();
    variable.Set(9.0F);
    kernel.Show(kernel.Ramp() + earlier);
  });
  EXPECT_THAT(results, ElementsAre(5, 6, 7, 8));
}

TEST(TileAliasing, AVariableMayBeSetFromItself) {
  const auto results = ResultsOf([](Kernel& kernel) {
    const TileVariable variable(kernel.layout());
    variable.Set(kernel.Ramp());
    variable.Set(variable.Get() * variable.Get() + 1.0F);
    kernel.Show(variable.Get());
  });
  EXPECT_THAT(results, ElementsAre(1, 2, 5, 10));
}

TEST(TileAliasing, FoldingStoresALazyTile) {
  const auto results = ResultsOf([](Kernel& kernel) {
    const TileVariable variable(kernel.layout());
    variable.Set(kernel.Ramp());
    const Tile shifted = variable.Get() + 1.0F;
    const Tile sum = shifted.Reduce(Axis::kColumn, Reduction::kSum);
    variable.Set(0.0F);
    kernel.Show(shifted * sum);
  });
  EXPECT_THAT(results, ElementsAre(10, 20, 30, 40));
}

TEST(TileAliasing, AReplacementIsStoredOverTheTileThatItReads) {
  const auto results = ResultsOf([](Kernel& kernel) {
    const Tile dead = kernel.Ramp();
    dead.Keep();
    const int before = kernel.scratch_bytes();
    const Tile heir = (dead * 3.0F).Replacing(dead);
    kernel.Show(dead);
    heir.Keep();
    EXPECT_EQ(kernel.scratch_bytes(), before);
    kernel.Show(heir);
    kernel.Show(dead);
  });
  EXPECT_THAT(results, ElementsAre(0, 1, 2, 3, 0, 3, 6, 9, 0, 3, 6, 9));
}

TEST(TileAliasing, ATileOfAnotherLayoutOrWithNoMemoryIsNotReplaced) {
  const auto results = ResultsOf([](Kernel& kernel) {
    const TileVariable wider(kernel.tiles().ProductLayout(Axis::kColumn, 2 * kLength));
    wider.Set(7.0F);
    const Tile lazy = kernel.Ramp();
    for (const Tile& other : {wider.Get(), lazy}) {
      (kernel.Ramp() + 1.0F).Replacing(other).Keep();
      kernel.Show(other);
    }
  });
  EXPECT_THAT(results, ElementsAre(7, 7, 7, 7, 0, 1, 2, 3));
}

TEST(TileAliasing, WarpsThatTakeTurnsShareOnlyWhatLastsForATurn) {
  const auto results = ResultsOf(
      [](Kernel& kernel) {
        Primitives& target = Primitives::Current();
        std::vector<Tile> kept;
        target.ForEachWarp(2, [&] {
          for (const Lifetime lifetime : {Lifetime::kWarp, Lifetime::kTurn}) {
            const Expr warp = Cast(target.WarpIndex(), Scalar::kF32);
            kept.emplace_back(kernel.Ramp() + warp * 10.0F).Keep(lifetime);
          }
        });
        for (const Tile& tile : kept) kernel.Show(tile);
      },
      /*warps=*/2);
  EXPECT_THAT(results, ElementsAre(0, 1, 2, 3, 10, 11, 12, 13));
}

TEST(Accumulator, IsScaledAndAddedToInPlace) {
  const auto results = ResultsOf([](Kernel& kernel) {
    const Accumulator sums = kernel.tiles().NewAccumulator(Axis::kColumn, kLength);
    const int before = kernel.scratch_bytes();
    sums.Fill(1.0F);
    sums.Add(kernel.Ramp());
    sums.Scale(10.0F);
    EXPECT_EQ(kernel.scratch_bytes(), before);
    kernel.Show(sums.Read());
  });
  EXPECT_THAT(results, ElementsAre(10, 20, 30, 40));
}

TEST(Tile, ThatDoesNotBroadcastIsRefusedWithBothLayouts) {
  const auto mismatched = [](Kernel& kernel) {
    const TileVariable other(kernel.tiles().ProductLayout(Axis::kStream, kLength));
    kernel.Show(kernel.Ramp() + other.Get());
  };
  EXPECT_THAT(ErrorOf([&] { ResultsOf(mismatched); }), HasSubstr("does not broadcast to"));
}

}  // namespace
}  // namespace jitattn::tile
