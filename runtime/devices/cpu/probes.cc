#include "runtime/devices/cpu/probes.h"

#include <cmath>
#include <cstring>

#include "compiler/compile.h"
#include "compiler/targets/cpu/pair_tiles.h"
#include "compiler/tile/control_flow.h"
#include "compiler/tile/primitives.h"
#include "runtime/devices/cpu/cpu_device.h"
#include "support/clock.h"
#include "support/interruption.h"

namespace jitattn {
namespace {

using tile::Expr;

// Independent chains: enough to fill two pipes, few enough for 16 registers.
constexpr int kChains = 12;

struct ProbeArgs {
  int32_t passes;
  int32_t steps;  // In one pass, each over kChains vectors of the worker's scratch.
};

// Advances one chain. `slot` is the address of its vector in this step.
using ChainStep = std::function<Expr(const Expr& value, const Expr& slot)>;

class Prober {
 public:
  explicit Prober(CpuDevice& device) : device_(device), lanes_(device.facts().lanes) {}

  Loader::Code Build(const ChainStep& advance) {
    const auto emit = [&](tile::Primitives& target) {
      const Expr passes = Load(tile::kI32, target.Arguments());
      const Expr steps = Load(tile::kI32, Advance(target.Arguments(), tile::kI32.bytes()));
      const tile::Storage scratch = target.Allocate(kChains, tile::Lifetime::kTurn);
      std::vector<tile::Variable> chains;
      chains.reserve(kChains);
      for (int i = 0; i < kChains; ++i) chains.emplace_back(scratch.Read(i));
      tile::For({0, passes}, 1, [&](const Expr&) {
        tile::For({0, steps}, 1, [&](const Expr& step) {
          const tile::Storage row = scratch.From(Cast(step, tile::Scalar::kI64) * kChains);
          for (int i = 0; i < kChains; ++i) chains[i].Set(advance(chains[i].Get(), row.Address(i)));
        });
      });
      for (int i = 0; i < kChains; ++i) scratch.Write(i, chains[i].Get());
    };
    const Blueprint blueprint{.block_q = lanes_, .block_k = 1, .lanes = lanes_};
    return device_.loader().Load(
        CompileProbe(emit, sizeof(ProbeArgs), blueprint, device_.target()));
  }

  // Floats a second, with each worker passing over `bytes` of its own.
  double Rate(const Loader::Code& code, int workers, double bytes, double seconds) {
    constexpr int kStepsInARun = 1 << 14;
    const size_t step_bytes = sizeof(float) * kChains * lanes_;
    const int steps = std::max(bytes / step_bytes, 1.0);
    const ProbeArgs args{std::max(kStepsInARun / steps, 1), steps};
    const size_t stride = steps * step_bytes + 4096;
    const DeviceMemory memory = device_.Allocate(workers * stride);
    std::memset(memory.get(), 0, workers * stride);
    const double best = BestSeconds(seconds, [&] {
      device_.RunBlocks(code.entry, &args, {workers, workers}, static_cast<char*>(memory.get()),
                        stride, {.timed = true});
    });
    return 1.0 * workers * args.passes * steps * kChains * lanes_ / best;
  }

  double LaunchSeconds(const Loader::Code& code) {
    constexpr int kLaunches = 1000;
    const ProbeArgs nothing{};
    const DeviceMemory memory = device_.Allocate(sizeof(float) * kChains * lanes_);
    return BestSeconds(1e-3,
                       [&] {
                         for (int i = 0; i < kLaunches; ++i) {
                           device_.RunBlocks(code.entry, &nothing, {1, 1},
                                             static_cast<char*>(memory.get()), 0, {.timed = true});
                         }
                       }) /
           kLaunches;
  }

 private:
  static double BestSeconds(double seconds, const std::function<void()>& run) {
    constexpr int kLeastRuns = 3;
    Checkpoint();
    double best = INFINITY;
    const double stop = NowSeconds() + seconds;
    for (int runs = 0; runs < kLeastRuns || NowSeconds() < stop; ++runs) {
      const double start = NowSeconds();
      run();
      best = std::min(best, NowSeconds() - start);
    }
    return best;
  }

  CpuDevice& device_;
  int lanes_;
};

}  // namespace

Peaks ProbePeaks(CpuDevice& device) {
  constexpr double kSmall = 8 << 10;
  constexpr double kMostBytes = 512 << 20;
  const CpuFacts& facts = device.facts();
  const tile::Type vector{tile::Scalar::kF32, facts.lanes};
  Prober prober(device);
  const auto fma = prober.Build([](const Expr& x, const Expr&) { return Fma(x, 0.5F, 1.0F); });
  const auto read =
      prober.Build([&](const Expr& x, const Expr& at) { return x + Load(vector, at); });
  const auto exp = prober.Build([&](const Expr& x, const Expr& at) {
    Store(tile::Primitives::Current().Exp(Load(vector, at) - 1.0F, /*coarse=*/false), at);
    return x;
  });

  const auto pairs = [&](const Expr& x, const Expr&) {
    const Expr ones = tile::Splat(1.0F, facts.lanes);
    return DotPairs(ones, ones, x, /*native=*/true);
  };
  const auto dot = facts.pair_gain == 0 ? Loader::Code() : prober.Build(pairs);

  Peaks peaks = device.model().NominalPeaks();
  peaks.flops = peaks.pair_flops = peaks.core_flops = peaks.core_exps = 0;
  peaks.launch_seconds = prober.LaunchSeconds(read);
  double above = 0;
  for (MemoryLevel& level : peaks.memory) {
    // Well within this level, and well past those above it.
    const double bytes =
        level.capacity == 0
            ? std::min(3 * above, kMostBytes)
            : std::min(level.capacity / 2, std::max(4 * above, kSmall * facts.threads));
    level.bytes_per_second =
        sizeof(float) * prober.Rate(read, facts.threads, bytes / facts.threads, 0.02);
    above += level.capacity;
    // At several moments, since on a shared machine the cores are seldom all at their best.
    peaks.flops = std::max(peaks.flops, 2 * prober.Rate(fma, facts.threads, kSmall, 0.02));
    if (dot.entry != nullptr)
      peaks.pair_flops =
          std::max(peaks.pair_flops, 4 * prober.Rate(dot, facts.threads, kSmall, 0.01));
    peaks.core_flops = std::max(
        {peaks.core_flops, 2 * prober.Rate(fma, 1, kSmall, 0.008), peaks.flops / facts.cores});
    peaks.core_exps = std::max(peaks.core_exps, prober.Rate(exp, 1, kSmall, 0.008));
  }
  return peaks;
}

}  // namespace jitattn
