// What it costs to deal uneven work items out to a GPU's SMs.
#pragma once

#include "compiler/contract/blueprint.h"
#include "ir/problem/attention.h"

namespace jitattn {

// Whether the work items of a forward pass may differ in length.
bool HasUnevenItems(const Attention& problem);

// A launch's work items, as if its sequences were all equal. Times are for an SM with one item.
struct Items {
  double count;
  double mean_seconds;
  double longest_seconds;
  double shortest_seconds;
  int sms;
  int resident;  // How many share an SM.
};

// What the blueprint's scheduler adds to the time of a perfect deal of those.
double DealSeconds(const Attention& problem, const Blueprint& blueprint, const Items& items);

}  // namespace jitattn
