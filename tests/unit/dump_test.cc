#include "compiler/codegen/comments.h"
#include "compiler/targets/amd/chips.h"
#include "compiler/targets/nvidia/chips.h"
#include "support/target_names.h"
#include "testing.h"

namespace jitattn {
namespace {

constexpr auto kNames = std::to_array<std::string_view>({"first", "second"});
constexpr std::string_view kListing = "f:\n\tadd a, b\n\tmul a, b\n\tsub a, b\n";

TEST(PhaseComments, MarkEachChangeOfLineAndNothingElse) {
  EXPECT_EQ(WithPhaseComments(kListing,
                              "f:\n.loc 1 2 0\n\tadd a, b\n.Ltmp0:\n.loc 1 0 0\n\tmul a, b\n"
                              ".loc 1 1 0\n\tsub a, b\n",
                              kNames, ";"),
            "f:\n\t; phase: second\n\tadd a, b\n\tmul a, b\n\t; phase: first\n\tsub a, b\n");
}

TEST(PhaseComments, AreLeftOutIfTheLocatedCodeDiffers) {
  for (const char* located : {".loc 1 1 0\n\tadd a, b\n", "\tadd a, b\n\tsub a, b\n\tmul a, b\n"}) {
    EXPECT_THAT(WithPhaseComments(kListing, located, kNames, ";"),
                testing::AllOf(testing::StartsWith("; No phases"), testing::EndsWith(kListing)));
  }
}

TEST(TargetNames, CoverEveryChip) {
  for (const auto& chip : nvidia::kChips) EXPECT_EQ(FindGpuTarget(chip.name), chip.name);
  for (const auto& chip : amd::kChips) EXPECT_EQ(FindGpuTarget(chip.name), chip.name);
}

}  // namespace
}  // namespace jitattn
