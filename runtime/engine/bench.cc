#include "runtime/engine/bench.h"

#include <numeric>

#include "autotune/search/quantile.h"
#include "autotune/search/slice.h"
#include "autotune/search/sweep.h"
#include "runtime/verify/miniature.h"
#include "runtime/verify/rehearsal.h"
#include "support/clock.h"
#include "support/error.h"

namespace jitattn {
namespace {

constexpr int64_t kReferenceEffort = 32 << 20;
constexpr double kSamplingSeconds = 0.5;
constexpr size_t kMostSamples = 51;

void TakeTimes(Rehearsal& rehearsal, Benchmark& result) {
  std::vector<double> launched;
  std::vector<double> replayed;
  const double end = NowSeconds() + kSamplingSeconds;
  do {
    launched.push_back(rehearsal.Time(result.blueprint));
    replayed.push_back(rehearsal.TimeReplayed(result.blueprint));
  } while (launched.size() < kMostSamples && NowSeconds() < end);
  result.times = {Quantile(launched, 0.5),
                  std::reduce(launched.begin(), launched.end()) / launched.size(),
                  Quantile(replayed, 0.5), launched.size()};
}

}  // namespace

Conformance Check(Engine& engine, const Demand& demand, bool reduce, void* stream) {
  const auto& [device, problem, forced] = demand;
  Conformance result{problem, problem, device.id(), engine.Explain(demand).blueprint};
  if (problem.empty()) return result;
  if (reduce) result.ran = Miniature(problem, result.blueprint, device);
  Rehearsal rehearsal(result.ran, device, engine.kernels(), engine.stats(),
                      {.effort = kReferenceEffort, .every_row = reduce, .stream = stream});
  rehearsal.InsistOnFloat64();
  try {
    result.why_wrong = rehearsal.WhyWrong(
        *engine.kernels().Get(device, problem, result.blueprint, KernelStore::Keep::kInMemory));
  } catch (const Error& error) {
    result.why_wrong = error.what();
  }
  return result;
}

Benchmark Bench(Engine& engine, const Demand& demand, const BenchOptions& options) {
  const auto& [device, problem, forced] = demand;
  const Model& model = device.model();
  const bool measures = device.traits().measures;
  Require(!problem.empty(), "the problem is empty, so there is nothing to time");
  Require(measures || !options.sweep, "a sweep needs a real device, and this is {}", device.id());
  const Report report = engine.Explain(demand);
  Benchmark result{{problem, problem, device.id(), report.blueprint}, report.source, report.peaks};
  if (!measures) {
    result.ran = Miniature(problem, report.blueprint, device);
  } else {
    result.peaks = engine.tuner().MeasuredPeaks(device, options.stream);
    if (options.slice) result.ran = Slice(problem, model, Ranked(problem, model, device.target()));
  }
  Rehearsal rehearsal(result.ran, device, engine.kernels(), engine.stats(),
                      {.effort = kReferenceEffort, .stream = options.stream});
  rehearsal.InsistOnFloat64();
  result.why_wrong = rehearsal.WhyWrong(result.blueprint);
  result.accuracy = rehearsal.accuracy();
  if (measures) TakeTimes(rehearsal, result);
  if (options.sweep) {
    result.sweep =
        Assess(result.ran, model, TileSweep(result.ran, result.blueprint, model, device.target()),
               result.peaks);
    SearchLimits limits{.exhaustive = true};
    rehearsal.CompileAhead(limits);
    Search(result.sweep, rehearsal, limits);
  }
  return result;
}

}  // namespace jitattn
