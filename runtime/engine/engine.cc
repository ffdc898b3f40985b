#include "runtime/engine/engine.h"

#include "compiler/legality.h"
#include "ir/problem/key.h"
#include "ir/problem/problem_text.h"
#include "support/clock.h"

namespace jitattn {
namespace {

constexpr double kFirstUseBudgetSeconds = 30;
// A GPU's kernel seldom takes more than this times its roofline.
constexpr double kFarFromRoofline = 3;

void LaunchOnHostArrays(Device& simulated, const Kernel& kernel, const Call& call, void* stream) {
  std::vector<HostBytes> arrays;
  for (const Call::Tensor& tensor : call.tensors()) {
    if (tensor.bytes.empty()) continue;
    arrays.push_back(
        {tensor.bytes.begin(), static_cast<size_t>(tensor.bytes.span()), tensor.written});
  }
  const std::shared_ptr<void> reach = simulated.Reach(arrays);
  // The caller's workspace is on the host too.
  kernel.Launch(call.problem(), call.args(), {stream});
  // Nobody waits for host arrays, so only this can report a fault.
  simulated.Synchronize(stream);
}

bool WritesOnlyAMap(const Call& call) {
  const auto* args = std::get_if<AttentionKernelArgs>(&call.args());
  return args != nullptr && args->phase == Phase::kMap;
}

}  // namespace

Engine::Engine(const jitattn_context_options& options, const EngineLimits& limits)
    : settings_(options),
      limits_(limits),
      cache_(settings_.cache_path, settings_.log, settings_.cache),
      devices_(settings_),
      kernels_(cache_, stats_, settings_.log,
               options.parallel_for != nullptr ? 1 : devices_.cpu_threads()),
      forecaster_(cache_, kernels_, settings_.log, settings_.compile == CompileMode::kNever),
      tuner_(cache_, kernels_, forecaster_, stats_, settings_.log),
      chooser_(settings_, kernels_, forecaster_, tuner_, stats_),
      recorder_(settings_),
      scalar_warner_(settings_.log),
      keys_(fixed() ? FixedKeyOf : KeyOf, limits.keys),
      background_(settings_.may_start_threads) {}

Device& Engine::Place(Call& call) {
  Device& device = devices_.For(call.memory());
  call.NoteAlignment(device.target());
  return device;
}

void Engine::ReadLengths(Device& device, Call& call, void* stream) {
  const Attention* attention = call.problem().attention();
  if (call.memory().device_type == kDLCPU || attention == nullptr ||
      !attention->signature.may_be_uneven() || device.IsCapturing(stream)) {
    return;
  }
  call.NoteLengths(device.OpenWorkbench(stream).get());
}

Interruptible Engine::AskingTheCaller() const {
  return Interruptible([&given = settings_.callbacks] {
    return given.interrupted != nullptr && given.interrupted(given.user) != 0;
  });
}

void Engine::RunOn(Device& device, Call& call, const std::optional<Blueprint>& forced,
                   Queue queue) {
  call.CheckData();
  if (call.problem().empty()) return;
  call.NoteLengths(nullptr);
  Record(call.problem());
  const Demand demand{device, call.problem(), forced};
  const bool captured = device.IsCapturing(queue.stream);
  if (!forced && call.problem().attention() != nullptr && RunInParts(device, call, queue, captured))
    return;
  Serving serving = keys_.FindOrAdd(demand);
  if (!serving.loaded && TuneModeFor(demand) == TuneMode::kFirst)
    ReadLengths(device, call, queue.stream);
  serving = Serve(std::move(serving), demand, queue.stream,
                  captured ? Patience::kIsCaptured : Patience::kTakesAStandIn);
  if (!WritesOnlyAMap(call)) scalar_warner_.Note(demand, serving.loaded->blueprint);
  RunServed(std::move(serving), call, queue, captured);
}

void Engine::RunServed(Serving serving, const Call& call, Queue queue, bool captured) {
  const KeyState& key = *serving.key;
  if (captured) serving.loaded->pinned = true;
  if (captured || key.seconds < key.next_step_at || WritesOnlyAMap(call))
    return Launch(serving, call, queue);

  bool ran = false;
  const auto run = [&] {
    Launch(serving, call, queue);
    ran = true;
  };
  Advance(serving, {call, queue,
                    std::max<double>(key.slowest, kFarFromRoofline * key.guessed_seconds), run});
  if (!ran) run();
}

void Engine::Launch(const Serving& serving, const Call& call, const Queue& queue) {
  KeyState& key = *serving.key;
  const Kernel& kernel = *serving.loaded->kernel;
  if (!key.device.traits().asynchronous) {
    const double start = NowSeconds();
    kernel.Launch(call.problem(), call.args(), queue);
    return key.Count(NowSeconds() - start);
  }
  if (call.memory().device_type == kDLCPU) {
    LaunchOnHostArrays(key.device, kernel, call, queue.stream);
  } else {
    kernel.Launch(call.problem(), call.args(), queue);
  }
  key.Count(key.guessed_seconds);
}

Serving Engine::Choose(const Demand& demand, void* stream) {
  Serving serving =
      Serve(keys_.FindOrAdd(demand), demand, stream,
            demand.device.IsCapturing(stream) ? Patience::kIsCaptured : Patience::kWaits);
  scalar_warner_.Note(demand, serving.loaded->blueprint);
  return serving;
}

// A search begins with a compile in hand, and goes on whenever its share has paid for it so far.
double Engine::WhenPaidFor(double spent_seconds, const Device& device) const {
  return (spent_seconds + device.model().compile_seconds()) / limits_.tuning_share;
}

TuneMode Engine::TuneModeFor(const Demand& demand) const {
  const bool has_rivals = !demand.forced && demand.problem.multiplies_matrices();
  if (!has_rivals || !demand.device.traits().measures) return TuneMode::kOff;
  // A search on first use compiles its probes, at least.
  const bool must_not =
      settings_.tune == TuneMode::kFirst && settings_.compile == CompileMode::kNever;
  return must_not ? TuneMode::kAuto : settings_.tune;
}

Serving Engine::Serve(Serving found, const Demand& demand, void* stream, Patience patience) {
  const auto& [device, problem, forced] = demand;
  const auto will_do = [&](const Running& running) {
    // A plan or a graph would keep a stand-in for ever.
    return running.loaded &&
           (running.source != Source::kStandIn || patience == Patience::kTakesAStandIn);
  };
  if (!will_do(found)) {
    if (forced) RequireLegal(problem, *forced, device.target());
    const ForkDelay delay;
    Running& running = found;
    KeyState& key = *found.key;
    // Checking and tuning wait for a call that is neither captured nor nested in a search.
    if (patience == Patience::kIsCaptured || Tuner::SearchingOnThisThread()) {
      const Choice choice = chooser_.Choose(demand);
      running = {chooser_.FirstThatWorks(demand, {choice}, {.check = false}), choice.source};
    } else {
      const MutexLock lock(key.claim);
      if (!will_do(keys_.RunningOf(key))) Resolve(key, demand, stream, patience);
      running = keys_.RunningOf(key);
      UnloadSpareKernels(device, stream);
    }
  }
  const auto why_not = WhyNotTheseSizes(problem, found.loaded->blueprint);
  if (!why_not) return found;
  if (forced) RequireLegal(why_not, *forced, device.target());
  // The key's blueprint suits other sizes in its bucket, but not these.
  return Choose({device, problem, Ranked(problem, device.model(), device.target()).front()},
                stream);
}

void Engine::Resolve(KeyState& key, const Demand& demand, void* stream, Patience patience) {
  const TuneMode mode = TuneModeFor(demand);
  const bool may_stand_in = patience == Patience::kTakesAStandIn && !demand.forced && !fixed() &&
                            mode != TuneMode::kFirst && settings_.may_start_threads &&
                            settings_.compile != CompileMode::kWait;
  SharedKernel stand_in = may_stand_in ? BestStandIn(demand) : nullptr;
  std::optional<Choice> choice =
      stand_in ? StandInOrChoose(key, demand, std::move(stand_in)) : chooser_.Choose(demand);
  if (!choice) return;
  if (mode == TuneMode::kFirst && choice->source == Source::kPredicted)
    choice = TuneOnFirstUse(demand, stream).value_or(*choice);
  Adopt(key, demand, {*choice}, {stream});
}

SharedKernel Engine::BestStandIn(const Demand& demand) {
  const std::vector<SharedKernel> fitting = keys_.KernelsThatFit(demand);
  if (fitting.empty()) return nullptr;
  return std::ranges::min(fitting, {}, [&](const SharedKernel& each) {
    return demand.device.model().Estimate(demand.problem, each->blueprint);
  });
}

std::optional<Choice> Engine::StandInOrChoose(KeyState& key, const Demand& demand,
                                              SharedKernel stand_in) {
  const auto& [device, problem, forced] = demand;
  const bool never = settings_.compile == CompileMode::kNever;
  // With `never`, this call must find out whether the code exists.
  std::optional<Cache::Hurry> hurry;
  if (!never) hurry.emplace();
  const Choice choice = chooser_.Choose(demand);
  const Whereabouts code = kernels_.Locate(device, problem, choice.blueprint, /*fetch=*/true);
  const bool unsure = hurry && hurry->gave_up;
  hurry.reset();
  const bool missing = code.place == CodePlace::kMissing;
  if (missing && never) chooser_.RefuseToCompile(demand, code.why_missing);
  const bool checks = device.traits().asynchronous;
  if (!unsure && !missing && (code.passed || !checks)) return choice;
  // Waiting may be the quicker way.
  const Model& model = device.model();
  if (model.Estimate(problem, stand_in->blueprint) - model.Estimate(problem, choice.blueprint) >
      model.compile_seconds()) {
    return chooser_.Choose(demand);
  }

  settings_.log.Info(Format("{} stands in for {}, since {}", stand_in->id.blueprint,
                            ToText(problem),
                            unsure    ? "the cache is busy"
                            : missing ? code.why_missing
                                      : "its own kernel is not yet checked"));
  auto prepared = std::make_shared<std::optional<Prepared>>();
  const auto prepare = [this, &device, problem = problem, checks, prepared] {
    const Demand own{device, problem};
    *prepared = chooser_.Prepare(own, chooser_.Choose(own), checks);
  };
  key.replacement = {background_.Post(/*owed=*/true, prepare), prepared};
  keys_.Install(key, {std::move(stand_in), Source::kStandIn});
  key.next_step_at = 0;
  return std::nullopt;
}

// A call that could run never fails because its tuning did.
std::optional<Choice> Engine::TuneOnFirstUse(const Demand& demand, void* stream) {
  try {
    const Interruptible interruptible = AskingTheCaller();
    const Report report =
        tuner_.Tune(demand.device, demand.problem,
                    {.budget_seconds = kFirstUseBudgetSeconds, .in_call = true, .stream = stream});
    return Choice{report.blueprint, report.source};
  } catch (const DeviceLost&) {
    throw;
  } catch (const Interrupted&) {
    throw;
  } catch (const std::exception& error) {
    settings_.log.Warn(Format("cannot tune {}: {}", ToText(demand.problem), error.what()));
    return std::nullopt;
  }
}

void Engine::Adopt(KeyState& key, const Demand& demand, const Prepared& prepared,
                   const Chooser::Loading& loading) {
  const Source source = prepared.choice.source;
  Settle(key, {chooser_.FirstThatWorks(demand, prepared, loading), source});
  if (source == Source::kCache) ++stats_.tuning_hits;
  if (source == Source::kPredicted && TuneModeFor(demand) == TuneMode::kAuto)
    key.next_step_at = WhenPaidFor(0, key.device);
}

void Engine::Settle(KeyState& key, Running running) {
  keys_.Install(key, std::move(running));
  key.next_step_at = INFINITY;
  key.searching = false;
  key.replacement.reset();
  key.search.reset();
}

void Engine::Advance(Serving& serving, const LiveCall& live) {
  KeyState& key = *serving.key;
  const ForkDelay delay;
  // A trial would disturb the timings of an explicit search.
  if (tuner_.searching() || !key.claim.TryLock()) return;
  const MutexLock lock(key.claim, std::adopt_lock);
  Running& running = serving;
  if (key.seconds < key.next_step_at || keys_.RunningOf(key).loaded != running.loaded) return;
  try {
    key.replacement ? Replace(key, live) : Search(key, live);
  } catch (const DeviceLost&) {
    throw;
  } catch (const std::exception& error) {
    // The call can still run, with the kernel that it has.
    settings_.log.Warn(Format("cannot improve on {} for {}: {}", running.loaded->id.blueprint,
                              ToText(key.problem), error.what()));
    Settle(key, running);
  }
  if (key.replacement || key.search) return;
  if (Running now = keys_.RunningOf(key);
      !WhyNotTheseSizes(live.call.problem(), now.loaded->blueprint))
    running = std::move(now);
  UnloadSpareKernels(key.device, live.queue.stream);
}

void Engine::Replace(KeyState& key, const LiveCall& live) {
  if (!background_.HasFinished(*key.replacement->errand)) return;
  const Demand demand{key.device, key.problem};
  const std::shared_ptr<std::optional<Prepared>> prepared = key.replacement->prepared;
  Check(prepared->has_value(), "{}", key.replacement->errand->error);
  Adopt(key, demand, **prepared, {live.queue.stream});
}

void Engine::Search(KeyState& key, const LiveCall& live) {
  if (!key.search) {
    key.search = std::make_unique<LiveSearch>(
        LiveSearch::Services{background_, chooser_, kernels_, tuner_, stats_, settings_.log},
        key.device, live.call.problem(), keys_.RunningOf(key).loaded, limits_.trial_seconds);
    key.searching = true;
  }
  key.search->Step(live);
  key.next_step_at = WhenPaidFor(key.search->spent_seconds(), key.device);
  if (const auto outcome = key.search->outcome()) Settle(key, {outcome->winner, outcome->source});
}

void Engine::UnloadSpareKernels(Device& device, void* stream) {
  if (device.IsCapturing(stream)) return;
  // Once over the limit it makes room, so that the next kernel need not drain a GPU again.
  size_t most = limits_.loaded_kernels;
  while (kernels_.Unload(device, most) && keys_.ForgetIdle()) most = limits_.loaded_kernels * 3 / 4;
}

Report Engine::Explain(const Demand& demand) {
  const auto& [device, problem, forced] = demand;
  const ForkDelay delay;
  Report report = tuner_.Explain(device, problem);
  if (forced) {
    RequireLegal(problem, *forced, device.target());
    report.blueprint = *forced;
    report.source = Source::kForced;
  } else if (fixed()) {
    report.blueprint = chooser_.Ranking(demand).front();
    report.source = Source::kPredicted;
  }
  if (const Serving running = keys_.Find(demand); running.source == Source::kStandIn) {
    report.stand_in = running.loaded->blueprint;
    if (report.source == Source::kPredicted)
      report.blueprint = chooser_.Choose({device, running.key->problem}).blueprint;
  } else if (running.loaded && report.source == Source::kPredicted) {
    // Predicted for the key's first sizes, in place of a kernel that failed, or not yet stored.
    report.blueprint = running.loaded->blueprint;
    report.source = running.source;
  }
  report.routine_reason = WhyRoutine(problem, report.blueprint, device.model(), device.target());
  return report;
}

Report Engine::WithWhereabouts(Report report, const Demand& demand) {
  report.code = kernels_.Locate(demand.device, demand.problem, report.blueprint, /*fetch=*/false);
  return report;
}

Report Engine::Tune(Device& device, const Problem& problem, const TuneOptions& options) {
  const Demand demand{device, problem};
  const ForkDelay delay;
  const double deadline = NowSeconds() + options.budget_seconds;
  const auto adopt = [&](const Choice& choice) {
    const std::shared_ptr<KeyState> key = keys_.FindOrAdd(demand).key;
    const MutexLock lock(key->claim);
    Adopt(*key, demand, {choice}, {.stream = options.stream, .may_compile = true});
  };
  if (fixed()) {
    // That is what its calls will run, whichever wins.
    for (const Target* target : device.targets_to_warm()) {
      kernels_.Build(*target, problem, {chooser_.Ranking(demand).front()},
                     KernelStore::Keep::kInCache);
    }
  }
  if (!device.traits().measures) {
    const bool whole = forecaster_.Warm(device, problem, deadline);
    if (whole && device.traits().present) adopt(chooser_.Choose(demand));
    Report report = Explain(demand);
    report.cut_short = !whole;
    return report;
  }
  Report report;
  try {
    report = tuner_.Tune(device, problem, options);
  } catch (const Error& error) {
    if (error.fault() != Fault::kOutOfMemory) throw;
    // A machine with more memory may run it, and need not compile then.
    const bool warmed = forecaster_.Warm(device, problem, deadline);
    Fail(Fault::kOutOfMemory, "it does not fit in memory ({}){}", error.what(),
         warmed ? "; its prediction is stored" : "");
  }
  if (report.source != Source::kPredicted && !fixed()) adopt({report.blueprint, report.source});
  report.routine_reason = WhyRoutine(problem, report.blueprint, device.model(), device.target());
  return report;
}

Activity Engine::Survey() {
  Activity activity{.loaded_kernels = kernels_.loaded_count(),
                    .background_jobs = background_.pending()};
  for (const Serving& each : keys_.All()) {
    const KeyState& key = *each.key;
    const bool timed = !key.device.traits().asynchronous;
    activity.keys.push_back({key.problem, key.device.id(), each.loaded->blueprint, each.source,
                             key.calls, timed ? std::optional(key.seconds.load()) : std::nullopt,
                             key.searching});
  }
  std::ranges::sort(activity.keys, std::greater(),
                    [](const Activity::Key& key) { return std::pair(key.seconds, key.calls); });
  return activity;
}

}  // namespace jitattn
