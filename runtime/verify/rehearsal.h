#pragma once

#include <map>

#include "autotune/search/search.h"
#include "runtime/devices/kernel_store.h"
#include "runtime/verify/reference.h"

namespace jitattn {

// Every row of a problem's sample in float64. It needs no device, so any thread may work it out.
struct Answers {
  explicit Answers(const Problem& of);

  Problem problem;
  std::vector<float> lses;  // In place of made-up ones, if the sample needs true ones.
  ExpectedRows rows;
};

struct RehearsalOptions {
  int64_t effort = 4 << 20;  // The multiply-adds of float64 for a large problem's sampled rows.
  bool every_row = false;    // In float64, whatever that takes.
  void* stream = nullptr;    // The caller's.
  const Answers* answers = nullptr;  // For this problem, if they were worked out ahead.
};

// The other kernels that the check on first use may run, for a problem with modifiers.
std::vector<std::pair<Problem, Blueprint>> KernelsForCheck(const Problem& problem,
                                                           const Device& device,
                                                           KernelStore& kernels);

// Tries candidates on made-up data. The caller's tensors are never touched, and their contents,
// which may be all zeros in a warm-up, cannot hide a wrong kernel.
//
// A small problem's rows are all compared with float64. A large one's are all compared with another
// kernel's, and float64 judges a sample of them and those on which the two disagree.
class Rehearsal final : public Trials {
 public:
  Rehearsal(const Problem& problem, Device& device, KernelStore& kernels, Stats& stats,
            const RehearsalOptions& options = {});

  std::optional<std::string> WhyWrong(const Blueprint& blueprint) override;
  double Time(const Blueprint& blueprint) override;
  double Now() override;

  // The same check, of any kernel.
  std::optional<std::string> WhyWrong(const LoadedKernel& loaded);
  // A modifier may be too sensitive on made-up data for f32 to agree with float64, and the unit
  // routine then decides. This forbids that, where float64 can be had at all.
  void InsistOnFloat64() { settled_ = true; }
  // Of the last kernel that was checked.
  Accuracy accuracy() const { return accuracy_; }
  double TimeReplayed(const Blueprint& blueprint);

  // Lets the search compile several candidates at once.
  void CompileAhead(SearchLimits& limits);

 private:
  // If the GPU faults in `launches`, this is the kernel that the error names.
  void Watch(const LoadedKernel& loaded, const std::function<void()>& launches) const;
  Outputs Run(const LoadedKernel& loaded, bool crowded = false) const;
  void LearnLses();
  void ConsultUnitRoutine();
  std::optional<Outputs> RunAnotherThan(const Blueprint& blueprint) const;
  std::optional<std::string> WhyUnsteady(const LoadedKernel& loaded, const Outputs& first) const;
  std::function<void(const Queue&)> LaunchOf(const Blueprint& blueprint, void* workspace) const;

  Device& device_;
  KernelStore& kernels_;
  Stats& stats_;
  const std::unique_ptr<Workbench> bench_;
  const std::unique_ptr<Sample> sample_;
  std::optional<Reference> reference_;
  std::optional<Outputs> witness_;  // Another kernel's, unless the reference is whole.
  bool settled_ = true;
  Accuracy accuracy_;
  std::map<Blueprint, SharedKernel> tried_;
};

}  // namespace jitattn
