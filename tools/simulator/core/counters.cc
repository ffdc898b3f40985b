#include "tools/simulator/core/counters.h"

#include <algorithm>
#include <array>
#include <bit>
#include <format>
#include <map>
#include <utility>

#include "tools/simulator/core/set_bits.h"

namespace jitattn::sim {
namespace {

constexpr uint32_t kBanks = 32;
constexpr uint32_t kBankBytes = 4;
constexpr uint32_t kSectorBytes = 32;
constexpr int kMaxLanes = 64;

constexpr std::pair<std::string_view, uint64_t Counters::*> kFields[] = {
    {"executed", &Counters::executed},
    {"shared_wavefronts", &Counters::shared_wavefronts},
    {"ideal_shared_wavefronts", &Counters::ideal_shared_wavefronts},
    {"global_sectors", &Counters::global_sectors},
    {"ideal_global_sectors", &Counters::ideal_global_sectors},
    {"global_bytes_read", &Counters::global_bytes_read},
    {"global_bytes_written", &Counters::global_bytes_written},
    {"shared_bytes_read", &Counters::shared_bytes_read},
    {"shared_bytes_written", &Counters::shared_bytes_written},
    {"tensor_bytes_read", &Counters::tensor_bytes_read},
    {"tensor_bytes_written", &Counters::tensor_bytes_written},
    {"tensor_multiply_adds", &Counters::tensor_multiply_adds},
};

// Aligned accesses of one size overlap in all their banks or in none, so first words are enough.
int WavefrontsOfGroup(std::span<const uint64_t> addresses, uint64_t lanes, uint32_t banks) {
  uint64_t used = 0;
  for (int lane : SetBits(lanes))
    used |= uint64_t{1} << (addresses[lane] / kBankBytes & (banks - 1));
  if (std::popcount(used) == std::popcount(lanes)) return 1;
  std::array<std::array<uint32_t, kMaxLanes>, kMaxLanes> words;
  std::array<uint8_t, kMaxLanes> counts{};
  int busiest = 0;
  for (int lane : SetBits(lanes)) {
    uint32_t word = addresses[lane] / kBankBytes;
    uint32_t bank = word % banks;
    if (std::ranges::count(std::span(words[bank]).first(counts[bank]), word) != 0) continue;
    words[bank][counts[bank]++] = word;
    busiest = std::max<int>(busiest, counts[bank]);
  }
  return busiest;
}

// Counts nothing, and returns false, if the addresses turn out not to ascend.
bool CountAscendingSectors(std::span<const uint64_t> addresses, uint64_t lanes, uint32_t bytes,
                           Counters& counters) {
  uint64_t previous = addresses[std::countr_zero(lanes)];
  uint32_t distinct = 1;
  uint32_t sectors = 1;
  for (int lane : SetBits(lanes)) {
    const uint64_t address = addresses[lane];
    if (address < previous) return false;
    distinct += address != previous;
    sectors += (address ^ previous) >= kSectorBytes;
    previous = address;
  }
  counters.global_sectors += sectors;
  counters.ideal_global_sectors += (distinct * bytes + kSectorBytes - 1) / kSectorBytes;
  return true;
}

void Append(std::string& list, std::string_view item) {
  if (!list.empty()) list += ',';
  list += item;
}

std::string JsonFields(const Counters& counters) {
  std::string fields;
  for (auto [name, field] : kFields)
    Append(fields, std::format("\"{}\":{}", name, counters.*field));
  return fields;
}

}  // namespace

void Counters::NoteVariant(std::string variant) {
  if (std::ranges::count(variants, variant) == 0) variants.push_back(std::move(variant));
}

void CountWavefronts(std::span<const uint64_t> addresses, uint64_t lanes, uint32_t bytes,
                     Counters& counters) {
  const uint32_t group_size = kBanks * kBankBytes / std::max(bytes, kBankBytes);
  for (size_t first = 0; first < addresses.size(); first += group_size) {
    uint64_t group = lanes & (((uint64_t{1} << group_size) - 1) << first);
    if (group == 0) continue;
    counters.shared_wavefronts += WavefrontsOfGroup(addresses, group, kBanks);
    counters.ideal_shared_wavefronts += 1;
  }
}

void CountWavefronts(std::span<const uint64_t> addresses, uint64_t lanes,
                     std::span<const uint64_t> groups, uint32_t banks, Counters& counters) {
  for (const uint64_t group : groups) {
    if ((lanes & group) == 0) continue;
    counters.shared_wavefronts += WavefrontsOfGroup(addresses, lanes & group, banks);
    counters.ideal_shared_wavefronts += 1;
  }
}

void CountSectors(std::span<const uint64_t> addresses, uint64_t lanes, uint32_t bytes,
                  Counters& counters) {
  if (lanes == 0 || CountAscendingSectors(addresses, lanes, bytes, counters)) return;
  std::array<uint64_t, kMaxLanes> sorted;
  int count = 0;
  for (int lane : SetBits(lanes)) sorted[count++] = addresses[lane];
  std::sort(sorted.begin(), sorted.begin() + count);
  CountAscendingSectors(sorted, ~uint64_t{0} >> (kMaxLanes - count), bytes, counters);
}

std::string CountersToJson(std::string_view kernel, std::span<const SourceLine> source,
                           std::span<const Counters> counters) {
  Counters totals;
  std::map<std::string_view, uint64_t> executed_by_class;
  std::string instructions;
  for (size_t i = 0; i < counters.size(); ++i) {
    if (counters[i].executed == 0) continue;
    for (auto [name, field] : kFields) totals.*field += counters[i].*field;
    executed_by_class[source[i].category] += counters[i].executed;
    Append(instructions,
           std::format(R"({{"line":{},"text":{},"form":{},"class":"{}",{}}})", source[i].line,
                       JsonString(source[i].text), JsonString(source[i].form), source[i].category,
                       JsonFields(counters[i])));
  }
  std::string classes;
  for (auto [name, count] : executed_by_class)
    Append(classes, std::format("\"{}\":{}", name, count));
  return std::format(R"({{"kernel":{},"totals":{{{}}},"classes":{{{}}},"instructions":[{}]}})",
                     JsonString(kernel), JsonFields(totals), classes, instructions);
}

std::string JsonString(std::string_view text) {
  std::string quoted = "\"";
  for (unsigned char character : text) {
    if (character == '"' || character == '\\' || character < ' ' || character > '~') {
      quoted += std::format("\\u{:04x}", character);
    } else {
      quoted += static_cast<char>(character);
    }
  }
  return quoted + '"';
}

}  // namespace jitattn::sim
