#include "support/target_names.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <array>

#include "support/text.h"

namespace jitattn {
namespace {

struct GpuTarget {
  std::string_view name;
  std::string_view products;
};

// From NVIDIA's table of compute capabilities, and ROCm's of GPU specifications.
constexpr auto kGpuTargets = std::to_array<GpuTarget>({
    {"sm_80", "a100 a30 a800"},
    {"sm_86", "a2 a10 a10g a16 a40 rtx3060 rtx3070 rtx3080 rtx3090 rtxa4000 rtxa5000 rtxa6000"},
    {"sm_89", "l4 l40 l40s rtx4060 rtx4070 rtx4080 rtx4090 rtx6000ada"},
    {"sm_90a", "h20 h100 h200 h800 gh200"},
    {"sm_100", "b200 gb200"},
    {"sm_120", "rtx5060 rtx5070 rtx5080 rtx5090 rtxpro6000"},
    {"gfx90a", "mi210 mi250 mi250x"},
    {"gfx942", "mi300a mi300x mi325x"},
    {"gfx950", "mi350x mi355x"},
});

// Brands, boards, memories and editions, none of which changes the instruction set.
bool IsIncidental(std::string_view word) {
  constexpr auto kWords = std::to_array<std::string_view>(
      {"nvidia", "amd", "geforce", "instinct", "pcie", "nvl", "oam", "ti", "super", "blackwell",
       "server", "workstation", "edition", "generation"});
  return std::ranges::count(kWords, word) > 0 || word.starts_with("sxm") ||
         word.starts_with("hbm") ||
         (word.ends_with("gb") && ParseInteger(word.substr(0, word.size() - 2)));
}

std::string Essence(std::string_view name) {
  const std::string lower = absl::AsciiStrToLower(name);
  std::string essence;
  for (const std::string_view word : absl::StrSplit(lower, absl::ByAnyChar(" _-"))) {
    if (!IsIncidental(word)) essence += word;
  }
  return essence;
}

}  // namespace

std::vector<std::string> GpuTargets() {
  std::vector<std::string> names;
  names.reserve(kGpuTargets.size());
  for (const GpuTarget& target : kGpuTargets) names.emplace_back(target.name);
  return names;
}

std::optional<std::string_view> FindGpuTarget(std::string_view name) {
  // ROCm calls one card "MI250X/MI250".
  std::string wanted = Essence(name.substr(0, name.find('/')));
  // It is what PyTorch and nvidia-smi report for Hopper.
  if (wanted == "sm90") wanted = "sm90a";
  for (const GpuTarget& target : kGpuTargets) {
    if (wanted == Essence(target.name)) return target.name;
    for (const std::string_view product : absl::StrSplit(target.products, ' ')) {
      if (wanted == product) return target.name;
    }
  }
  return std::nullopt;
}

std::string GpuTargetChoices() {
  std::vector<std::string> choices;
  choices.reserve(kGpuTargets.size());
  for (const auto& [name, products] : kGpuTargets)
    choices.push_back(Format("{} ({})", name, absl::StrReplaceAll(products, {{" ", ", "}})));
  return Alternatives(choices);
}

}  // namespace jitattn
