// Loads and stores of global, buffer, private and scalar memory.

#include <format>

#include "tools/simulator/gcn/decoder.h"
#include "tools/simulator/gcn/instructions/addressing.h"

namespace jitattn::sim::gcn {
namespace {

// Each lane's bytes land side by side from M0, when the wave waits for them. The instruction's
// offset counts in both addresses. See section 9.1.9 of the CDNA3 and CDNA4 guides.
Instruction LoadIntoLds(const Addressing& addressing, uint32_t bytes, int64_t offset) {
  Instruction instruction{
      [=](Wave& wave) {
        ForEachLane(wave, addressing, bytes, false, [&](const BadAccess& access, std::byte* from) {
          const int lane = access.lane;
          Waits::Copy copy{
              static_cast<uint32_t>(wave.scalars[kM0] + offset + lane * bytes), bytes, lane, {}};
          std::memcpy(copy.data.data(), from, access.bytes);
          wave.block.lds.StartCopy(copy.address, bytes, wave.AccessorOf(lane));
          wave.waits.new_copies.push_back(copy);
          wave.counters().shared_bytes_written += bytes;
        });
      },
      "async_copy", Queue::kVectorMemory};
  instruction.smallest_lds_access = bytes;
  return instruction;
}

Operation StoreFrom(int data, const Addressing& addressing, DataFormat format) {
  return [=](Wave& wave) {
    ForEachLane(wave, addressing, format.bytes, true, [&](const BadAccess& access, std::byte* to) {
      std::array<std::byte, 16> bytes;
      format.Read(wave, data, access.lane, bytes.data());
      std::memcpy(to, bytes.data(), access.bytes);
    });
  };
}

Operation LoadInto(int data, const Addressing& addressing, DataFormat format, bool is_poll) {
  return [=](Wave& wave) {
    const int polling_lane = is_poll ? std::countr_zero(wave.exec()) : -1;
    ForEachLane(wave, addressing, format.bytes, false,
                [&](const BadAccess& access, std::byte* from) {
                  std::array<std::byte, 16> bytes{};
                  std::memcpy(bytes.data(), from, access.bytes);
                  format.Fill(wave, data, access.lane, bytes.data());
                  if (access.lane == polling_lane)
                    NotePoll(wave, access.address, wave.Vector(data)[access.lane]);
                });
  };
}

enum class Direction { kLoad, kStore, kIntoLds };

Instruction Transfer(Statement& statement, const Chip& chip, std::string_view space,
                     Direction direction, DataFormat format) {
  const bool is_coherent = TakeCachePolicy(statement);
  const bool is_buffer = space == "buffer";
  if (is_buffer) statement.Take("offen");
  if (is_buffer && statement.Take("lds")) direction = Direction::kIntoLds;
  statement.ExpectOperands((is_buffer ? 4 : 3) - (direction == Direction::kIntoLds ? 1 : 0));
  std::vector<Operand> where = statement.operands;
  const int data_index = direction == Direction::kStore && !is_buffer ? 1 : 0;
  if (direction != Direction::kIntoLds) where.erase(where.begin() + data_index);
  const int64_t offset = statement.TakeInteger("offset");
  const Addressing addressing = AddressingOf(space, where, offset, chip);
  if (direction == Direction::kIntoLds) {
    if (format.bytes != 4 && format.bytes != 16) statement.Refuse("the size is not simulated");
    return LoadIntoLds(addressing, format.bytes, offset);
  }

  Operand& data = statement.operands[data_index];
  data.part = format.BusyPart(chip, direction == Direction::kStore);
  if (direction == Direction::kStore) {
    return {StoreFrom(data.first, addressing, format), "store", StoreQueue(chip)};
  }
  return Load(LoadInto(data.first, addressing, format, is_coherent && space != "scratch"),
              Queue::kVectorMemory, statement);
}

Instruction LoadScalars(Statement& statement, DataFormat format) {
  statement.ExpectOperands(3);
  TakeCachePolicy(statement);
  return Load(
      [operands = statement.operands, offset = statement.TakeInteger("offset"),
       format](Wave& wave) {
        // The hardware drops an address's low bits without a word.
        const BadAccess access{"global", false,
                               wave.Scalar(operands[1]) + wave.Scalar(operands[2]) + offset,
                               format.bytes, 0};
        if (access.address % std::min(format.bytes, 4u) != 0) {
          ThrowAccessFault(FaultKind::kMisaligned, access);
        }
        const std::byte* from = RegionOf(wave, access).At(access.address);
        uint32_t* to = &wave.scalars[operands[0].first];
        if (format.bytes >= 4) {
          std::memcpy(to, from, format.bytes);
        } else {
          *to = format.Extended(from);
        }
      },
      Queue::kScalarMemory, statement);
}

// There are no caches here. Only RDNA4's guide says that a counter counts these (section 5.7.1).
void AddCacheControls(Decoders& decoders) {
  for (const std::string_view opcode :
       {"buffer_inv", "buffer_invl2", "buffer_wbl2", "buffer_wbinvl1", "buffer_wbinvl1_vol",
        "buffer_gl0_inv", "buffer_gl1_inv", "global_inv", "global_wb", "global_wbinv"}) {
    decoders[std::string(opcode)] = [opcode](Statement& statement, const Chip&) -> Instruction {
      TakeCachePolicy(statement);
      return {[](Wave&) {}, "barrier",
              opcode == "global_inv" ? Queue::kVectorMemory : Queue::kNone};
    };
  }
}

}  // namespace

void AddMemory(Decoders& decoders) {
  using enum Operand::Part;
  using Formats = std::map<std::string_view, DataFormat>;
  const auto add = [&](std::string_view verb, Direction direction, const Formats& formats) {
    for (const std::string_view space : {"global", "buffer", "scratch"}) {
      for (const auto& [name, format] : formats) {
        decoders[std::format("{}_{}_{}", space, verb, name)] = [=](Statement& statement,
                                                                   const Chip& chip) {
          return Transfer(statement, chip, space, direction, format);
        };
      }
    }
  };
  const Formats words = {{"dword", {4}}, {"dwordx2", {8}}, {"dwordx3", {12}}, {"dwordx4", {16}}};
  const Formats extended = {
      {"ubyte", {1}}, {"sbyte", {1, true}}, {"ushort", {2}}, {"sshort", {2, true}}};
  add("load", Direction::kLoad, words);
  add("load", Direction::kLoad, extended);
  add("load", Direction::kLoad,
      {{"ubyte_d16", {1, false, kLowHalf}},
       {"ubyte_d16_hi", {1, false, kHighHalf}},
       {"sbyte_d16", {1, true, kLowHalf}},
       {"sbyte_d16_hi", {1, true, kHighHalf}},
       {"short_d16", {2, false, kLowHalf}},
       {"short_d16_hi", {2, false, kHighHalf}}});
  add("load_lds", Direction::kIntoLds, words);
  add("store", Direction::kStore, words);
  add("store", Direction::kStore,
      {{"byte", {1}},
       {"byte_d16_hi", {1, false, kHighHalf}},
       {"short", {2}},
       {"short_d16_hi", {2, false, kHighHalf}}});
  for (const Formats& formats : {words, extended, {{"dwordx8", {32}}, {"dwordx16", {64}}}}) {
    for (const auto& [name, format] : formats) {
      decoders[std::format("s_load_{}", name)] = [format](Statement& statement, const Chip&) {
        return LoadScalars(statement, format);
      };
    }
  }
  AddCacheControls(decoders);
}

}  // namespace jitattn::sim::gcn
