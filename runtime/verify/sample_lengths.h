#pragma once

#include <vector>

#include "ir/problem/attention.h"

namespace jitattn {

// Made-up lengths for the sequences of a batch.
class SampleLengths {
 public:
  SampleLengths(int64_t count, int64_t length) : count_(count), longest_(length) {}
  // They fall along a curve from `longest` to 1, add up to about `total`, and come in no order.
  // With `least`, each is as long as the same sequence is there.
  SampleLengths(int64_t count, int64_t total, int64_t longest,
                const SampleLengths* least = nullptr);

  int64_t count() const { return count_; }
  int64_t longest() const { return longest_; }
  int64_t operator[](int64_t sequence) const { return Start(sequence + 1) - Start(sequence); }
  // The sum of the lengths before it.
  int64_t Start(int64_t sequence) const {
    return starts_.empty() ? sequence * longest_ : starts_[sequence];
  }
  int64_t total() const { return Start(count_); }
  SampleLengths InPages(int64_t page_size) const;

 private:
  int64_t count_;
  int64_t longest_;
  std::vector<int64_t> starts_;  // Empty if all are equal.
};

SampleLengths QueriesOf(const Attention& problem);
SampleLengths KeysOf(const Attention& problem, const SampleLengths& queries);

}  // namespace jitattn
