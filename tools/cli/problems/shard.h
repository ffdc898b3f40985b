#pragma once

#include <string>
#include <vector>

#include "ir/problem/ranges.h"

namespace jitattn::cli {

// One process's part of a fleet's work.
struct Shard {
  int index = 0;
  int count = 1;
  int local_rank = 0;  // Among the processes of its host.

  // "I/N", or "auto" for torchrun's or Slurm's variables.
  static Shard Parse(const std::string& text);

  // Its share. Every process that is given the same problems, in any order, deals them alike.
  std::vector<Problem> Take(const std::vector<Problem>& problems, const Keying& keying) const;
};

}  // namespace jitattn::cli
