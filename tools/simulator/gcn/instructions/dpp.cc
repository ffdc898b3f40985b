#include "tools/simulator/gcn/instructions/dpp.h"

#include <functional>

namespace jitattn::sim::gcn {
namespace {

constexpr int kRow = 16;
constexpr int kNoLane = LaneMap::kNoLane;

int InRowOf(int lane, int place) {
  return place >= 0 && place < kRow ? lane / kRow * kRow + place : kNoLane;
}

// Of a lane and the control's number.
using Pattern = int (*)(int lane, int count);

const std::map<std::string, Pattern>& Patterns() {
  static const auto& patterns = *new std::map<std::string, Pattern>{
      {"row_shl", [](int lane, int count) { return InRowOf(lane, lane % kRow + count); }},
      {"row_shr", [](int lane, int count) { return InRowOf(lane, lane % kRow - count); }},
      {"row_ror", [](int lane, int count) { return InRowOf(lane, (lane + kRow - count) % kRow); }},
      {"row_mirror", [](int lane, int) { return lane ^ 15; }},
      {"row_half_mirror", [](int lane, int) { return lane ^ 7; }},
      {"row_xmask", [](int lane, int count) { return lane ^ count; }},
      {"row_share", InRowOf},
      {"row_newbcast", InRowOf},
      // The last lane of the row, or of the half-wave, before.
      {"row_bcast", [](int lane, int count) { return (lane & ~count) - 1; }},
  };
  return patterns;
}

std::function<int(int)> TakePattern(Statement& statement) {
  for (const auto& [name, size] : {std::pair{"quad_perm", 4}, {"dpp8", 8}}) {
    if (const std::optional<std::string> list = statement.Take(name)) {
      return [list = *list, size](int lane) {
        return lane / size * size + list.at(1 + 2 * (lane % size)) - '0';
      };
    }
  }
  for (const auto& [name, pattern] : Patterns()) {
    if (const std::optional<std::string> count = statement.Take(name)) {
      return [pattern, count = count->empty() ? 0 : std::stoi(*count)](int lane) {
        return pattern(lane, count);
      };
    }
  }
  return nullptr;
}

}  // namespace

uint64_t LaneMap::Apply(const Wave& wave, const Row& source, Row& result) const {
  const uint64_t readable = reads_inactive_lanes ? kAllLanes : wave.exec();
  uint64_t writers = 0;
  for (int lane = 0; lane < wave.lanes; ++lane) {
    const bool exists = from[lane] != kNoLane && (readable >> from[lane] & 1) != 0;
    result[lane] = exists ? source[from[lane]] : 0;
    if (exists || fills_with_zero) writers |= uint64_t{1} << lane;
  }
  return writers & enabled & wave.exec();
}

std::optional<LaneMap> TakeDpp(Statement& statement) {
  const bool is_dpp8 = statement.modifiers.contains("dpp8");
  const std::function<int(int)> pattern = TakePattern(statement);
  if (!pattern) return std::nullopt;
  LaneMap map{.fills_with_zero = statement.Take("bound_ctrl") || is_dpp8,
              .reads_inactive_lanes = statement.TakeInteger("fi") != 0};
  const int64_t rows = is_dpp8 ? 15 : statement.TakeInteger("row_mask");
  const int64_t banks = is_dpp8 ? 15 : statement.TakeInteger("bank_mask");
  for (int lane = 0; lane < kMostLanes; ++lane) {
    map.from[lane] = pattern(lane);
    if ((rows >> lane / kRow & banks >> lane % kRow / 4 & 1) == 0) {
      map.enabled &= ~(uint64_t{1} << lane);
    }
  }
  return map;
}

}  // namespace jitattn::sim::gcn
