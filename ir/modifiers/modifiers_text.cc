#include "ir/modifiers/modifiers_text.h"

#include <absl/container/flat_hash_map.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <bit>
#include <charconv>

#include "ir/modifiers/source.h"
#include "support/error.h"

namespace jitattn {
namespace {

constexpr auto kTextKeys =
    std::to_array<std::string_view>({"score_mod", "score_code", "mask_mod", "mask_code", "tables"});

std::optional<float> ParseFloat(std::string_view text) {
  float value = 0;
  const char* last = std::to_address(text.end());
  const auto [end, error] = std::from_chars(std::to_address(text.begin()), last, value);
  return error == std::errc() && end == last ? std::optional(value) : std::nullopt;
}

std::string NumberText(DType dtype, int32_t bits) {
  if (dtype == DType::kI32) return Format("{}", bits);
  const std::string real = Format("{}", std::bit_cast<float>(bits));
  return real.find_first_not_of("-0123456789") == std::string::npos ? real + ".0" : real;
}

std::string EntryText(const Declaration<std::string>& declared, int32_t bits) {
  if (declared.rank >= 0)
    return Format("{}={}:{}", declared.name, Name(declared.dtype), declared.rank);
  return Format("{}={}", declared.name, NumberText(declared.dtype, bits));
}

// With this problem's values for the literals that have become numbers.
std::string Respelled(std::string_view expression, std::span<const Modifiers::Spelling> spellings,
                      const Attention& problem) {
  std::string text;
  size_t copied = 0;
  for (const auto& [begin, end, number, bits] : spellings) {
    if (begin < copied || problem.numbers[number] == bits) continue;
    text += expression.substr(copied, begin - copied);
    const std::string value =
        NumberText(problem.modifiers->numbers[number].dtype, problem.numbers[number]);
    text += expression[begin] == '(' ? Format("({})", value) : value;
    copied = end;
  }
  return text += expression.substr(copied);
}

ModifierText<std::string> ScoreText(const Attention& problem) {
  const auto& [expression, code] = problem.modifiers->score_text;
  return {Respelled(expression, problem.modifiers->score_spellings, problem), code};
}

ModifierText<std::string> MaskText(const Attention& problem) {
  const auto& [expression, code] = problem.modifiers->mask_text;
  return {Respelled(expression, problem.modifiers->mask_spellings, problem), code};
}

std::string KeyText(const Modifiers& modifiers) {
  return Format(",modifiers={:016x}{:016x}", modifiers.score->hash, modifiers.mask->hash);
}

// Returns a number's bits.
int32_t ReadEntry(const Field& field, std::string_view entry,
                  Declaration<std::string_view>& declared) {
  const std::vector<std::string_view> sides = absl::StrSplit(entry, '=');
  const std::string_view value = sides.size() == 2 ? sides[1] : "";
  declared = {sides[0], DType::kI32};
  if (const auto whole = ParseInteger(value)) {
    Require(std::in_range<int32_t>(*whole), "{}: {} does not fit in 32 bits", field.list, entry);
    return *whole;
  }
  declared.dtype = DType::kF32;
  if (const auto real = ParseFloat(value)) return std::bit_cast<int32_t>(*real);
  const std::vector<std::string_view> type = absl::StrSplit(value, ':');
  const std::optional<DType> dtype = ParseDType(type[0]);
  const int64_t rank = ParseInteger(type.back()).value_or(-1);
  Require(type.size() == 2 && dtype && !IsQuantised(*dtype) && rank >= 0 && rank <= kMostTableDims,
          "{}: tables has '{}'; use NAME=NUMBER, or NAME=DTYPE:DIMS with up to {} dims, as in "
          "doc=i32:2",
          field.list, entry, kMostTableDims);
  declared = {sides[0], *dtype, static_cast<int>(rank)};
  return 0;
}

}  // namespace

bool IsModifierKey(std::string_view key) { return std::ranges::count(kTextKeys, key) > 0; }

std::string ModifiersText(const Attention& problem) {
  const Modifiers* modifiers = problem.modifiers;
  if (modifiers == nullptr) return "";
  if (modifiers == modifiers->canonical) return KeyText(*modifiers);
  std::vector<std::string> entries;
  for (size_t i = 0; i < modifiers->numbers.size(); ++i) {
    if (!modifiers->numbers[i].name.empty())
      entries.push_back(EntryText(modifiers->numbers[i], problem.numbers[i]));
  }
  for (const auto* more : {&modifiers->tables, &modifiers->idle}) {
    for (const auto& declared : *more) entries.push_back(EntryText(declared, 0));
  }
  const ModifierText<std::string> score = ScoreText(problem);
  const ModifierText<std::string> mask = MaskText(problem);
  const std::array values = {score.expression, score.code, mask.expression, mask.code,
                             absl::StrJoin(entries, " ")};
  std::string text;
  for (size_t i = 0; i < values.size(); ++i) {
    if (!values[i].empty()) text += Format(",{}={}", kTextKeys[i], Quoted(values[i]));
  }
  return problem.visible == 1 ? text : Format("{},visible={}", text, problem.visible);
}

std::optional<std::string> KeyTextOfLiterals(const Attention& problem) {
  const Modifiers* modifiers = problem.modifiers;
  if (modifiers == nullptr ||
      (modifiers->score_spellings.empty() && modifiers->mask_spellings.empty()))
    return std::nullopt;
  std::vector<Declaration<std::string_view>> declarations;
  for (const auto* each : {&modifiers->tables, &modifiers->numbers, &modifiers->idle}) {
    for (const auto& [name, dtype, rank] : *each) {
      if (!name.empty()) declarations.push_back({name, dtype, rank});
    }
  }
  const ModifierText<std::string> score = ScoreText(problem);
  const ModifierText<std::string> mask = MaskText(problem);
  const Modifiers::Source source{
      {score.expression, score.code}, {mask.expression, mask.code}, declarations};
  return KeyText(Parse(source, std::nullopt).modifiers);
}

void ReadModifiers(const std::function<const Field*(const std::string&)>& find,
                   Attention& problem) {
  std::array<const Field*, kTextKeys.size()> fields{};
  std::array<std::string_view, kTextKeys.size()> texts;
  for (size_t i = 0; i < fields.size(); ++i) {
    fields[i] = find(std::string(kTextKeys[i]));
    if (fields[i] != nullptr) texts[i] = fields[i]->exact;
  }
  std::vector<Declaration<std::string_view>> declarations;
  absl::flat_hash_map<std::string_view, int32_t> bits;
  for (const std::string_view entry :
       absl::StrSplit(texts.back(), absl::ByAnyChar(", "), absl::SkipEmpty())) {
    Require(declarations.size() < kMostDeclarations, "{}: there are more than {} tables",
            fields.back()->list, kMostDeclarations);
    const int32_t value = ReadEntry(*fields.back(), entry, declarations.emplace_back());
    bits[declarations.back().name] = value;
  }
  const Field* visible = find("visible");
  const float share = visible != nullptr ? ParseFloat(visible->value).value_or(-1) : 1;
  if (!(share >= 0 && share <= 1))
    Refuse("{}: visible is '{}'; use a share from 0 to 1", visible->list, visible->value);
  if (std::ranges::all_of(std::span(texts).first(4), &std::string_view::empty)) return;
  const auto in_use =
      ModifiersInUse::Of({{texts[0], texts[1]}, {texts[2], texts[3]}, declarations});
  if (in_use.modifiers == nullptr) return;
  in_use.AddTo(problem);
  for (size_t i = 0; i < in_use.modifiers->numbers.size(); ++i) {
    const std::string& name = in_use.modifiers->numbers[i].name;
    if (!name.empty()) problem.numbers[i] = bits.at(name);
  }
  if (problem.has_map()) problem.visible = share;
}

}  // namespace jitattn
