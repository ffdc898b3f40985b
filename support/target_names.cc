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

// From NVIDIA's table of compute capabilities, ROCm's of GPU specifications, and LLVM's of AMD's
// processors.
constexpr auto kGpuTargets = std::to_array<GpuTarget>({
    {"sm_80", "a100 a30 a800"},
    {"sm_86", "a2 a10 a10g a16 a40 rtx3060 rtx3070 rtx3080 rtx3090 rtxa4000 rtxa5000 rtxa6000"},
    {"sm_89", "l4 l40 l40s rtx4060 rtx4070 rtx4080 rtx4090 rtx6000ada"},
    {"sm_90a", "h20 h100 h200 h800 gh200"},
    {"sm_100", "b200 gb200 b300 gb300"},
    {"sm_120", "rtx5060 rtx5070 rtx5080 rtx5090 rtxpro6000"},
    {"gfx90a", "mi210 mi250 mi250x"},
    {"gfx942", "mi300a mi300x mi325x"},
    {"gfx950", "mi350x mi355x mi355"},
    {"gfx1100", "rx7900xtx rx7900xt rx7900gre w7900 w7800"},
    {"gfx1101", "rx7800xt rx7700xt rx7700 w7700 v710"},
    {"gfx1102", "rx7600 rx7600xt w7600 w7500"},
    {"gfx1103", "780m 760m 740m"},
    {"gfx1150", "890m 880m"},
    {"gfx1151", "8060s 8050s 8040s strixhalo ryzenaimax"},
    {"gfx1152", "860m"},
    {"gfx1153", ""},
    {"gfx1200", "rx9060 rx9060xt"},
    {"gfx1201", "rx9070 rx9070xt rx9070gre r9700 r9600d"},
});

// Brands, boards, memories and editions, none of which changes the instruction set.
bool IsIncidental(std::string_view word) {
  constexpr auto kWords = std::to_array<std::string_view>(
      {"nvidia", "amd", "geforce", "instinct", "pcie", "nvl", "oam", "ti", "super", "blackwell",
       "server", "workstation", "edition", "generation", "radeon", "graphics", "dual", "slot",
       "vf"});
  return std::ranges::count(kWords, word) > 0 || word.starts_with("sxm") ||
         word.starts_with("hbm") ||
         (word.ends_with("gb") && ParseInteger(word.substr(0, word.size() - 2)));
}

std::string Essence(std::string_view name) {
  const std::string lower = absl::AsciiStrToLower(name);
  std::string essence;
  for (const std::string_view word : absl::StrSplit(lower, absl::ByAnyChar(" _-"))) {
    // As in "Radeon AI PRO R9700", but not "RTX PRO 6000".
    const bool is_range = essence.empty() && (word == "ai" || word == "pro");
    if (!IsIncidental(word) && !is_range) essence += word;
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
  // ROCm calls one card "MI250X/MI250", and a target "gfx942:sramecc+:xnack-".
  std::string wanted = Essence(name.substr(0, name.find_first_of("/:")));
  // All of that range have one GPU, whatever their numbers.
  if (wanted.starts_with("ryzenaimax")) wanted = "ryzenaimax";
  // It is what PyTorch and nvidia-smi report for Hopper.
  if (wanted == "sm90") wanted = "sm90a";
  if (wanted == "sm100a" || wanted == "sm100f" || wanted == "sm103") wanted = "sm100";
  for (const GpuTarget& target : kGpuTargets) {
    if (wanted == Essence(target.name)) return target.name;
    for (const std::string_view product : absl::StrSplit(target.products, ' ', absl::SkipEmpty())) {
      if (wanted == product || "rx" + wanted == product) return target.name;
    }
  }
  return std::nullopt;
}

std::string GpuTargetChoices() {
  std::vector<std::string> choices;
  choices.reserve(kGpuTargets.size());
  for (const auto& [name, products] : kGpuTargets) {
    choices.emplace_back(name);
    if (!products.empty())
      choices.back() += Format(" ({})", absl::StrReplaceAll(products, {{" ", ", "}}));
  }
  return Alternatives(choices);
}

}  // namespace jitattn
