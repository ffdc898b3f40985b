#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace jitattn::nvidia {

struct Assembled {
  std::string cubin;
  std::string log;

  // The number that the log gives before these words, such as " registers"; zero if none.
  int64_t Figure(std::string_view words) const;
};

// ptxas, in process. It needs no driver and no toolkit. `with_lines` keeps the PTX's debug
// locations.
Assembled AssemblePtx(const std::string& ptx, std::string_view chip, bool with_lines = false);

}  // namespace jitattn::nvidia
