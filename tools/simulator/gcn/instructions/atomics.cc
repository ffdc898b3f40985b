// Atomics on global memory, buffers and LDS. Lanes take their turns in order.

#include <algorithm>
#include <format>

#include "tools/simulator/gcn/decoder.h"
#include "tools/simulator/gcn/instructions/addressing.h"

namespace jitattn::sim::gcn {
namespace {

using u32 = uint32_t;
using i32 = int32_t;
using u64 = uint64_t;

struct Atomic {
  std::string_view name;
  std::string_view lds_name;  // With {} where the form that returns has "_rtn".
  u64 (*update)(u64 old, u64 data);
  uint32_t bytes = 4;
};

template <bool kFlushes>
u64 AddFloat(u64 old, u64 data) {
  const auto flushed = [](u32 bits) { return kFlushes ? FlushSubnormal(bits, kFloat32) : bits; };
  return flushed(
      std::bit_cast<u32>(std::bit_cast<float>(flushed(old)) + std::bit_cast<float>(flushed(data))));
}

constexpr Atomic kAtomics[] = {
    {"add", "add{}_u32", [](u64 old, u64 data) { return old + data; }},
    {"add_x2", "add{}_u64", [](u64 old, u64 data) { return old + data; }, 8},
    {"sub", "sub{}_u32", [](u64 old, u64 data) { return old - data; }},
    {"and", "and{}_b32", [](u64 old, u64 data) { return old & data; }},
    {"or", "or{}_b32", [](u64 old, u64 data) { return old | data; }},
    {"xor", "xor{}_b32", [](u64 old, u64 data) { return old ^ data; }},
    {"smin", "min{}_i32", [](u64 old, u64 data) -> u64 { return std::min<i32>(old, data); }},
    {"smax", "max{}_i32", [](u64 old, u64 data) -> u64 { return std::max<i32>(old, data); }},
    {"umin", "min{}_u32", [](u64 old, u64 data) { return std::min(old, data); }},
    {"umax", "max{}_u32", [](u64 old, u64 data) { return std::max(old, data); }},
    {"inc", "inc{}_u32", [](u64 old, u64 data) { return old >= data ? 0 : old + 1; }},
    {"add_f32", "add{}_f32", AddFloat<false>},
    {"swap", "", [](u64, u64 data) { return data; }},
    {"cmpswap", "", [](u64 old, u64 data) { return old == data >> 32 ? data : old; }},
};

// Returns what was there.
u64 Update(Wave& wave, const Atomic& atomic, const Operand& data, int lane, std::byte* memory) {
  u64 old = 0;
  u64 value = 0;
  std::memcpy(&old, memory, atomic.bytes);
  Gather(wave, data.first, lane, reinterpret_cast<std::byte*>(&value), 4 * data.count);
  value = atomic.update(old, value);
  std::memcpy(memory, &value, atomic.bytes);
  return old;
}

Instruction OnMemory(Statement& statement, const Chip& chip, std::string_view space,
                     Atomic atomic) {
  const bool returns = statement.modifiers.contains("glc") || statement.modifiers.contains("sc0") ||
                       statement.text.find("_RETURN") != std::string::npos;
  const bool is_buffer = space == "buffer";
  TakeCachePolicy(statement);
  if (is_buffer) statement.Take("offen");
  // A buffer's result replaces its data.
  statement.ExpectOperands(is_buffer || returns ? 4 : 3);
  std::vector<Operand> where(statement.operands.begin() + (is_buffer || returns ? 1 : 0),
                             statement.operands.end());
  const Operand result = statement.operands[0];
  const Operand data = is_buffer ? result : where[1];
  if (!is_buffer) where.erase(where.begin() + 1);
  // See FeatureMemoryAtomicFAddF32DenormalSupport in LLVM.
  if (atomic.name == "add_f32" && chip.cdna == 2) atomic.update = AddFloat<true>;

  Operation run = [=, addressing = AddressingOf(space, where, statement.TakeInteger("offset"),
                                                chip)](Wave& wave) {
    const int first_lane = std::countr_zero(wave.exec());
    ForEachLane(wave, addressing, atomic.bytes, true, [&](const BadAccess& access, std::byte* at) {
      if (access.address % atomic.bytes != 0 && access.bytes > 0) {
        ThrowAccessFault(FaultKind::kMisaligned, access);
      }
      const u64 old =
          access.bytes == atomic.bytes ? Update(wave, atomic, data, access.lane, at) : 0;
      if (!returns) return;
      Scatter(wave, result.first, access.lane, reinterpret_cast<const std::byte*>(&old),
              atomic.bytes);
      if (access.lane == first_lane) NotePoll(wave, access.address, old);
    });
  };
  if (returns) return Load(std::move(run), Queue::kVectorMemory, statement, "atomic");
  return {std::move(run), "atomic", StoreQueue(chip)};
}

Instruction OnLds(Statement& statement, const Atomic& atomic, bool returns) {
  const int first = returns ? 1 : 0;
  statement.ExpectOperands(first + 2);
  Operation run = [=, x = statement.operands,
                   offset = statement.TakeInteger("offset")](Wave& wave) {
    for (int lane : SetBits(wave.exec())) {
      const u32 address = wave.Vector(x[first].first)[lane] + offset;
      const u64 old =
          Update(wave, atomic, x[first + 1], lane,
                 wave.block.lds.UpdateAtomically(address, atomic.bytes, wave.AccessorOf(lane)));
      if (returns)
        Scatter(wave, x[0].first, lane, reinterpret_cast<const std::byte*>(&old), atomic.bytes);
      wave.counters().shared_bytes_written += atomic.bytes;
    }
  };
  Instruction instruction = returns ? Load(std::move(run), Queue::kLds, statement, "atomic")
                                    : Instruction{std::move(run), "atomic", Queue::kLds};
  instruction.smallest_lds_access = atomic.bytes;
  return instruction;
}

}  // namespace

void AddAtomics(Decoders& decoders) {
  for (const Atomic& atomic : kAtomics) {
    for (const std::string_view space : {"global", "buffer"}) {
      decoders[std::format("{}_atomic_{}", space, atomic.name)] = [=](Statement& statement,
                                                                      const Chip& chip) {
        return OnMemory(statement, chip, space, atomic);
      };
    }
    if (atomic.lds_name.empty()) continue;
    for (const std::string_view form : {"", "_rtn"}) {
      decoders["ds_" + std::vformat(atomic.lds_name, std::make_format_args(form))] =
          [=](Statement& statement, const Chip&) {
            return OnLds(statement, atomic, !form.empty());
          };
    }
  }
}

}  // namespace jitattn::sim::gcn
