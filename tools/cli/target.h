#pragma once

#include <jitattn/jitattn.hpp>
#include <string>

#include "ir/problem/ranges.h"

namespace jitattn::cli {

// What a request's target turns out to be, which "best" and JITATTN_SIMULATE leave open.
struct TargetFacts {
  std::string device;
  bool is_cpu;
  Keying keying;
};

TargetFacts AskAboutTarget(const Context& context, Request request);

// Whether JITATTN_TUNE is fixed.
bool IsTuningFixed();

}  // namespace jitattn::cli
