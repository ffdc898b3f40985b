#include "compiler/targets/gpu/main_loop.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <tuple>

namespace jitattn {
namespace {

using Edges = std::vector<std::vector<size_t>>;
using Places = std::vector<bool>;

Places Reached(size_t start, const Edges& edges, const Places& within) {
  Places reached(within.size());
  for (std::vector<size_t> stack = {start}; !stack.empty();) {
    const size_t at = stack.back();
    stack.pop_back();
    for (const size_t to : edges[at]) {
      if (!within[to] || reached[to]) continue;
      reached[to] = true;
      stack.push_back(to);
    }
  }
  return reached;
}

// Without its entries, a loop leaves only those inside it.
Places InnermostLoop(size_t start, const Edges& after) {
  Edges before(after.size());
  for (size_t at = 0; at < after.size(); ++at) {
    for (const size_t to : after[at]) before[to].push_back(at);
  }
  Places loop(after.size());
  Places within(after.size(), true);
  while (true) {
    const Places onward = Reached(start, after, within);
    if (!onward[start]) return loop;
    loop = Reached(start, before, onward);
    const auto is_inside = [&](size_t at) -> bool { return loop[at]; };
    for (size_t at = 0; at < loop.size(); ++at)
      within[at] = loop[at] && std::ranges::all_of(before[at], is_inside);
    if (within == loop) return loop;
  }
}

}  // namespace

void Listing::AddInstruction(std::string opcode, Kind kind) {
  instructions_.push_back({std::move(opcode), kind});
}

void Listing::AddBranchTo(std::string_view label, Taken taken) {
  instructions_.back().target = label;
  instructions_.back().taken = taken;
  const auto earlier = labels_.find(label);
  if (earlier != labels_.end()) loops_.emplace_back(earlier->second, instructions_.size());
}

void Listing::JoinLoops() {
  std::ranges::sort(loops_);
  std::vector<Span> joined;
  for (const auto& [begin, end] : loops_) {
    if (joined.empty() || begin >= joined.back().second) joined.emplace_back(begin, end);
    joined.back().second = std::max(joined.back().second, end);
  }
  loops_ = std::move(joined);
}

int64_t Listing::Count(const Span& span, Kind kind) const {
  return std::ranges::count(instructions_.data() + span.first, instructions_.data() + span.second,
                            kind, &Instruction::kind);
}

// It holds an exponential and a matrix instruction, if the kernel has them. Of the innermost such,
// it has the most products. In the unit routine, where each step is a loop of its own, it is the
// longest.
Listing::Span Listing::MainLoop() const {
  const bool matrices = Count({0, instructions_.size()}, Kind::kMatrix) > 0;
  const bool exps = Count({0, instructions_.size()}, Kind::kExp) > 0;
  std::vector<Span> whole;
  std::ranges::copy_if(loops_, std::back_inserter(whole), [&](const Span& loop) {
    return (Count(loop, Kind::kExp) > 0) == exps && (Count(loop, Kind::kMatrix) > 0) == matrices;
  });
  const auto rank = [&](const Span& loop) {
    const int64_t size = loop.second - loop.first;
    const bool is_innermost = std::ranges::none_of(whole, [&](const Span& other) {
      return other != loop && other.first >= loop.first && other.second <= loop.second;
    });
    return std::tuple(matrices && is_innermost, Count(loop, Kind::kMatrix),
                      matrices ? -size : size);
  };
  return whole.empty() ? Span() : std::ranges::max(whole, {}, rank);
}

size_t Listing::HeartOf(const Span& loop) const {
  const bool needs_exps = Count(loop, Kind::kExp) > 0;
  Places starts(instructions_.size() + 1);
  for (const auto& [name, at] : labels_) starts[at] = true;
  size_t heart = loop.first;
  int64_t most = 0;
  for (size_t first = loop.first, at = first; at < loop.second; ++at) {
    if (at + 1 < loop.second && !starts[at + 1] && instructions_[at].target.empty()) continue;
    const Span stretch{std::exchange(first, at + 1), at + 1};
    const int64_t exps = Count(stretch, Kind::kExp);
    const int64_t work = needs_exps && exps == 0 ? 0 : exps + Count(stretch, Kind::kMatrix);
    if (work <= most) continue;
    most = work;
    heart = stretch.first;
  }
  return heart;
}

std::vector<size_t> Listing::After(size_t at) const {
  const Instruction& instruction = instructions_[at];
  std::vector<size_t> after;
  if (instruction.taken != Taken::kAlways) after.push_back(at + 1);
  if (const auto label = labels_.find(instruction.target); label != labels_.end())
    after.push_back(label->second);
  std::erase(after, instructions_.size());
  return after;
}

std::vector<size_t> Listing::UsualPath(const Span& loop) const {
  Edges after(instructions_.size());
  for (size_t at = 0; at < after.size(); ++at) after[at] = After(at);
  const size_t heart = HeartOf(loop);
  Places open = InnermostLoop(heart, after);

  // From each instruction back to the heart: minus its loads, its length, and the next one.
  struct Way {
    std::pair<int, int> cost;
    size_t next;
  };
  std::vector<std::optional<Way>> ways(after.size());
  // Depth first, so that an inner loop's back edge finds no way yet.
  for (std::vector<size_t> stack = {heart}; !stack.empty();) {
    const size_t at = stack.back();
    open[at] = false;
    const auto unseen =
        std::ranges::find_if(after[at], [&](size_t to) -> bool { return open[to]; });
    if (unseen != after[at].end()) {
      stack.push_back(*unseen);
      continue;
    }
    stack.pop_back();
    for (const size_t to : after[at]) {
      if (to != heart && !ways[to]) continue;
      auto [loads, length] = to == heart ? std::pair(0, 0) : ways[to]->cost;
      const Way way{{loads - (instructions_[at].kind == Kind::kWideLoad ? 1 : 0), length + 1}, to};
      if (!ways[at] || way.cost < ways[at]->cost) ways[at] = way;
      if (instructions_[at].taken == Taken::kWithNoLanes) break;
    }
  }
  std::vector<size_t> path;
  for (size_t at = heart; ways[at] && (path.empty() || at != heart); at = ways[at]->next)
    path.push_back(at);
  return path;
}

Resources Listing::MixOf(const std::vector<size_t>& places, const std::string& prefix) const {
  std::map<std::string, int64_t> counts;
  int64_t matrices = 0;
  for (const size_t at : places) {
    ++counts[prefix + instructions_[at].opcode];
    matrices += instructions_[at].kind == Kind::kMatrix ? 1 : 0;
  }
  Resources mix(counts.begin(), counts.end());
  std::ranges::stable_sort(mix, std::greater(), &Resources::value_type::second);
  mix.insert(mix.begin(), {{prefix + "instructions", places.size()},
                           {prefix + "matrix_instructions", matrices}});
  return mix;
}

Resources Listing::MainLoopMix() const {
  const Span loop = MainLoop();
  std::vector<size_t> all(loop.second - loop.first);
  if (all.empty()) return {};
  std::iota(all.begin(), all.end(), loop.first);
  Resources mix = MixOf(all, "loop_");
  if (Count(loop, Kind::kMatrix) > 0)
    std::ranges::copy(MixOf(UsualPath(loop), "usual_"), std::back_inserter(mix));
  return mix;
}

}  // namespace jitattn
