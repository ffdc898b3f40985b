#pragma once

#include <optional>
#include <string>
#include <vector>

#include "autotune/search/search.h"
#include "runtime/devices/kernel_store.h"
#include "runtime/verify/reference.h"

namespace jitattn {

// Where a blueprint came from.
enum class Source : uint8_t { kPredicted, kMeasured, kCache, kForced, kStandIn };

// Why a problem runs the blueprint that it does.
struct Report {
  Problem problem;
  std::string target;
  std::string device;
  Peaks peaks;
  bool peaks_measured = false;
  Problem assessed;  // What the candidates' figures are of: the problem, or a slice of it.
  std::vector<Candidate> candidates;
  std::vector<std::pair<Blueprint, std::string>> illegal;

  Blueprint blueprint;
  Source source = Source::kPredicted;
  std::string routine_reason;
  std::string timed_problem;  // If a cached result came from other sizes in the same key.
  std::optional<double> search_seconds;
  bool cut_short = false;             // By a budget.
  Whereabouts code;                   // Of the blueprint.
  std::optional<Blueprint> stand_in;  // What runs until that is ready.
  std::vector<Report> parts;          // If the call runs as several, once their kernels are ready.
};

// What a context is doing.
struct Activity {
  struct Key {
    Problem problem;  // Its first.
    std::string device;
    Blueprint blueprint;
    Source source;
    int64_t calls;
    std::optional<double> seconds;
    bool searching;
  };

  std::vector<Key> keys;
  size_t loaded_kernels;
  size_t background_jobs;
};

// What `jitattn check` found.
struct Conformance {
  Problem problem;
  Problem ran;  // The same, or a smaller one with the same kernel.
  std::string device;
  Blueprint blueprint;
  std::optional<std::string> why_wrong;
};

// What `jitattn bench` found. Its figures are of `ran`.
struct Benchmark : Conformance {
  struct Times {
    double median;
    double mean;
    double replayed;
    size_t samples;
  };

  Source source;
  Peaks peaks;
  Accuracy accuracy;
  std::optional<Times> times;
  std::vector<Candidate> sweep;  // The blueprint, then its other tile sizes.
};

std::string ToJson(const Report& report);
std::string ToJson(const Conformance& conformance);
std::string ToJson(const Benchmark& benchmark);
std::string ToJson(const Stats& stats, const Cache& cache, const Activity& activity);
std::string ToJson(const std::vector<Blueprint>& blueprints);
std::string ToJson(const Resources& resources);

}  // namespace jitattn
