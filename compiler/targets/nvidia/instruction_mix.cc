#include "compiler/targets/nvidia/instruction_mix.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_split.h>

#include "compiler/targets/gpu/main_loop.h"
#include "compiler/targets/nvidia/disassembler.h"
#include "support/error.h"

namespace jitattn::nvidia {
namespace {

// The other resources are of use without it.
std::vector<std::string> LinesOfSass(const std::string& cubin) {
  try {
    return absl::StrSplit(Disassemble(cubin), '\n');
  } catch (const Error&) {
    return {};
  }
}

// Of a line such as "/*0a10*/  @!P0 BRA.U `(.L_x_3) ;".
std::string Opcode(std::string_view line) {
  line = absl::StripAsciiWhitespace(line.substr(line.find("*/") + 2));
  if (line.starts_with('@')) line = absl::StripAsciiWhitespace(line.substr(line.find(' ')));
  if (line.starts_with("MUFU.EX2")) return "EX2";
  return std::string(line.substr(0, line.find_first_of(" .;")));
}

Listing::Kind KindOf(const std::string& opcode, std::string_view line) {
  if (opcode.ends_with("MMA")) return Listing::Kind::kMatrix;
  if (opcode == "LDGSTS" || (opcode == "LDG" && absl::StrContains(line, ".128")))
    return Listing::Kind::kWideLoad;
  return opcode == "EX2" ? Listing::Kind::kExp : Listing::Kind::kOther;
}

}  // namespace

Resources InstructionMix(const std::string& cubin) {
  Listing listing;
  for (const std::string& whole : LinesOfSass(cubin)) {
    const std::string_view line = absl::StripAsciiWhitespace(whole);
    if (line.ends_with(':')) listing.AddLabel(line.substr(0, line.size() - 1));
    if (!line.starts_with("/*") || !line.ends_with(';')) continue;
    const std::string opcode = Opcode(line);
    listing.AddInstruction(opcode, KindOf(opcode, line));
    // A condition is a guard, or an operand.
    const Listing::Taken taken = line.find_first_of("@,") == std::string_view::npos
                                     ? Listing::Taken::kAlways
                                     : Listing::Taken::kSometimes;
    if (opcode == "EXIT") listing.AddBranchTo(opcode, taken);
    const size_t open = line.find("`(");
    if (opcode != "BRA" || open == std::string_view::npos) continue;
    listing.AddBranchTo(line.substr(open + 2, line.find(')', open) - open - 2), taken);
  }
  return listing.MainLoopMix();
}

}  // namespace jitattn::nvidia
