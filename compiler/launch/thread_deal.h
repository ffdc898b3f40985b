// How a CPU's threads share a launch. The device deals by it, and the cost model replays it.
#pragma once

#include <algorithm>
#include <cstdint>

#include "compiler/launch/launch_plan.h"
#include "support/integers.h"

namespace jitattn {

// A thread that comes free makes the next draw of tickets, and runs the block that each names.
class ThreadDeal {
 public:
  ThreadDeal(int workers, int64_t blocks, const BlockOrder& order = {})
      : workers_(workers),
        blocks_(blocks),
        order_(order),
        // Enough that the longest of them is no more than a thread's share.
        last_runs_(std::min(CeilDiv<int64_t>(2L * workers, order.run), blocks / order.run)) {}

  // Waking a thread must cost less than its share of the work.
  static int WorkersFor(int threads, int64_t blocks, double padded_flops) {
    constexpr double kLeastFlopsEach = 2e5;
    return std::clamp<double>(std::min<double>(blocks, padded_flops / kLeastFlopsEach), 1, threads);
  }

  int workers() const { return workers_; }
  int64_t blocks() const { return blocks_; }
  // The first ticket of a draw, or the count of blocks once all are drawn. Neighbouring blocks
  // share their inputs, and each asks for the next one's. But the last draws must be a small part
  // of the whole.
  int64_t FirstTicket(int64_t draw) const {
    const int64_t early = std::min(draw, early_draws_);
    return std::min(early * early_size_ + (draw - early) * late_size_, blocks_);
  }

  // Blocks go in order, but the last few runs are merged, so that their shortest come at the end.
  int64_t BlockOf(int64_t ticket) const {
    const int64_t first = blocks_ - last_runs_ * order_.run;
    if (ticket < first || workers_ == 1) return ticket;
    const int64_t rank = (ticket - first) / last_runs_;
    return first + (ticket - first) % last_runs_ * order_.run +
           (order_.rises ? order_.run - 1 - rank : rank);
  }

 private:
  int workers_;
  int64_t blocks_;
  BlockOrder order_;
  int64_t last_runs_;
  int64_t late_size_ = std::max<int64_t>(blocks_ / (workers_ * 64L), 1);
  int64_t early_size_ = std::max(late_size_, std::min<int64_t>(blocks_ / (workers_ * 8L), 4));
  int64_t early_draws_ = blocks_ * 3 / 4 / early_size_;
};

}  // namespace jitattn
