#pragma once

#include <jitattn/jitattn.h>

#include <string>
#include <vector>

#include "autotune/cache/cache.h"
#include "support/log.h"

namespace jitattn {

enum class TuneMode { kAuto = JITATTN_TUNE_AUTO, kFirst, kOff, kFixed };
enum class CompileMode { kAuto = JITATTN_COMPILE_AUTO, kWait, kNever };

// A context's options, with the environment filling in what the caller left out.
struct Settings {
  explicit Settings(const jitattn_context_options& options);

  jitattn_context_options callbacks;
  std::string cache_path;  // Empty if off.
  CacheOptions cache;
  std::string record_path;  // Empty if off.
  TuneMode tune = TuneMode::kAuto;
  CompileMode compile = CompileMode::kAuto;
  bool may_start_threads;  // To compile.
  int threads = 0;         // Zero for as many as the process may use.
  std::string cpu_isa;
  std::string simulate;  // A GPU target, or empty.
  uint64_t simulation_seed = 0;
  int barrier_timeout_ms = 0;  // Zero for none.
  Log log;
};

}  // namespace jitattn
