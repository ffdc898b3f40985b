// Instructions that move data between lanes, or between the halves of a pair.

#include "tools/simulator/gcn/instructions/dpp.h"
#include "tools/simulator/gcn/instructions/lanewise.h"

namespace jitattn::sim::gcn {
namespace {

// `run` takes the wave and the operands.
template <typename Run>
auto Shuffle(size_t count, Run run) {
  return [=](Statement& statement, const Chip&) -> Instruction {
    statement.ExpectOperands(count);
    return {[run, operands = statement.operands](Wave& wave) { run(wave, operands); }, "shuffle"};
  };
}

using Operands = const std::vector<Operand>&;

// Each odd row of the first register changes places with the even row before it in the second.
template <int kRow>
void SwapRows(Wave& wave, Operands operands) {
  Row first = wave.Vector(operands[0].first);
  Row second = wave.Vector(operands[1].first);
  for (int lane = 0; lane < kMostLanes; ++lane) {
    if ((lane & kRow) != 0) std::swap(first[lane], second[lane - kRow]);
  }
  wave.SetVector(operands[0].first, first);
  wave.SetVector(operands[1].first, second);
}

void Permute(Wave& wave, const LaneMap& map, const Operand& result, const Operand& source) {
  Row values;
  const u64 writers = map.Apply(wave, wave.Vector(source.first), values);
  wave.SetVector(result.first, values, writers);
}

// Each lane reads the lane that its four bits of two SGPRs name, in its own row or the other one.
template <int kOtherRow>
Instruction PermuteRows(Statement& statement, const Chip& /*chip*/) {
  statement.ExpectOperands(4);
  return {[x = statement.operands, flags = statement.TakeBits("op_sel")](Wave& wave) {
            const u64 places = static_cast<u32>(wave.Scalar(x[2])) | wave.Scalar(x[3]) << 32;
            LaneMap map{.fills_with_zero = (flags & 2) != 0,
                        .reads_inactive_lanes = (flags & 1) != 0};
            for (int lane = 0; lane < wave.lanes; ++lane) {
              map.from[lane] = ((lane & ~15) ^ kOtherRow) | (places >> 4 * (lane & 15) & 15);
            }
            Permute(wave, map, x[0], x[1]);
          },
          "shuffle"};
}

// These two go through the LDS unit without touching its memory. An inactive lane gives zero.
Instruction BackwardPermute(Statement& statement, const Chip& /*chip*/) {
  statement.ExpectOperands(3);
  return Load(
      [x = statement.operands, offset = statement.TakeInteger("offset")](Wave& wave) {
        LaneMap map{.fills_with_zero = true};
        for (int lane = 0; lane < wave.lanes; ++lane) {
          map.from[lane] = (wave.Vector(x[1].first)[lane] + offset) / 4 & (wave.lanes - 1);
        }
        Permute(wave, map, x[0], x[2]);
      },
      Queue::kLds, statement, "shuffle");
}

Instruction Swizzle(Statement& statement, const Chip& /*chip*/) {
  statement.ExpectOperands(2);
  statement.Take("offset");
  const int pattern = statement.first_word & 0xffff;
  if (pattern >= 0xc000) statement.Refuse("rotations and FFT swizzles are not simulated");
  LaneMap map{.fills_with_zero = true};
  for (int lane = 0; lane < kMostLanes; ++lane) {
    map.from[lane] = pattern >= 0x8000
                         ? (lane & ~3) | (pattern >> 2 * (lane & 3) & 3)
                         : (lane & 32) | ((((lane & pattern) | pattern >> 5) ^ pattern >> 10) & 31);
  }
  return Load([map, x = statement.operands](Wave& wave) { Permute(wave, map, x[0], x[1]); },
              Queue::kLds, statement, "shuffle");
}

void SwapHalves(Wave& wave, Operands x) {
  const auto shift = [&](int i) { return x[i].part == Operand::Part::kHighHalf ? 16 : 0; };
  const std::array before = {wave.Vector(x[0].first), wave.Vector(x[1].first)};
  for (int to = 0; to < 2; ++to) {
    Row row = wave.Vector(x[to].first);
    for (int lane = 0; lane < wave.lanes; ++lane) {
      row[lane] = (row[lane] & ~(0xffffu << shift(to))) |
                  (before[1 - to][lane] >> shift(1 - to) & 0xffff) << shift(to);
    }
    wave.SetVector(x[to].first, row);
  }
}

// One half of each source.
Instruction MovePair(Statement& statement, const Chip& /*chip*/) {
  const u32 uppers = statement.TakeBits("op_sel");
  return DecodeLanewise(
      statement, {{64, 64}, 64, false, false, "move"}, OverLanes([=](u64 a, u64 b) {
        return (a >> 32 * (uppers & 1) & UINT32_MAX) | b >> 16 * (uppers & 2) << 32;
      }));
}

// Counts the bits of half a mask that belong to earlier lanes.
template <int kFirstLane>
Instruction CountEarlier(Statement& statement, const Chip& /*chip*/) {
  return DecodeLanewise(statement, {{32, 32}, 32, false, false, "integer"},
                        [](const Wave&, const Inputs& in, Outputs& out) {
                          for (int lane = 0; lane < kMostLanes; ++lane) {
                            const u32 earlier = ((u64{1} << lane) - 1) >> kFirstLane;
                            out[0][lane] = std::popcount((*in[0])[lane] & earlier) + (*in[1])[lane];
                          }
                        });
}

}  // namespace

void AddCrossLane(Decoders& decoders) {
  decoders["v_readfirstlane_b32"] = Shuffle(2, [](Wave& wave, Operands x) {
    wave.SetScalar(x[0], wave.Vector(x[1].first)[std::countr_zero(wave.exec()) % wave.lanes]);
  });
  decoders["v_readlane_b32"] = Shuffle(3, [](Wave& wave, Operands x) {
    wave.SetScalar(x[0], wave.Vector(x[1].first)[wave.Scalar(x[2]) % wave.lanes]);
  });
  decoders["v_writelane_b32"] = Shuffle(3, [](Wave& wave, Operands x) {
    wave.Vector(x[0].first)[wave.Scalar(x[2]) % wave.lanes] = wave.Scalar(x[1]);
  });
  decoders["v_swap_b32"] = Shuffle(2, [](Wave& wave, Operands x) {
    const Row first = wave.Vector(x[0].first);
    wave.SetVector(x[0].first, wave.Vector(x[1].first));
    wave.SetVector(x[1].first, first);
  });
  decoders["v_permlane16_swap_b32"] = Shuffle(2, SwapRows<16>);
  decoders["v_permlane32_swap_b32"] = Shuffle(2, SwapRows<32>);
  decoders["v_swap_b16"] = Shuffle(2, SwapHalves);
  decoders["v_permlane16_b32"] = PermuteRows<0>;
  decoders["v_permlanex16_b32"] = PermuteRows<16>;
  decoders["ds_swizzle_b32"] = Swizzle;
  decoders["ds_bpermute_b32"] = BackwardPermute;
  decoders["v_pk_mov_b32"] = MovePair;
  decoders["v_mbcnt_lo_u32_b32"] = CountEarlier<0>;
  decoders["v_mbcnt_hi_u32_b32"] = CountEarlier<32>;
}

}  // namespace jitattn::sim::gcn
