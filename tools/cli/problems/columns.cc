#include "tools/cli/problems/columns.h"

#include <absl/container/flat_hash_map.h>
#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <charconv>

#include "ir/problem/problem_text.h"
#include "support/error.h"
#include "tools/cli/problems/foreign_columns.h"

namespace jitattn::cli {
namespace {

using Names = absl::flat_hash_map<std::string, std::string>;

// "Head Dim" and "head_dim" are "headdim".
std::string Squeezed(std::string_view heading) {
  std::string name = absl::AsciiStrToLower(heading);
  std::erase_if(name, [](char c) { return c == ' ' || c == '_' || c == '-' || c == '#'; });
  return name;
}

Names MakeUsualNames() {
  Names names;
  for (const std::string& key : ProblemKeys()) names[Squeezed(key)] = key;
  for (const std::string_view key :
       {kSpecColumn, kNameColumn, kTagColumn, kIgnoredColumn, kKvDTypeColumn, kWindowLengthColumn,
        kMaskKindColumn, kPassColumn, kLatentDimColumn, kRotaryDimColumn, kRoutineColumn,
        kTransposeAColumn, kTransposeBColumn}) {
    names[Squeezed(key)] = key;
  }
  for (const auto& [key, others] : Names{
           {"b", "batch batchsize"},
           {"h", "hq heads nhead nheads nheadq nheadsq qheads numheads numqheads numqoheads"},
           {"hkv", "hk kvheads nheadk nheadsk numkheads numkvheads"},
           {"sq", "sqo seqlen seqlenq qseqlen qlen qolen qtokens nctx nctxq"},
           {"sk", "skv seqlenk seqlenkv kvseqlen kvlen nctxk"},
           {"d", "headdim headdimqk headsize headsz dhead hdim hdimq"},
           {"dv", "headdimv headdimvo dheadv hdimv"},
           {"dtype", "qdtype datatype"},
           {"causal", "iscausal"},
           {std::string(kKvDTypeColumn), "kvcachedtype"},
       }) {
    for (const std::string_view other : absl::StrSplit(others, ' '))
      names[std::string(other)] = key;
  }
  return names;
}

const Names& UsualNames() {
  static const Names names = MakeUsualNames();
  return names;
}

bool IsDigits(std::string_view text) {
  return !text.empty() && std::ranges::all_of(text, absl::ascii_isdigit);
}

bool IsGrouped(const std::vector<std::string_view>& groups) {
  return groups.size() > 1 && std::ranges::all_of(groups, IsDigits) && groups[0].size() <= 3 &&
         groups[0][0] != '0' &&
         std::all_of(groups.begin() + 1, groups.end(),
                     [](std::string_view group) { return group.size() == 3; });
}

}  // namespace

bool IsMatmulDim(std::string_view key) { return key == "m" || key == "n" || key == "k"; }

void Columns::Name(std::string_view assignment) {
  const size_t equals = assignment.rfind('=');
  const std::string_view heading = assignment.substr(0, equals);
  Require(equals != std::string_view::npos && !Squeezed(heading).empty(),
          "--column is '{}'; use HEADING=KEY, as in n_kv=hkv", assignment);
  const std::string key = Squeezed(assignment.substr(equals + 1));
  Require(
      UsualNames().contains(key),
      "--column is '{}'; after the =, put a field of a problem, such as b, h, hkv, sq, sk, d or "
      "dtype, or else name, tag, problem or ignore",
      assignment);
  Require(named_.emplace(Squeezed(heading), Naming{std::string(heading), key}).second,
          "--column names '{}' twice", heading);
}

Columns Columns::Without(const std::vector<std::string>& headings) const {
  Columns rest = *this;
  for (const std::string& heading : headings) rest.named_.erase(Squeezed(heading));
  return rest;
}

std::vector<std::string> Columns::named() const {
  std::vector<std::string> headings;
  headings.reserve(named_.size());
  for (const auto& [squeezed, naming] : named_) headings.push_back(naming.heading);
  return headings;
}

std::vector<std::string> Columns::KeysOf(const std::vector<std::string>& headings) const {
  const Names& usual = UsualNames();
  // The IREE benchmark's. Elsewhere, M and N mean other things.
  static const Names iree = {{"m", "sq"}, {"k2", "sk"}, {"k1", "d"}, {"n", "dv"}};
  std::vector<std::string> keys(headings.size());
  std::ranges::transform(headings, keys.begin(), [&](const std::string& heading) {
    const std::string squeezed = Squeezed(heading);
    const auto found = named_.find(squeezed);
    return found == named_.end() ? squeezed : found->second.key;
  });
  const auto has = [&](std::string_view key) { return std::ranges::count(keys, key) > 0; };
  const auto means = [&](const char* key) {
    return std::ranges::any_of(keys, [&](const std::string& each) {
      return usual.contains(each) && usual.at(each) == key;
    });
  };
  const bool is_iree = has("k1") && has("k2");
  const bool is_matmul = has("m") && has("n") && has("k") && (has("op") || !means("sq"));
  const bool is_flashinfer = has("sqo");
  const auto belongs = [&](std::string_view key) {
    if (IsMatmulDim(key) || key == kTransposeAColumn || key == kTransposeBColumn) return is_matmul;
    return key != kRoutineColumn || is_flashinfer;
  };
  for (std::string& key : keys) {
    const auto& names = is_iree && iree.contains(key) ? iree : usual;
    const auto found = names.find(key);
    key = found != names.end() && belongs(found->second) ? found->second : "";
  }
  return keys;
}

bool ShowsDecimalPoint(std::string_view cell) {
  const std::vector<std::string_view> parts = absl::StrSplit(cell, '.');
  return parts.size() == 2 && std::ranges::all_of(parts, IsDigits) && parts[1].size() == 3 &&
         !IsGrouped(parts);
}

std::string PlainValue(std::string_view cell, DecimalMark mark) {
  if (IsDigits(cell)) return std::string(cell);
  const bool decimal_comma = mark == DecimalMark::kComma;
  std::string value = absl::AsciiStrToLower(absl::StripAsciiWhitespace(cell));
  if (value == "none" || value == "null") return "";
  if (value == "yes" || value == "y") return "true";
  if (value == "no" || value == "n") return "false";
  // As numpy.savetxt writes it.
  if (double number = 0; value.find("e+") != std::string::npos) {
    const char* last = value.data() + value.size();
    if (std::from_chars(value.data(), last, number).ptr == last) return Format("{:.12g}", number);
  }
  const char point = decimal_comma && value.find(',') != std::string::npos ? ',' : '.';
  if (const std::vector<std::string_view> parts = absl::StrSplit(value, point);
      parts.size() == 2 && !parts[0].empty() && IsDigits(parts[1]) &&
      (mark == DecimalMark::kPoint || !IsGrouped(parts)) &&
      parts[1].find_first_not_of('0') == std::string_view::npos) {
    value.resize(parts[0].size());
  }
  for (const char separator : {' ', '\'', '_', decimal_comma ? '_' : ','}) {
    if (IsGrouped(absl::StrSplit(value, separator))) std::erase(value, separator);
  }
  return value;
}

}  // namespace jitattn::cli
