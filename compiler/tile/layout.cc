#include "compiler/tile/layout.h"

#include <absl/strings/str_join.h>

#include <algorithm>

#include "support/text.h"

namespace jitattn::tile {
namespace {

constexpr std::array kAxes = {Axis::kRow, Axis::kStream, Axis::kDepth, Axis::kColumn};

Expr Coordinate(const std::vector<Digit>& digits, Axis axis, const Expr& index) {
  Expr coordinate = 0;
  int place = 1;
  for (const Digit& digit : digits) {
    if (digit.axis == axis && digit.stride != 0 && digit.size > 1) {
      const Expr quotient = index / place;
      const bool last = &digit == &digits.back();
      coordinate = coordinate + (last ? quotient : quotient % digit.size) * digit.stride;
    }
    place *= digit.size;
  }
  return coordinate;
}

std::string Describe(const std::vector<Digit>& digits) {
  constexpr std::array kNames = {"row", "stream", "depth", "column"};
  std::vector<std::string> parts;
  parts.reserve(digits.size());
  for (const Digit& digit : digits) {
    parts.push_back(
        Format("{} {} by {}", kNames[static_cast<size_t>(digit.axis)], digit.size, digit.stride));
  }
  return "[" + absl::StrJoin(parts, ", ") + "]";
}

}  // namespace

int Layout::RegisterCount() const {
  int count = 1;
  for (const Digit& digit : registers) count *= digit.size;
  return count;
}

int Layout::Extent(Axis axis) const {
  int extent = swept && swept->axis == axis ? (swept->size - 1) * swept->stride + 1 : 1;
  for (const std::vector<Digit>* digits : {&registers, &lanes}) {
    for (const Digit& digit : *digits) {
      if (digit.axis == axis) extent += (digit.size - 1) * digit.stride;
    }
  }
  return extent;
}

int Layout::Span(Axis axis) const {
  int span = Extent(axis);
  for (const Digit& digit : warps) span += digit.axis == axis ? (digit.size - 1) * digit.stride : 0;
  return span;
}

bool Layout::Has(Axis axis) const {
  const auto moves = [&](const Digit& digit) { return digit.axis == axis && digit.stride != 0; };
  return (swept && moves(*swept)) || std::ranges::any_of(registers, moves) ||
         std::ranges::any_of(lanes, moves);
}

bool Layout::Covers(const Layout& other) const {
  if (!std::ranges::all_of(kAxes, [&](Axis axis) { return Has(axis) || !other.Has(axis); })) {
    return false;
  }
  if (other.swept && other.swept != swept) return false;
  const auto agree = [](const Digit& mine, const Digit& theirs) {
    return mine == theirs || (theirs.stride == 0 && mine.size == theirs.size);
  };
  return other.lanes.empty() || std::ranges::equal(lanes, other.lanes, agree);
}

Position Layout::OffsetOf(int index) const {
  Position offset{};
  for (const Digit& digit : registers) {
    offset[digit.axis] += index % digit.size * digit.stride;
    index /= digit.size;
  }
  return offset;
}

int Layout::RegisterAt(const Position& offset) const {
  int index = 0;
  int place = 1;
  for (const Digit& digit : registers) {
    index += offset[digit.axis] / digit.stride % digit.size * place;
    place *= digit.size;
  }
  return index;
}

Expr Layout::Origin(Axis axis, const Expr& warp, const Expr& lane) const {
  return Coordinate(warps, axis, warp) + Coordinate(lanes, axis, lane);
}

Expr Layout::HoldsFirstCopy(const Expr& warp, const Expr& lane) const {
  Expr first = Bool(true);
  for (const auto& [digits, index] : {std::pair{&warps, warp}, {&lanes, lane}}) {
    int place = 1;
    for (const Digit& digit : *digits) {
      if (digit.stride == 0 && digit.size > 1) first = first & (index / place % digit.size == 0);
      place *= digit.size;
    }
  }
  return first;
}

Layout Layout::Unrolled(int count) const {
  Layout result = *this;
  if (swept) result.registers.push_back({swept->axis, count, swept->stride});
  result.swept.reset();
  return result;
}

Layout Layout::Folded(Axis axis) const {
  Layout result = *this;
  std::erase_if(result.registers, [&](const Digit& digit) { return digit.axis == axis; });
  if (swept && swept->axis == axis) result.swept.reset();
  return result;
}

Layout Layout::Without(Axis axis) const {
  Layout result = Folded(axis);
  for (std::vector<Digit>* digits : {&result.lanes, &result.warps}) {
    for (Digit& digit : *digits) digit.stride = digit.axis == axis ? 0 : digit.stride;
  }
  return result;
}

Layout Layout::Only(Axis axis) const {
  Layout result = *this;
  for (const Axis other : kAxes) result = other == axis ? result : result.Without(other);
  return result;
}

std::string Layout::ToText() const {
  return Format("registers {}, lanes {}, warps {}{}", Describe(registers), Describe(lanes),
                Describe(warps), swept ? ", swept " + Describe({*swept}) : "");
}

}  // namespace jitattn::tile
