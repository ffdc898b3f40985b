#include "runtime/verify/rehearsal.h"

#include "ir/modifiers/modifiers.h"
#include "runtime/verify/attention_sample.h"
#include "support/clock.h"
#include "support/device_lost.h"
#include "support/fork.h"
#include "support/interruption.h"

namespace jitattn {
namespace {

using Keep = KernelStore::Keep;

Attention ForwardPassOf(Attention problem) {
  problem.signature.backward = false;
  for (const Operand operand : kOperands) {
    if (IsGradient(operand)) problem.signature.operands[operand] = {};
  }
  return problem;
}

bool HasModifiers(const Problem& problem) {
  return problem.attention() != nullptr && problem.attention()->modifiers != nullptr;
}

// Modified scores may have any size. Against a made-up LSE their weights would overflow f16, or
// vanish and leave nothing to check.
bool NeedsTrueLses(const Problem& problem) {
  return HasModifiers(problem) && problem.attention()->signature.backward &&
         !problem.attention()->modifiers->score.Is(attn::Input::kScore);
}

// For a sample that no kernel will read. The host knows its elements without storing them.
class NoWorkbench final : public Workbench {
 public:
  Queue queue() override { return {}; }
  DeviceMemory Allocate(size_t bytes) override { return {std::malloc(bytes), std::free}; }
  void Upload(void* /*to*/, const void* /*from*/, size_t /*bytes*/) override {}
  void Download(void* /*to*/, const void* /*from*/, size_t /*bytes*/) override {}
  double Time(const std::function<void(const Queue&)>& /*launch*/) override { return 0; }
};

AttentionSample& AsAttention(Sample& sample) { return static_cast<AttentionSample&>(sample); }

// Its choice depends on no size, so that a cache can be warmed with it.
std::pair<Problem, Blueprint> HelperFor(Attention problem, bool of_unit, const Device& device,
                                        KernelStore& kernels) {
  problem.batch_invariant = false;
  Attention usual = problem;
  usual.batch = usual.heads = usual.kv_heads = 4;
  usual.queries = usual.keys = 512;
  usual.spread = {};
  std::vector<Blueprint> ranked = kernels.Viable(device, usual);
  if (of_unit)
    std::erase_if(ranked, [](const auto& each) { return each.routine != RoutineId::kUnit; });
  Check(!ranked.empty(), "the unit routine does not take this problem");
  return {problem, ranked.front()};
}

}  // namespace

std::vector<std::pair<Problem, Blueprint>> KernelsForCheck(const Problem& problem,
                                                           const Device& device,
                                                           KernelStore& kernels) {
  if (!HasModifiers(problem)) return {};
  std::vector needed = {HelperFor(*problem.attention(), /*of_unit=*/true, device, kernels)};
  if (NeedsTrueLses(problem) && problem.has_device_code())
    needed.push_back(
        HelperFor(ForwardPassOf(*problem.attention()), /*of_unit=*/false, device, kernels));
  return needed;
}

Answers::Answers(const Problem& of) : problem(of) {
  NoWorkbench nowhere;
  const std::unique_ptr<Sample> sample = Sample::Of(of, nowhere);
  if (NeedsTrueLses(of)) AsAttention(*sample).UseLses(lses = AsAttention(*sample).TrueLses());
  sample->Expect(kEveryRow, rows);
}

Rehearsal::Rehearsal(const Problem& problem, Device& device, KernelStore& kernels, Stats& stats,
                     const RehearsalOptions& options)
    : device_(device),
      kernels_(kernels),
      stats_(stats),
      bench_(device.OpenWorkbench(options.stream)),
      sample_(Sample::Of(problem, *bench_)),
      settled_(!HasModifiers(problem)) {
  // A simulator takes longer than float64 at any size.
  const bool affordable = options.every_row || !device.traits().measures ||
                          sample_->WorkOfEveryRow() <= 16.0 * options.effort;
  if (affordable && !problem.has_device_code()) {
    Answers answers = options.answers != nullptr ? *options.answers : Answers(problem);
    if (NeedsTrueLses(problem)) AsAttention(*sample_).UseLses(std::move(answers.lses));
    reference_.emplace(*sample_, std::move(answers.rows));
    return;
  }
  if (NeedsTrueLses(problem)) LearnLses();
  reference_.emplace(*sample_, std::clamp<int64_t>(options.effort / sample_->WorkOfARow(), 4,
                                                   options.effort >> 16));
  if (problem.has_device_code()) ConsultUnitRoutine();
}

void Rehearsal::Watch(const LoadedKernel& loaded, const std::function<void()>& launches) const {
  bench_->Wait();
  try {
    const ForkWindow window;
    launches();
    bench_->Wait();
  } catch (const DeviceLost& error) {
    throw kernels_.Blame(loaded, sample_->problem(), error);
  }
  // An interrupted launch has stopped half way.
  Checkpoint();
}

Outputs Rehearsal::Run(const LoadedKernel& loaded, bool crowded) const {
  for (const SampleTensor* output : sample_->outputs()) output->Poison();
  Queue queue = bench_->queue();
  queue.crowded = crowded;
  Watch(loaded, [&] { loaded.kernel->Launch(sample_->problem(), sample_->args(), queue); });
  return Outputs(*sample_);
}

void Rehearsal::LearnLses() {
  const auto [forward, blueprint] = HelperFor(ForwardPassOf(*sample_->problem().attention()),
                                              /*of_unit=*/false, device_, kernels_);
  const SharedKernel loaded = kernels_.Get(device_, forward, blueprint, Keep::kInCache);
  AsAttention(*sample_).LearnLses(*bench_, [&](const KernelArgs& args) {
    Watch(*loaded, [&] { loaded->kernel->Launch(forward, args, bench_->queue()); });
  });
}

void Rehearsal::ConsultUnitRoutine() {
  const auto [problem, unit] =
      HelperFor(*sample_->problem().attention(), /*of_unit=*/true, device_, kernels_);
  reference_->Adopt(Run(*kernels_.Get(device_, problem, unit, Keep::kInCache)));
  settled_ = true;
}

// The best of another shape, which the search may well want too. It need not be right, since
// float64 settles each disagreement; it only must not be wrong in the same way.
std::optional<Outputs> Rehearsal::RunAnotherThan(const Blueprint& blueprint) const {
  for (const Blueprint& other : kernels_.Viable(device_, sample_->problem())) {
    if (other.routine == blueprint.routine && other.block_q == blueprint.block_q &&
        other.block_k == blueprint.block_k) {
      continue;
    }
    try {
      return Run(*kernels_.Get(device_, sample_->problem(), other, Keep::kInMemory));
    } catch (const DeviceLost&) {
      throw;
    } catch (const Error& error) {
      // That says nothing against the kernel that is being checked.
      if (error.fault() == Fault::kOutOfMemory) break;
    }
  }
  return std::nullopt;
}

std::optional<std::string> Rehearsal::WhyUnsteady(const LoadedKernel& loaded,
                                                  const Outputs& first) const {
  // A simulator's launches are all alike, and it finds races by itself.
  const Device::Traits traits = device_.traits();
  const int repeats = !traits.measures ? 0 : traits.asynchronous ? 3 : 1;
  for (int i = 0; i < repeats; ++i) {
    if (const auto output = Run(loaded).FindDifference(first))
      return Format("the bits of {} change from one launch to the next", *output);
  }
  return std::nullopt;
}

std::optional<std::string> Rehearsal::WhyWrong(const Blueprint& blueprint) {
  const SharedKernel loaded = kernels_.Get(device_, sample_->problem(), blueprint, Keep::kInMemory);
  tried_[blueprint] = loaded;
  ++stats_.trials;
  return WhyWrong(*loaded);
}

std::optional<std::string> Rehearsal::WhyWrong(const LoadedKernel& loaded) {
  Outputs got = Run(loaded, /*crowded=*/true);
  if (!reference_->is_whole()) {
    // A CPU's kernels have no pipeline to race, so its first is not worth a second compile.
    if (!witness_ && device_.traits().asynchronous) witness_ = RunAnotherThan(loaded.blueprint);
    if (witness_) reference_->AddDisputedRows(got, *witness_);
  }
  std::optional<std::string> why = reference_->WhyWrong(got);
  if (why && !settled_) {
    ConsultUnitRoutine();
    why = reference_->WhyWrong(got);
  }
  accuracy_ = reference_->Measure(got);
  if (!why) why = WhyUnsteady(loaded, got);
  if (!why && !reference_->is_whole()) witness_ = std::move(got);
  return why;
}

std::function<void(const Queue&)> Rehearsal::LaunchOf(const Blueprint& blueprint,
                                                      void* workspace) const {
  return [this, kernel = tried_.at(blueprint)->kernel.get(), args = sample_->timed_args(),
          workspace](Queue queue) {
    queue.workspace = workspace;
    kernel->Launch(sample_->problem(), args, queue);
  };
}

double Rehearsal::Time(const Blueprint& blueprint) {
  double seconds = 0;
  Watch(*tried_.at(blueprint), [&] { seconds = bench_->Time(LaunchOf(blueprint, nullptr)); });
  return seconds;
}

double Rehearsal::TimeReplayed(const Blueprint& blueprint) {
  const LoadedKernel& loaded = *tried_.at(blueprint);
  const size_t bytes = loaded.kernel->WorkspaceBytes(sample_->problem(), sample_->timed_args());
  const DeviceMemory workspace = bytes > 0 ? bench_->Allocate(bytes) : nullptr;
  double seconds = 0;
  Watch(loaded, [&] { seconds = bench_->TimeReplayed(LaunchOf(blueprint, workspace.get())); });
  return seconds;
}

void Rehearsal::CompileAhead(SearchLimits& limits) {
  limits.compile_width = kernels_.compile_threads();
  limits.compile_ahead = [this](const std::vector<Blueprint>& blueprints) {
    kernels_.Build(device_.target(), sample_->problem(), blueprints, Keep::kInMemory);
  };
}

double Rehearsal::Now() { return NowSeconds(); }

}  // namespace jitattn
