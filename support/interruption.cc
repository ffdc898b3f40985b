#include "support/interruption.h"

#include <utility>

#include "support/clock.h"
#include "support/fork.h"

namespace jitattn {
namespace {

constexpr double kSecondsBetweenQuestions = 0.05;

thread_local Interruptible* innermost = nullptr;

}  // namespace

Interruptible::Interruptible(std::function<bool()> should_stop)
    : should_stop_(std::move(should_stop)), outer_(std::exchange(innermost, this)) {}

Interruptible::~Interruptible() { innermost = outer_; }

bool Interruptible::Stopping() {
  Interruptible* scope = innermost;
  if (scope == nullptr) return false;
  if (scope->stopping_ || NowSeconds() < scope->ask_at_) return scope->stopping_;
  scope->ask_at_ = NowSeconds() + kSecondsBetweenQuestions;
  // The answer may need a lock that a forking thread holds, such as Python's.
  const ForkWindow window;
  return scope->stopping_ = scope->should_stop_();
}

void Checkpoint() {
  LetForksPass();
  if (Interruptible::Stopping()) throw Interrupted();
}

}  // namespace jitattn
