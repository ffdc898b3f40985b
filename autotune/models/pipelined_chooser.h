#pragma once

#include <vector>

#include "compiler/contract/target.h"
#include "ir/problem/attention.h"

namespace jitattn {

// Gathers the legal candidates of a routine with a producer.
class PipelinedChooser {
 protected:
  // `lengths` are the values of bk to try, longest first. With `most_stages`, each takes as many
  // stages as fit.
  PipelinedChooser(const Attention& problem, const Target& target, int sms,
                   std::vector<int> lengths, int most_stages = 2)
      : problem_(problem),
        target_(target),
        sms_(sms),
        lengths_(std::move(lengths)),
        most_stages_(most_stages) {}

  static Blueprint With(Blueprint blueprint, Knob knob, int value) {
    blueprint.*knob = value;
    return blueprint;
  }

  // Whether it is legal.
  bool Add(const Blueprint& blueprint);
  // Whether any length is.
  bool AddLongest(Blueprint blueprint, int wanted = 1);
  // Packing pays wherever the last block of a head would be a large share of its rows.
  bool Packs() const;
  void AddPackedAndSplit(Blueprint blueprint);

  const Attention& problem_;
  const Target& target_;
  std::vector<Blueprint> candidates_;

 private:
  const int sms_;
  const std::vector<int> lengths_;
  const int most_stages_;
};

}  // namespace jitattn
