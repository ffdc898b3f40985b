// DPP: an instruction takes its first source from another lane. See section 7.9 of the RDNA4 guide.

#pragma once

#include <optional>

#include "tools/simulator/gcn/wave.h"

namespace jitattn::sim::gcn {

// Which lane each lane reads, for DPP, v_permlane16 and the permutes of the LDS unit.
struct LaneMap {
  static constexpr int kNoLane = -1;

  // Returns the lanes that write their result.
  uint64_t Apply(const Wave& wave, const Row& source, Row& result) const;

  Lanes<int> from{};
  uint64_t enabled = kAllLanes;
  bool fills_with_zero = false;  // Otherwise a lane that has no source keeps its old result.
  bool reads_inactive_lanes = false;
};

std::optional<LaneMap> TakeDpp(Statement& statement);

}  // namespace jitattn::sim::gcn
