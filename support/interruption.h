// How long work gives way: to a fork, to Ctrl-C, and to the end of its context.
#pragma once

#include <exception>
#include <functional>

namespace jitattn {

// It is no Error, so nothing falls back from it.
class Interrupted final : public std::exception {
 public:
  const char* what() const noexcept override { return "interrupted"; }
};

// While it lives, this thread's checkpoints ask `should_stop`, some twenty times a second, until it
// says yes.
class Interruptible {
 public:
  explicit Interruptible(std::function<bool()> should_stop);
  ~Interruptible();
  Interruptible(const Interruptible&) = delete;
  Interruptible& operator=(const Interruptible&) = delete;

  // Whether this thread's next checkpoint will throw. It has the rules of a ForkWindow.
  static bool Stopping();

 private:
  std::function<bool()> should_stop_;
  double ask_at_ = 0;
  bool stopping_ = false;
  Interruptible* outer_;
};

// Lets forks pass, and throws Interrupted if the work should stop. It has the rules of a
// ForkWindow.
void Checkpoint();

}  // namespace jitattn
