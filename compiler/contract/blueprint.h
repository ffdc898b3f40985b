#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <string>
#include <string_view>

namespace jitattn {

// Which Routine a blueprint asks for. On one chip, a later one is the more capable.
enum class RoutineId : int32_t {
  kUnit,     // Plain multiply-adds. Takes every problem.
  kDot,      // The same for a few rows, with a CPU's lanes along the depth.
  kMma,      // NVIDIA's matrix instructions.
  kWgmma,    // Their asynchronous ones, with a producer that feeds consumers.
  kMfma,     // The matrix instructions of AMD's CDNA chips.
  kWmma,     // Those of its RDNA chips.
  kTcgen05,  // NVIDIA's products that one thread starts, with sums in tensor memory.
};

std::string_view Name(RoutineId routine);

// Every choice that changes a kernel's code but not what it computes.
//
// A block of `block_q` rows is shared out among `warps` warps, which walk their streams `block_k`
// rows at a time. In attention those are queries and keys. A CPU's warps are strips of rows that
// one thread takes in turn.
struct Blueprint {
  RoutineId routine = RoutineId::kUnit;
  int block_q = 0;
  int block_k = 0;
  int warps = 1;
  int lanes = 1;   // SIMD lanes in one value.
  int unroll = 1;  // The width of a microkernel.
  int stages = 0;  // Buffers that a stream passes through; with none it is read where it lies.

  // The rest are optional, and kKnobs says who decides on each.
  int pack = 0;        // A block takes all the query heads of a KV head, so they share its keys.
  int split = 0;       // Streams are split until each SM or core has this many blocks.
  int slices = 1;      // Warps that share a strip of rows, each with a part of the sums' columns.
  int defer = 0;       // The sums are rescaled only when a row's maximum has grown a lot.
  int pairs = 0;       // A CPU multiplies in bf16, two steps of the depth in one instruction.
  int fused = 0;       // The backward pass finds dK and dV together, and the weights once for both.
  int block_n = 0;     // The columns in a block of a matmul.
  int overlap = 0;     // A block's softmax runs while the block before it is multiplied by V.
  int turns = 0;       // Consumers take turns at the tensor cores.
  int persistent = 0;  // One block on each SM walks the work items.
  int square = 0;      // The side of an MFMA's result: 16 or 32.
  int waves = 0;       // How many warps must fit on a SIMD, which caps their registers.
  int relay = 0;       // The blocks that find dK and dV add up dQ too, one after another.
  int gather = 0;      // A producer brings through its registers what it cannot copy.
  int fp8 = 0;         // fp8 is multiplied as it is, and the weights are rounded to it.
  int queue = 0;       // Work items are taken longest first, from a queue.
  int rough_tanh = 0;  // A softcap uses the chip's tanh instruction.
  int outbox = 0;   // The result has a buffer of its own, so the next item's rows can come early.
  int direct = 0;   // Streams are loaded straight into LDS.
  int stagger = 0;  // Half the waves multiply while the others weigh.
  int xcd = 0;      // Blocks that share streams are numbered so that they share an L2 cache.
  int ordered = 0;  // The dot routine adds in the order of the unit routine, and so has its bits.
  int poly = 0;     // So many of every 16 exponentials come from a polynomial.
  int correct = 0;  // Warps of their own rescale the sums, while the consumers go on.
  int tma = 0;      // Streams come by TMA, with no producer.

  int warp_rows() const { return block_q * slices / warps; }
  // In the dot routine each warp has streams of its own, and so a group of rows of its own.
  int groups() const { return routine == RoutineId::kDot ? warps : 1; }
  int group_rows() const { return block_q / groups(); }
  bool has_producer() const {
    return routine == RoutineId::kWgmma || routine == RoutineId::kTcgen05;
  }
  auto operator<=>(const Blueprint&) const = default;
};

using Knob = int Blueprint::*;

struct KnobInfo {
  // Who must list the knob, in Needs::knobs or Routine::knobs(), before it may leave its least
  // value. Those that nobody need list are always in a blueprint's text.
  enum Listed : uint8_t { kByNobody = 0, kByOperation = 1, kByRoutine = 2, kByBoth = 3 };

  std::string_view key;
  Knob knob;
  int least;
  int most;
  Listed listed = kByNobody;
};

// In the order of the text, which caches store. A new one goes last, and its least value must keep
// the meaning of older texts.
inline constexpr auto kKnobs = std::to_array<KnobInfo>({
    {"bq", &Blueprint::block_q, 1, 1024},
    {"bn", &Blueprint::block_n, 0, 1024, KnobInfo::kByOperation},
    {"bk", &Blueprint::block_k, 1, 1024},
    {"warps", &Blueprint::warps, 1, 32},
    {"lanes", &Blueprint::lanes, 1, 16},
    {"unroll", &Blueprint::unroll, 1, 32},
    {"stages", &Blueprint::stages, 0, 8},
    {"pack", &Blueprint::pack, 0, 1, KnobInfo::kByBoth},
    {"split", &Blueprint::split, 0, 64, KnobInfo::kByBoth},
    {"slices", &Blueprint::slices, 1, 8, KnobInfo::kByBoth},
    {"overlap", &Blueprint::overlap, 0, 1, KnobInfo::kByBoth},
    {"turns", &Blueprint::turns, 0, 1, KnobInfo::kByBoth},
    {"defer", &Blueprint::defer, 0, 1, KnobInfo::kByBoth},
    {"persistent", &Blueprint::persistent, 0, 1, KnobInfo::kByBoth},
    {"tile", &Blueprint::square, 0, 32, KnobInfo::kByRoutine},
    {"waves", &Blueprint::waves, 0, 8, KnobInfo::kByRoutine},
    {"fused", &Blueprint::fused, 0, 1, KnobInfo::kByOperation},
    {"pairs", &Blueprint::pairs, 0, 1, KnobInfo::kByRoutine},
    {"relay", &Blueprint::relay, 0, 1, KnobInfo::kByBoth},
    {"gather", &Blueprint::gather, 0, 1, KnobInfo::kByRoutine},
    {"fp8", &Blueprint::fp8, 0, 1, KnobInfo::kByRoutine},
    {"queue", &Blueprint::queue, 0, 1, KnobInfo::kByBoth},
    {"tanh", &Blueprint::rough_tanh, 0, 1, KnobInfo::kByBoth},
    {"outbox", &Blueprint::outbox, 0, 1, KnobInfo::kByBoth},
    {"direct", &Blueprint::direct, 0, 1, KnobInfo::kByRoutine},
    {"stagger", &Blueprint::stagger, 0, 1, KnobInfo::kByBoth},
    {"xcd", &Blueprint::xcd, 0, 1, KnobInfo::kByBoth},
    {"ordered", &Blueprint::ordered, 0, 1, KnobInfo::kByRoutine},
    {"poly", &Blueprint::poly, 0, 8, KnobInfo::kByBoth},
    {"correct", &Blueprint::correct, 0, 1, KnobInfo::kByBoth},
    {"tma", &Blueprint::tma, 0, 1, KnobInfo::kByRoutine},
});
static_assert(sizeof(Blueprint) == (kKnobs.size() + 1) * sizeof(int), "a knob is not in kKnobs");

// "routine=unit,bq=128,bk=64,warps=2,lanes=16,unroll=6,stages=1"
std::string ToText(const Blueprint& blueprint);
Blueprint ParseBlueprint(std::string_view text);

}  // namespace jitattn
