// What the tuner knows of a device before it runs anything.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "compiler/contract/blueprint.h"
#include "compiler/contract/target.h"
#include "ir/problem/problem.h"
#include "ir/problem/visibility.h"

namespace jitattn {

struct MemoryLevel {
  double capacity = 0;  // In bytes. The last level holds everything.
  double bytes_per_second = 0;
};

// So many products in TF32 make one with f32's accuracy.
inline constexpr int kTf32Products = 3;

// The most that a device was seen to do.
struct Peaks {
  double flops = 0;         // f32 multiply-adds, each counted as two, on the whole device.
  double matrix_flops = 0;  // Likewise for f16 on matrix instructions; zero without them.
  double fp8_flops = 0;     // The most that fp8 can reach: matrix_flops, times the chip's gain.
  double tf32_flops = 0;    // One product of f32 on matrix instructions; zero without them.
  double pair_flops = 0;    // bf16 on a CPU's dot instructions; zero without them.
  double core_flops = 0;    // f32, on one core or SM with the others idle.
  double core_exps = 0;
  double launch_seconds = 0;
  std::vector<MemoryLevel> memory;

  // The peak for this problem's products.
  double FlopsFor(const Problem& problem) const;
  // A lower bound for a run that is repeated, so that caches hold all that they can.
  double SecondsToRead(double bytes) const;
};

// A bound assumes that the device can beat each measured peak by this factor.
inline constexpr double kPeakMargin = 1.15;

class Model {
 public:
  virtual ~Model() = default;

  // Distinct kernels that could each win for sizes like these. Some may be illegal.
  std::vector<Blueprint> Candidates(const Problem& problem) const;

  // A guess at the time on a device with the nominal peaks. It only orders the search, and uses no
  // measurement, so a prediction is the same in every process.
  double Estimate(const Problem& problem, const Blueprint& blueprint) const;
  virtual Peaks NominalPeaks() const = 0;

  // No run of this blueprint on this problem can be faster.
  double Bound(const Problem& problem, const Blueprint& blueprint, const Peaks& peaks) const;

  // About how long one kernel takes to compile, at most.
  virtual double compile_seconds() const = 0;

 private:
  std::vector<Blueprint> UsualCandidates(const Problem& problem) const;
  // Adds any that fit these sizes to the device's cores better.
  virtual std::vector<Blueprint> WithBetterFits(const Problem& /*problem*/,
                                                std::vector<Blueprint> usual) const {
    return usual;
  }
  std::vector<Blueprint> AttentionCandidates(const Attention& problem) const;
  virtual double BackwardEstimate(const Attention& problem, const Blueprint& blueprint) const;

  // A device models the forward pass and the matmul, and the other ops follow from those.
  virtual std::vector<Blueprint> ForwardCandidates(const Attention& problem) const = 0;
  virtual double ForwardEstimate(const Attention& problem, const Blueprint& blueprint) const = 0;
  virtual double ForwardBound(const Attention& problem, const Blueprint& blueprint,
                              const Peaks& peaks) const = 0;
  // For an operation that multiplies no matrices.
  virtual Blueprint PlainBlueprint() const = 0;
  // With no split.
  virtual std::vector<Blueprint> MatmulCandidates(const MatmulSignature& signature) const = 0;
  virtual double MatmulEstimate(const Matmul& problem, const Blueprint& blueprint) const = 0;
  virtual int cores() const = 0;
};

// The time of a perfect kernel: only the visible pairs, and each byte once.
double RooflineSeconds(const Problem& problem, const Peaks& peaks);

// The legal candidates, best estimate first. Refuses a problem that has none.
std::vector<Blueprint> Ranked(const Problem& problem, const Model& model, const Target& target);

// Why `chosen` is of the routine that it is.
std::string WhyRoutine(const Problem& problem, const Blueprint& chosen, const Model& model,
                       const Target& target);

// The dense forward problem that is like the backward pass's walk for each block of keys.
Attention Transposed(const Attention& problem);

// Whether packing heads and splitting keys are worth a place among the candidates.
inline bool HasFewQueries(const Attention& problem) {
  return problem.queries <= 64 && !problem.signature.backward;
}

// Whether they are too at any length, since blocks of the usual size would leave SMs idle.
inline bool LeavesCoresIdle(const Attention& problem, int cores) {
  constexpr int kUsualRows = 128;
  return !problem.signature.backward &&
         1.0 * problem.batch * problem.heads * problem.queries < 2.0 * cores * kUsualRows;
}

// A problem's rows, as a blueprint lays them out.
class Rows {
 public:
  Rows(const Attention& problem, const Blueprint& blueprint)
      : problem_(problem),
        group_(blueprint.pack != 0 ? std::max<int64_t>(problem.group(), 1) : 1) {}

  int64_t in_a_head() const { return problem_.queries * group_; }
  int64_t heads() const { return problem_.batch * problem_.heads / group_; }
  // Under a mask modifier, only the span's size means anything: the mean count of keys in the
  // blocks of `block` that it leaves.
  KeySpan Keys(int64_t first, int64_t last, int block = 1) const {
    const KeySpan band = VisibleKeys(problem_, first / group_, last / group_);
    if (!sparse_) return band;
    return {0, static_cast<int64_t>(band.size() *
                                    VisibleShare(problem_, (last - first) / group_ + 1, block))};
  }
  bool sparse() const { return sparse_; }

  // Calls `visit` with the first and last of each run of `size` rows in a head, and a weight. Past
  // a few thousand runs it visits an even sample, whose weights add up to the whole.
  template <typename Visit>
  void ForEachRun(int size, Visit visit) const {
    const int64_t most_visits = sparse_ ? 64 : 2048;
    const int64_t runs = (in_a_head() + size - 1) / size;
    const int64_t stride = (runs + most_visits - 1) / most_visits;
    for (int64_t run = 0; run < runs; run += stride) {
      const int64_t first = run * size;
      visit(first, std::min(first + size, in_a_head()) - 1, std::min(stride, runs - run));
    }
  }

 private:
  const Attention& problem_;
  int64_t group_;
  bool sparse_ = HasMaskModifier(problem_);
};

}  // namespace jitattn
