// A child of fork has one thread, so a lock that another thread held would never free.
#pragma once

namespace jitattn {

// Delays any fork until it is destroyed. Hold one around every use of a lock. They nest.
class ForkDelay {
 public:
  ForkDelay();
  ~ForkDelay();
  ForkDelay(const ForkDelay&) = delete;
  ForkDelay& operator=(const ForkDelay&) = delete;
};

// Lifts this thread's delays while it lives, for a wait or for long work. The thread must hold no
// lock but claims, and what those guard must be in order.
class ForkWindow {
 public:
  ForkWindow();
  ~ForkWindow();
  ForkWindow(const ForkWindow&) = delete;
  ForkWindow& operator=(const ForkWindow&) = delete;

 private:
  int delays_;
};

// A ForkWindow that closes at once. It costs next to nothing unless a fork is waiting.
void LetForksPass();

// Changes in the child of each fork.
int ForkGeneration();

}  // namespace jitattn
