#include "compiler/targets/amd/hazards/rdna_hazards.h"

#include <algorithm>
#include <bitset>
#include <set>
#include <tuple>
#include <vector>

#include "support/error.h"

namespace jitattn::amd {
namespace {

using Unit = Instruction::Unit;
using Counter = AluCounter;

bool IsProduct(const Instruction& instruction) {
  return instruction.opcode.starts_with("v_wmma") || instruction.opcode.starts_with("v_swmmac");
}

// Calls `visit` with each node that can follow nodes[start] before another vector instruction has,
// and is one itself.
template <typename Visit>
void ForEachNextVector(std::span<Node> nodes, size_t start, bool counts_nops, Visit visit) {
  std::vector<size_t> found = nodes[start].successors;
  for (size_t i = 0; i < found.size(); ++i) {
    Node& node = nodes[found[i]];
    if (node.instruction.is_valu() && (counts_nops || node.instruction.opcode != "v_nop")) {
      visit(node);
      continue;
    }
    for (const size_t next : node.successors) {
      if (std::ranges::count(found, next) == 0) found.push_back(next);
    }
  }
}

void SeparateProducts(std::span<Node> nodes, size_t start) {
  const Instruction& first = nodes[start].instruction;
  ForEachNextVector(nodes, start, /*counts_nops=*/true, [&](Node& node) {
    const Instruction& second = node.instruction;
    if (!IsProduct(second)) return;
    // A sparse product's last operand is its indices.
    const auto factors = second.sources().first(second.opcode.starts_with("v_wmma") ? 2 : 3);
    if (std::ranges::any_of(factors, [&](const auto& factor) { return first.Writes(factor); })) {
      node.Mend("v_nop", Format("a WMMA multiplies the result of {}", first.text));
    }
  });
}

// The hardware drops a v_nop too early for this one.
void SeparatePermute(std::span<Node> nodes, size_t start) {
  ForEachNextVector(nodes, start, /*counts_nops=*/false, [&](Node& node) {
    if (!node.instruction.opcode.starts_with("v_permlane")) return;
    const int source = node.instruction.operands[1].first - RegisterRange::kFirstVgpr;
    node.Mend(Format("v_mov_b32 v{0}, v{0}", source),
              Format("lanes are permuted after {}", nodes[start].instruction.text));
  });
}

// `waits` says which nodes have been given a wait already.
void AwaitTranscendental(std::span<Node> nodes, size_t start, std::vector<bool>& waits) {
  constexpr int kMostVectors = 5;
  constexpr int kMostTranscendentals = 1;
  const Instruction& first = nodes[start].instruction;
  // A node, and how many of each kind lie between.
  using Step = std::tuple<size_t, int, int>;
  std::vector<Step> steps;
  for (const size_t next : nodes[start].successors) steps.emplace_back(next, 0, 0);
  for (size_t i = 0; i < steps.size(); ++i) {
    auto [index, vectors, transcendentals] = steps[i];
    const Instruction& second = nodes[index].instruction;
    if (waits[index] || second.unit == Unit::kVectorMemory || second.unit == Unit::kLds ||
        second.Awaits(Counter::kVectorResults)) {
      continue;
    }
    if (second.is_valu() && second.Reads(first.operands[0])) {
      waits[index] = true;
      nodes[index].Mend("s_waitcnt_depctr 0xfff",
                        Format("a VALU reads the result of {}", first.text));
      continue;
    }
    vectors += second.is_valu() ? 1 : 0;
    transcendentals += second.is_transcendental ? 1 : 0;
    if (vectors > kMostVectors || transcendentals > kMostTranscendentals) continue;
    for (const size_t next : nodes[index].successors) {
      const Step step(next, vectors, transcendentals);
      if (std::ranges::count(steps, step) == 0) steps.push_back(step);
    }
  }
}

using Sgprs = std::bitset<128>;

Sgprs SgprsIn(std::span<const RegisterRange> ranges) {
  Sgprs sgprs;
  for (const RegisterRange& range : ranges) {
    for (int i = range.first; i < std::min(range.first + range.count, kM0.first); ++i) sgprs.set(i);
  }
  return sgprs;
}

Sgprs WholePairs(const Sgprs& sgprs) {
  constexpr uint64_t kEven = 0x5555555555555555;
  const Sgprs evens = (sgprs | sgprs >> 1) & (Sgprs(kEven) << 64 | Sgprs(kEven));
  return evens | evens << 1;
}

// What may be so of the SGPRs, on any path to an instruction.
class SgprState {
 public:
  // Returns whether that added anything.
  bool Add(const SgprState& other) {
    const SgprState before = *this;
    is_reached_ = true;
    read_by_valu_ |= other.read_by_valu_;
    from_salu_ |= other.from_salu_;
    from_valu_ |= other.from_valu_;
    return *this != before;
  }

  // Adds the counters that the instruction must wait for to `awaited`.
  void Pass(const Instruction& instruction, uint32_t& awaited) {
    const Sgprs vcc = SgprsIn({&kVcc, 1});
    const bool is_valu = instruction.is_valu();
    if (instruction.opcode.starts_with("s_load") || instruction.opcode.starts_with("s_buffer") ||
        instruction.opcode.starts_with("buffer_")) {
      from_salu_ = from_valu_ = {};
      return;
    }
    if (!is_valu && instruction.unit != Unit::kScalar) return;
    const Sgprs read = SgprsIn(instruction.sources()) | SgprsIn({&instruction.hidden_source, 1});
    const auto settle = [&](Counter counter, Sgprs& unfinished, const Sgprs& covered) {
      // A scalar read waits for a VALU's write by itself.
      const bool is_checked = !is_valu && counter != Counter::kScalarResults;
      const auto bits = static_cast<uint32_t>(counter);
      if (!is_checked && (read & unfinished & covered).any()) awaited |= bits;
      if ((awaited & bits) != 0 || instruction.Awaits(counter) ||
          (is_checked && (read & covered).any())) {
        unfinished &= ~covered;
      }
    };
    settle(Counter::kScalarResults, from_salu_, ~Sgprs());
    settle(Counter::kVectorSgprs, from_valu_, ~vcc);
    settle(Counter::kVectorVcc, from_valu_, vcc);

    if (is_valu) read_by_valu_ |= WholePairs(read);
    const Sgprs written = SgprsIn(instruction.results()) & read_by_valu_;
    (is_valu ? from_valu_ : from_salu_) |= written;
    (is_valu ? from_salu_ : from_valu_) &= ~(written & vcc);
  }

  bool operator==(const SgprState&) const = default;

 private:
  bool is_reached_ = false;
  Sgprs read_by_valu_;
  Sgprs from_salu_;
  Sgprs from_valu_;
};

void AwaitSgprs(std::span<Node> nodes) {
  std::vector<SgprState> before(nodes.size());
  std::vector<uint32_t> awaited(nodes.size());
  std::set<size_t> changed = {0};
  while (!nodes.empty() && !changed.empty()) {
    const size_t index = changed.extract(changed.begin()).value();
    SgprState state = before[index];
    state.Pass(nodes[index].instruction, awaited[index]);
    for (const size_t next : nodes[index].successors) {
      if (before[next].Add(state)) changed.insert(next);
    }
  }
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (awaited[i] == 0) continue;
    nodes[i].Mend(Format("s_wait_alu {}", 0xffff & ~awaited[i]),
                  "a new value is read from an SGPR that a VALU has read");
  }
}

}  // namespace

void MendRdnaHazards(const Chip& chip, std::span<Node> nodes) {
  std::vector<bool> waits(nodes.size());
  const bool has_slow_transcendentals = chip.name.starts_with("gfx110");
  // These waits go first, since the repair of a permute reads a register.
  for (size_t i = 0; i < nodes.size() && has_slow_transcendentals; ++i) {
    if (nodes[i].instruction.is_transcendental) AwaitTranscendental(nodes, i, waits);
  }
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (IsProduct(nodes[i].instruction)) SeparateProducts(nodes, i);
    if (nodes[i].instruction.opcode.starts_with("v_cmpx")) SeparatePermute(nodes, i);
  }
  if (chip.rdna >= 4) AwaitSgprs(nodes);
}

}  // namespace jitattn::amd
