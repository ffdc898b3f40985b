// Reads and writes of LDS.

#include <bit>
#include <format>

#include "tools/simulator/core/set_bits.h"
#include "tools/simulator/gcn/decoder.h"
#include "tools/simulator/gcn/wave.h"

namespace jitattn::sim::gcn {
namespace {

// The lanes that LDS serves in one cycle, and the banks that they spread over.
struct Phases {
  Phases(const Chip& chip, uint32_t bytes, bool is_write)
      : banks(!is_write && bytes >= 8 ? chip.wide_read_banks : 32) {
    if (!is_write && bytes == 16 && chip.rdna < 4) {
      // Lanes 0-3 go with 20-23, and so on. Twice the banks serve two such groups at once.
      const std::vector<uint64_t> half =
          banks == 32 ? std::vector<uint64_t>{0x00f0000f, 0x000f00f0, 0xf0000f00, 0x0f00f000}
                      : std::vector<uint64_t>{0x0ff0f00f, 0xf00f0ff0};
      for (const uint64_t group : half) groups.insert(groups.end(), {group, group << 32});
      return;
    }
    const int size = 4 * banks / std::max(std::bit_ceil(bytes), 4u);
    for (int first = 0; first < kMostLanes; first += size) {
      groups.push_back(kAllLanes >> (kMostLanes - size) << first);
    }
  }

  uint32_t banks;
  std::vector<uint64_t> groups;
};

// One address and one value for each lane. An instruction makes one or two.
struct Access {
  uint32_t offset;
  int first;  // The value's register.
};

Lanes<uint64_t> AddressesOf(Wave& wave, const Row& base, uint32_t offset, const Phases& phases) {
  Lanes<uint64_t> addresses;
  for (int lane = 0; lane < kMostLanes; ++lane) addresses[lane] = base[lane] + offset;
  CountWavefronts(addresses, wave.exec(), phases.groups, phases.banks, wave.counters());
  return addresses;
}

// An access of three words is checked word by word.
template <uint32_t kBytes>
constexpr uint32_t kPiece = kBytes == 12 ? 4 : kBytes;

template <uint32_t kBytes>
void WriteLanes(Wave& wave, const Lanes<uint64_t>& addresses, int first, DataFormat format) {
  format.bytes = kPiece<kBytes>;
  for (int lane : SetBits(wave.exec())) {
    for (uint32_t at = 0; at < kBytes; at += kPiece<kBytes>) {
      std::byte data[kPiece<kBytes>];
      format.Read(wave, first + at / 4, lane, data);
      wave.block.lds.Write(addresses[lane] + at, data, wave.AccessorOf(lane));
    }
    wave.counters().shared_bytes_written += kBytes;
  }
}

template <uint32_t kBytes>
void ReadLanes(Wave& wave, const Lanes<uint64_t>& addresses, int first, DataFormat format) {
  format.bytes = kPiece<kBytes>;
  for (int lane : SetBits(wave.exec())) {
    for (uint32_t at = 0; at < kBytes; at += kPiece<kBytes>) {
      format.Fill(wave, first + at / 4, lane,
                  wave.block.lds.Read(addresses[lane] + at, kPiece<kBytes>, wave.AccessorOf(lane)));
    }
    wave.counters().shared_bytes_read += kBytes;
  }
}

// `stride` is zero for an instruction with one offset, and otherwise what its two count in.
template <uint32_t kBytes>
Instruction Move(Statement& statement, const Chip& chip, bool is_write, uint32_t stride,
                 DataFormat format = {kBytes}) {
  statement.ExpectOperands(is_write && stride != 0 ? 3 : 2);
  std::vector<Operand>& operands = statement.operands;
  operands[is_write ? 1 : 0].part = format.BusyPart(chip, is_write);
  std::vector<Access> accesses;
  for (uint32_t i = 0; i < (stride != 0 ? 2 : 1); ++i) {
    const uint32_t offset = stride != 0 ? stride * statement.TakeInteger(std::format("offset{}", i))
                                        : statement.TakeInteger("offset");
    accesses.push_back({offset, is_write ? operands[1 + i].first
                                         : operands[0].first + static_cast<int>(i * kBytes / 4)});
  }
  Operation run = [accesses, is_write, format, address = operands[is_write ? 0 : 1].first,
                   phases = Phases(chip, kBytes, is_write)](Wave& wave) {
    const Row base = wave.Vector(address);
    for (const auto [offset, first] : accesses) {
      (is_write ? WriteLanes<kBytes>
                : ReadLanes<kBytes>)(wave, AddressesOf(wave, base, offset, phases), first, format);
    }
  };
  Instruction instruction = is_write ? Instruction{std::move(run), "store", Queue::kLds}
                                     : Load(std::move(run), Queue::kLds, statement);
  instruction.smallest_lds_access = kPiece<kBytes>;
  return instruction;
}

// Each 16 lanes read the rows of a matrix 16 elements wide, and each gets a column.
template <typename Element>
Instruction ReadTransposed(Statement& statement, const Chip& chip) {
  constexpr int kInALane = 8 / sizeof(Element);
  Instruction instruction = Move<8>(statement, chip, false, 0);
  instruction.category = "matrix_load";
  instruction.run = [read = std::move(instruction.run),
                     first = statement.operands[0].first](Wave& wave) {
    if (wave.exec() != kAllLanes)
      throw Fault(FaultKind::kDivergence, 0, "all 64 lanes must take part");
    read(wave);
    Lanes<std::array<Element, kInALane>> held;
    for (int lane = 0; lane < kMostLanes; ++lane) {
      Gather(wave, first, lane, reinterpret_cast<std::byte*>(&held[lane]), 8);
    }
    for (int lane = 0; lane < kMostLanes; ++lane) {
      std::array<Element, kInALane> column;
      for (int row = 0; row < kInALane; ++row) {
        const int element = 16 * row + lane % 16;
        column[row] = held[lane / 16 * 16 + element / kInALane][element % kInALane];
      }
      Scatter(wave, first, lane, reinterpret_cast<std::byte*>(&column), 8);
    }
  };
  return instruction;
}

template <uint32_t kBytes>
void AddSize(Decoders& decoders) {
  const auto add = [&](bool is_write, std::string_view form, uint32_t stride) {
    decoders[std::format("ds_{}{}_{}{}", is_write ? "write" : "read", form,
                         kBytes < 4 && !is_write ? 'u' : 'b', 8 * kBytes)] =
        [=](Statement& statement, const Chip& chip) {
          return Move<kBytes>(statement, chip, is_write, stride);
        };
  };
  for (const bool is_write : {false, true}) {
    add(is_write, "", 0);
    if (kBytes != 4 && kBytes != 8) continue;
    add(is_write, "2", kBytes);
    add(is_write, "2st64", 64 * kBytes);
  }
}

// The signed reads, and the accesses to one half of a register.
template <uint32_t kBytes>
void AddNarrowForms(Decoders& decoders) {
  using enum Operand::Part;
  const auto add = [&](bool is_write, char type, std::string_view suffix, Operand::Part part) {
    decoders[std::format("ds_{}_{}{}{}", is_write ? "write" : "read", type, 8 * kBytes, suffix)] =
        [=](Statement& statement, const Chip& chip) {
          return Move<kBytes>(statement, chip, is_write, 0, {kBytes, type == 'i', part});
        };
  };
  add(false, 'i', "", kWhole);
  add(true, 'b', "_d16_hi", kHighHalf);
  for (const char type : {'u', 'i'}) {
    add(false, type, "_d16", kLowHalf);
    add(false, type, "_d16_hi", kHighHalf);
  }
}

}  // namespace

void AddLds(Decoders& decoders) {
  AddSize<1>(decoders);
  AddSize<2>(decoders);
  AddSize<4>(decoders);
  AddSize<8>(decoders);
  AddSize<12>(decoders);
  AddSize<16>(decoders);
  AddNarrowForms<1>(decoders);
  AddNarrowForms<2>(decoders);
  decoders["ds_read_b64_tr_b16"] = ReadTransposed<uint16_t>;
  decoders["ds_read_b64_tr_b8"] = ReadTransposed<uint8_t>;
}

}  // namespace jitattn::sim::gcn
