// How the engine runs a call in parts. runtime/call/parts.h says what those are.
#include "runtime/call/attention_call.h"
#include "runtime/engine/engine.h"
#include "support/fork.h"

namespace jitattn {
namespace {

// A caller lends only once, so all the parts borrow from one loan. A trial may need more than that.
class Loan {
 public:
  Loan(Device& owner, const Queue& queue, size_t carried_bytes, size_t working_bytes)
      : owner_(owner),
        stream_(queue.stream),
        carried_bytes_(carried_bytes),
        working_bytes_(working_bytes) {
    const size_t bytes = carried_bytes + working_bytes;
    if (bytes == 0) return;
    start_ = queue.Workspace(bytes);
    if (start_ == nullptr) start_ = Borrow(bytes);
  }

  void* carried() const { return start_; }
  Queue queue() { return {.stream = stream_, .lend = Lend, .lender = this}; }

 private:
  static void* Lend(void* self, size_t bytes) {
    Loan& loan = *static_cast<Loan*>(self);
    return bytes <= loan.working_bytes_ ? static_cast<char*>(loan.start_) + loan.carried_bytes_
                                        : loan.Borrow(bytes);
  }
  void* Borrow(size_t bytes) { return own_.emplace_back(owner_.Workspace(bytes, stream_)).get(); }

  Device& owner_;
  void* stream_;
  size_t carried_bytes_;
  size_t working_bytes_;
  void* start_ = nullptr;
  absl::InlinedVector<DeviceMemory, 1> own_;
};

}  // namespace

Parts Engine::PartsOf(const Call& call, bool readable) const {
  const auto& whole = static_cast<const AttentionCall&>(call);
  // Whether the parts' kernels are at hand must not decide the bits.
  if (fixed() || whole.attention_args().phase != Phase::kMain) return {};
  return {whole.attention(), whole.attention_args(), whole.hints(),
          readable && call.memory().device_type == kDLCPU};
}

// A call that can run whole neither waits for a part's kernel nor fails for the lack of it.
bool Engine::IsWithinReach(const Demand& part, bool may_wait) {
  const Serving found = keys_.FindOrAdd(part);
  if (found.loaded || (may_wait && settings_.compile != CompileMode::kNever)) return true;
  const ForkDelay delay;
  if (may_wait) {
    const Blueprint blueprint = chooser_.Choose(part).blueprint;
    return kernels_.Locate(part.device, part.problem, blueprint, /*fetch=*/true).place !=
           CodePlace::kMissing;
  }
  KeyState& key = *found.key;
  if (!key.claim.TryLock()) return false;
  const MutexLock lock(key.claim, std::adopt_lock);
  if (!key.groundwork) {
    key.groundwork =
        background_.Post(/*owed=*/false, [this, &device = part.device, problem = part.problem] {
          const Demand own{device, problem};
          chooser_.Prepare(own, chooser_.Choose(own), /*for_check=*/false);
        });
  }
  return background_.HasFinished(*key.groundwork) && key.groundwork->error.empty();
}

std::vector<Serving> Engine::ChooseParts(Device& device, const Parts& parts, void* stream) {
  std::vector<Serving> servings;
  for (const Part& part : parts) {
    const Problem problem = part.problem;
    Record(problem);
    if (!IsWithinReach({device, problem}, /*may_wait=*/true)) return {};
    servings.push_back(Choose({device, problem}, stream));
  }
  return servings;
}

bool Engine::RunInParts(Device& device, const Call& call, const Queue& queue, bool captured) {
  Parts parts = PartsOf(call, /*readable=*/true);
  if (parts.empty()) return false;
  // With no kernel for the whole, the call must wait in any case.
  const auto may_wait = [&] {
    const Demand whole{device, call.problem()};
    const ForkDelay delay;
    return captured || settings_.compile == CompileMode::kWait ||
           settings_.tune == TuneMode::kFirst ||
           (!keys_.Find(whole).loaded && keys_.KernelsThatFit(whole).empty());
  };
  bool ready = true;
  for (const Part& part : parts) {
    const Problem problem = part.problem;
    Record(problem);
    const Demand demand{device, problem};
    ready &= keys_.Find(demand).loaded || IsWithinReach(demand, may_wait());
  }
  if (!ready) return false;

  absl::InlinedVector<Serving, 3> servings;
  size_t working_bytes = 0;
  for (const Part& part : parts) {
    const Problem problem = part.problem;
    const Demand demand{device, problem};
    const Serving& serving =
        servings.emplace_back(Serve(keys_.FindOrAdd(demand), demand, queue.stream,
                                    captured ? Patience::kIsCaptured : Patience::kWaits));
    scalar_warner_.Note(demand, serving.loaded->blueprint);
    working_bytes =
        std::max(working_bytes, serving.loaded->kernel->WorkspaceBytes(problem, part.args));
  }
  // A simulated device takes host arrays too.
  Loan loan(call.memory().device_type == kDLCPU ? devices_.cpu() : device, queue,
            parts.carried_bytes(), working_bytes);
  parts.CarryIn(loan.carried());
  for (size_t i = 0; i < parts.size(); ++i) {
    RunServed(std::move(servings[i]), AttentionCall(parts[i].problem, parts[i].args, call.memory()),
              loan.queue(), captured);
  }
  return true;
}

}  // namespace jitattn
