#include "runtime/engine/key_table.h"

#include "ir/problem/kernel_fit.h"
#include "ir/problem/key.h"

namespace jitattn {

size_t KeyTable::KeyHash::operator()(const Key& key) const { return Hash(key.bucket); }

Serving KeyTable::Find(const Key& key) {
  const ForkDelay delay;
  const ReaderLock lock(mutex_);
  const auto found = states_.find(key);
  if (found == states_.end()) return {};
  found->second->last_use_.store(clock_, std::memory_order_relaxed);
  return {found->second->running_, found->second};
}

Serving KeyTable::Find(const Demand& demand) {
  return Find(Key{&demand.device, key_of_(demand.problem), demand.forced});
}

Serving KeyTable::FindOrAdd(const Demand& demand) {
  const Key key{&demand.device, key_of_(demand.problem), demand.forced};
  if (Serving found = Find(key); found.key) return found;
  const ForkDelay delay;
  const auto made = std::make_shared<KeyState>(demand.device, demand.problem);
  bool full = false;
  Serving added;
  {
    const MutexLock lock(mutex_);
    added.key = states_.try_emplace(key, made).first->second;
    added.key->last_use_ = ++clock_;
    static_cast<Running&>(added) = added.key->running_;
    full = states_.size() > most_keys_;
  }
  if (full) ForgetIdle();
  return added;
}

Running KeyTable::RunningOf(const KeyState& key) {
  const ReaderLock lock(mutex_);
  return key.running_;
}

void KeyTable::Install(KeyState& key, Running running) {
  const MutexLock lock(mutex_);
  std::swap(key.running_, running);
}

std::vector<SharedKernel> KeyTable::KernelsThatFit(const Demand& demand) {
  std::vector<SharedKernel> kernels;
  const ReaderLock lock(mutex_);
  for (const auto& [key, state] : states_) {
    const SharedKernel& loaded = state->running_.loaded;
    if (loaded && key.device == &demand.device && KernelFits(state->problem, demand.problem) &&
        std::ranges::count(kernels, loaded) == 0 &&
        !WhyNotTheseSizes(demand.problem, loaded->blueprint)) {
      kernels.push_back(loaded);
    }
  }
  return kernels;
}

std::vector<Serving> KeyTable::All() {
  std::vector<Serving> all;
  const ReaderLock lock(mutex_);
  for (const auto& [key, state] : states_) {
    if (state->running_.loaded) all.push_back({state->running_, state});
  }
  return all;
}

bool KeyTable::ForgetIdle() {
  std::vector<std::shared_ptr<KeyState>> forgotten;  // Destroyed after the lock is released.
  const MutexLock lock(mutex_);
  std::multimap<int64_t, decltype(states_)::iterator> idlest_first;
  for (auto each = states_.begin(); each != states_.end(); ++each) {
    // Any other is in a call or a plan.
    if (each->second.use_count() == 1) idlest_first.emplace(each->second->last_use_, each);
  }
  for (const auto& [use, each] : idlest_first) {
    if (4 * forgotten.size() >= idlest_first.size()) break;
    forgotten.push_back(std::move(each->second));
    states_.erase(each);
  }
  return !forgotten.empty();
}

}  // namespace jitattn
