#include "ir/problem/problem_text.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <map>
#include <vector>

#include "ir/modifiers/modifiers_text.h"
#include "ir/problem/ranges.h"
#include "support/error.h"

namespace jitattn {
namespace {

constexpr int kMissing = -1;

const std::vector<std::string>& LayoutNames() {
  static const std::vector<std::string> names = {"strided", "rows", "dense", "shared_row"};
  return names;
}

// Q, K, V, the output and any gradients of theirs always exist. Any other operand's key says that
// it does, and its dtype.
bool IsRequired(Operand operand) { return HasHeadDim(operand) && !IsCarried(operand); }

std::string DTypeKey(Operand operand) {
  if (operand == Operand::kQ) return "dtype";
  return Format("{}{}", Name(operand), IsRequired(operand) ? "_dtype" : "");
}

std::string FormatKey(Operand operand) { return Format("{}_format", Name(operand)); }

std::string LayoutKey(Operand operand) { return Format("{}_layout", Name(operand)); }

LayoutClass ContiguousLayout(Operand operand) { return ClassifyLayout(operand, 2, 2, 2, 1); }

DType UsualDType(Operand operand) {
  if (operand == Operand::kMask) return DType::kBool;
  return IsIndex(operand) ? DType::kI32 : DType::kF32;
}

// Hands out fields by key, and remembers the keys asked for, to suggest them.
class Fields {
 public:
  explicit Fields(const std::vector<Field>& fields) {
    for (const Field& field : fields) fields_.emplace(field.key, field);
  }
  const std::vector<std::string>& known() const { return known_; }

  bool Has(const std::string& key) const { return fields_.contains(key); }
  const Field* Find(const std::string& key) {
    known_.push_back(key);
    const auto found = fields_.find(key);
    return found == fields_.end() ? nullptr : &found->second;
  }

  int64_t Integer(const std::string& key, int64_t least, int64_t most, int64_t otherwise) {
    const Field* field = Find(key);
    return field ? field->Integer(least, most) : otherwise;
  }

  bool Flag(const std::string& key, bool otherwise) {
    const Field* field = Find(key);
    return field ? field->Flag() : otherwise;
  }

  void RefuseUnknown() const {
    for (const auto& [key, field] : fields_) {
      if (std::ranges::find(known_, key) == known_.end()) {
        Refuse("{}: unknown key '{}'; use {}", field.list, key, Alternatives(known_));
      }
    }
  }

 private:
  std::map<std::string, Field> fields_;
  std::vector<std::string> known_;
};

DType ReadDType(const Field& field, Operand operand) {
  if (const std::optional<DType> dtype = ParseDType(field.value)) return *dtype;
  // QOffsetFeature reads the number.
  if (operand == Operand::kDiagonal) return UsualDType(operand);
  Require(!IsRequired(operand), "{}: {} is '{}'; use {}", field.list, field.key, field.value,
          AllowedDTypes(operand));
  return field.Flag() ? UsualDType(operand) : DType::kNone;
}

TensorType ReadOperand(Fields& fields, Operand operand, DType otherwise) {
  const Field* dtype = fields.Find(DTypeKey(operand));
  const Field* layout = Rank(operand) == 4 ? fields.Find(LayoutKey(operand)) : nullptr;
  TensorType type{dtype ? ReadDType(*dtype, operand) : otherwise};
  if (const Field* format = IsKeyOrValue(operand) ? fields.Find(FormatKey(operand)) : nullptr) {
    std::vector<std::string> names;
    names.reserve(kBlockFormats.size());
    for (const DType each : kBlockFormats) names.emplace_back(Name(each));
    if (const size_t chosen = format->Choice(names); chosen > 0) type.dtype = kBlockFormats[chosen];
  }
  if (!type) return type;
  type.layout = ContiguousLayout(operand);
  if (!layout) return type;
  const auto wanted = static_cast<LayoutClass>(layout->Choice(LayoutNames()));
  Require(wanted != LayoutClass::kSharedRow || IsMaskOrBias(operand),
          "{}: {} is shared_row, which only a mask or a bias can be", layout->list, layout->key);
  Require(wanted != LayoutClass::kStrided || !IsBlockFormat(type.dtype),
          "{}: {} is strided, but the bytes of a row of {} must be adjacent", layout->list,
          layout->key, Name(type.dtype));
  if (wanted != LayoutClass::kDense) type.layout = wanted;
  return type;
}

// A feature is a field of Attention with a key of its own. Each type below reads one from a field
// of the text, and spells it, or gives nothing for the default.

struct FlagFeature {
  bool usual = false;
  static bool Read(const Field& field) { return field.Flag(); }
  std::string Spell(bool value) const { return value == usual ? "" : Format("{:d}", value); }
};

struct CountFeature {
  int64_t usual = 0;  // It is also the least.
  int64_t Read(const Field& field) const { return field.Integer(usual, kMaxExtent); }
  std::string Spell(int64_t value) const { return value == usual ? "" : Format("{}", value); }
};

// Its key is also that of the operand, which holds a dtype in place of the number.
struct QOffsetFeature {
  static std::optional<int32_t> Read(const Field& field) {
    if (ParseDType(field.value)) return std::nullopt;
    return field.Integer(-kMaxExtent, kMaxExtent);
  }
  static std::string Spell(std::optional<int32_t> value) {
    return value ? Format("{}", *value) : "";
  }
};

struct PrecisionFeature {
  static bool Read(const Field& field) { return field.Choice({"default", "fast"}) == 1; }
  static std::string Spell(bool fast) { return fast ? "fast" : ""; }
};

struct CausalFeature {
  static Causal Read(const Field& field) {
    constexpr std::array kMeanings = {Causal::kNone,        Causal::kBottomRight, Causal::kNone,
                                      Causal::kBottomRight, Causal::kBottomRight, Causal::kTopLeft};
    return kMeanings[field.Choice({"0", "1", "false", "true", "bottom_right", "top_left"})];
  }
  static std::string Spell(Causal causal) {
    switch (causal) {
      case Causal::kBottomRight:
        return "1";
      case Causal::kTopLeft:
        return "top_left";
      case Causal::kNone:
        break;
    }
    return "";
  }
};

// In the order of the text, which caches store, so a new feature goes last.
void ForEachFeature(auto& problem, const auto& visit) {
  // These name every field, so a new one does not compile until it is given a place in the text.
  auto& [signature, causal, softcap, batch_invariant, window_left, window_right, batch, heads,
         kv_heads, queries, keys, page_size, modifiers, numbers, visible, spread, listed_keys,
         q_offset, shared_prefix] = problem;
  auto& [operands, head_dim, value_dim, backward, fast, aligned, v_in_k, looks_up, device_code,
         dropout, spare] = signature;
  visit("causal", causal, CausalFeature{});
  visit("window_left", window_left, CountFeature{kNoLimit});
  visit("window_right", window_right, CountFeature{kNoLimit});
  visit("softcap", softcap, FlagFeature{});
  visit("precision", fast, PrecisionFeature{});
  visit("aligned", aligned, FlagFeature{.usual = true});
  visit("v_in_k", v_in_k, FlagFeature{});
  visit("page_size", page_size, CountFeature{});
  visit("batch_invariant", batch_invariant, FlagFeature{});
  visit("dropout", dropout, FlagFeature{});
  auto& [sequences, longest_queries, mean_keys, longest_keys] = spread;
  visit("sequences", sequences, CountFeature{});
  visit("max_sq", longest_queries, CountFeature{});
  visit("mean_sk", mean_keys, CountFeature{});
  visit("max_sk", longest_keys, CountFeature{});
  visit("listed_keys", listed_keys, CountFeature{});
  visit("q_offset", q_offset, QOffsetFeature{});
  visit("shared_prefix", shared_prefix, CountFeature{});
}

std::string TextOf(const Merge& problem) {
  const MergeSignature& signature = problem.signature;
  return Format("op=merge,b={},h={},sq={},parts={},dv={},dtype={},out_dtype={}{}{}", problem.batch,
                problem.heads, problem.rows, problem.parts, signature.value_dim,
                Name(signature.parts), Name(signature.out), signature.lse ? ",lse=1" : "",
                signature.contiguous ? "" : ",strided=1");
}

DType ReadMainDType(Fields& fields, const std::string& key, DType otherwise) {
  const Field* field = fields.Find(key);
  return field ? ReadDType(*field, Operand::kOut) : otherwise;
}

Merge ReadMerge(Fields& fields) {
  Merge problem;
  MergeSignature& signature = problem.signature;
  signature.parts = ReadMainDType(fields, "dtype", DType::kF32);
  signature.out = ReadMainDType(fields, "out_dtype", signature.parts);
  signature.value_dim = fields.Integer("dv", 1, kMaxHeadDim, 128);
  signature.lse = fields.Flag("lse", false);
  signature.contiguous = !fields.Flag("strided", false);
  problem.batch = fields.Integer("b", 0, kMaxExtent, 1);
  problem.heads = fields.Integer("h", 0, kMaxExtent, 1);
  problem.rows = fields.Integer("sq", 0, kMaxExtent, 1);
  problem.parts = fields.Integer("parts", 1, kMostMergedParts, 2);
  return problem;
}

std::string AppendKey(int tensor) {
  if (tensor == appended::kK) return "dtype";
  return tensor == appended::kV ? "v_dtype" : std::string(appended::kTensors[tensor].name);
}

// What a tensor is if the text does not say. It depends only on those before it.
DType UsualDType(const AppendSignature& signature, int tensor) {
  using enum appended::Tensor;
  if (tensor == kK) return DType::kF32;
  if (tensor == kV || tensor == kKPages) return signature.dtypes[kK];
  if (tensor == kVPages) return signature.Has(kV) ? signature.dtypes[kKPages] : DType::kNone;
  if (tensor == kPageTable || tensor == kKvLengths) return DType::kI32;
  return tensor >= kCos && signature.rotary_dim > 0 ? DType::kF32 : DType::kNone;
}

std::string TextOf(const Append& problem) {
  const AppendSignature& signature = problem.signature;
  std::string text = Format("op=append,b={},h={},sq={},d={},dv={}", problem.batch, problem.heads,
                            problem.rows, signature.head_dim, signature.value_dim);
  for (int tensor = 0; tensor < std::ssize(signature.dtypes); ++tensor) {
    const DType dtype = signature.dtypes[tensor];
    if (tensor == appended::kK || dtype != UsualDType(signature, tensor))
      text += Format(",{}={}", AppendKey(tensor), signature.Has(tensor) ? Name(dtype) : "0");
  }
  if (signature.rotary_dim > 0) text += Format(",rotary_dim={}", signature.rotary_dim);
  return text + (signature.interleaved ? ",rotary_interleaved=1" : "") +
         (signature.contiguous ? "" : ",strided=1") + (signature.aligned ? "" : ",aligned=0");
}

Append ReadAppend(Fields& fields) {
  Append problem;
  AppendSignature& signature = problem.signature;
  signature.rotary_dim = fields.Integer("rotary_dim", 0, kMaxHeadDim, 0);
  for (int tensor = 0; tensor < std::ssize(signature.dtypes); ++tensor) {
    const Field* field = fields.Find(AppendKey(tensor));
    // An operand of attention that reads the same kind of value.
    const bool is_index = appended::kTensors[tensor].holds == OperandInfo::Holds::kIndices;
    const Operand like = is_index ? Operand::kKvLengths : Operand::kKScale;
    signature.dtypes[tensor] = field ? ReadDType(*field, like) : UsualDType(signature, tensor);
  }
  signature.head_dim = fields.Integer("d", 1, kMaxHeadDim, 128);
  signature.value_dim = fields.Integer("dv", 0, kMaxHeadDim, signature.head_dim);
  if (!signature.Has(appended::kV)) signature.value_dim = 0;
  signature.interleaved = fields.Flag("rotary_interleaved", false);
  signature.contiguous = !fields.Flag("strided", false);
  signature.aligned = fields.Flag("aligned", true);
  problem.batch = fields.Integer("b", 0, kMaxExtent, 1);
  problem.heads = fields.Integer("h", 0, kMaxExtent, 1);
  problem.rows = fields.Integer("sq", 0, kMaxExtent, 1);
  return problem;
}

constexpr std::array kMatmulLayouts = {LayoutClass::kRows, LayoutClass::kStrided,
                                       LayoutClass::kColumns};

std::vector<std::string> LayoutNames(const MatmulOperand& operand) {
  if (operand.written) return {"rows", "strided"};
  return {"rows", "strided", "columns"};
}

std::string TextOf(const Matmul& problem) {
  const MatmulSignature& signature = problem.signature;
  std::string text = "op=matmul";
  for (const Dim dim : kDims)
    text += Format(",{}={}", Name(dim), absl::StrJoin(problem.partition[dim], "+"));
  const DType dtype = signature[kFactorA].dtype;
  text += Format(",dtype={}", Name(dtype));
  if (const DType out = signature[kProduct].dtype; out != dtype) {
    text += Format(",out_dtype={}", Name(out));
  }
  for (const MatmulOperand& operand : kMatmulOperands) {
    const size_t layout =
        std::ranges::find(kMatmulLayouts, signature[operand].layout) - kMatmulLayouts.begin();
    if (layout > 0) text += Format(",{}_layout={}", operand.name, LayoutNames(operand)[layout]);
  }
  return text + (signature.aligned ? "" : ",aligned=0");
}

Matmul ReadMatmul(Fields& fields) {
  Matmul problem{{.aligned = fields.Flag("aligned", true)}};
  const DType dtype = ReadMainDType(fields, "dtype", DType::kF32);
  for (const MatmulOperand& operand : kMatmulOperands) {
    const Field* layout = fields.Find(Format("{}_layout", operand.name));
    problem.signature[operand] = {
        operand.written ? ReadMainDType(fields, "out_dtype", dtype) : dtype,
        kMatmulLayouts[layout ? layout->Choice(LayoutNames(operand)) : 0]};
  }
  for (const Dim dim : kDims) {
    const Field* field = fields.Find(Format("{}", Name(dim)));
    if (!field) continue;
    for (const std::string_view size : absl::StrSplit(field->value, '+')) {
      problem.partition[dim].push_back(
          Field{field->list, field->key, std::string(absl::StripAsciiWhitespace(size))}.Integer(
              0, kMaxExtent));
    }
  }
  return problem;
}

Attention ReadAttention(Fields& fields, bool backward) {
  Attention problem{{.backward = backward}};
  AttentionSignature& signature = problem.signature;
  problem.batch = fields.Integer("b", 0, kMaxExtent, 1);
  problem.heads = fields.Integer("h", 0, kMaxExtent, 1);
  problem.kv_heads = fields.Integer("hkv", 0, kMaxExtent, problem.heads);
  problem.queries = fields.Integer("sq", 0, kMaxExtent, kMissing);
  problem.keys = fields.Integer("sk", 0, kMaxExtent, problem.queries);
  signature.head_dim = fields.Integer("d", 1, kMaxHeadDim, kMissing);
  signature.value_dim = fields.Integer("dv", 1, kMaxHeadDim, signature.head_dim);
  DType usual = DType::kF32;
  for (const Operand operand : kOperands) {
    if (operand == Operand::kBlockMap) continue;
    signature.operands[operand] = ReadOperand(
        fields, operand,
        IsRequired(operand) && (signature.backward || !IsGradient(operand)) ? usual : DType::kNone);
    usual = problem[Operand::kQ].dtype;
  }
  if (signature.backward) signature.operands[Operand::kLse] = {DType::kF32};
  ForEachFeature(problem, [&](const char* key, auto& value, const auto& feature) {
    if (const Field* field = fields.Find(key)) value = feature.Read(*field);
  });
  if (problem.causal != Causal::kNone) problem.window_right = kNoLimit;
  // A page size is enough to say that the keys are paged.
  for (const Operand operand : {Operand::kPageTable, Operand::kKvLengths}) {
    if (problem.page_size > 0 && !fields.Has(DTypeKey(operand)))
      signature.operands[operand] = {DType::kI32};
  }
  // And a count, that they are listed.
  if (problem.listed_keys > 0 && !signature.lists_keys())
    signature.operands[Operand::kKeyIndices] = {DType::kI32, LayoutClass::kRows};
  signature.SettleLayouts();
  ReadModifiers([&](const std::string& key) { return fields.Find(key); }, problem);
  return problem;
}

std::string TextOf(Attention problem) {
  if (!problem[Operand::kPageTable]) problem.page_size = 0;
  const AttentionSignature& signature = problem.signature;
  std::string text =
      Format("{}b={},h={},hkv={},sq={},sk={},d={},dv={}", signature.backward ? "op=backward," : "",
             problem.batch, problem.heads, problem.kv_heads, problem.queries, problem.keys,
             signature.head_dim, signature.value_dim);
  for (const Operand operand : kOperands) {
    const TensorType type = problem[operand];
    if (!type && operand == Operand::kKvLengths && problem.page_size > 0) text += ",kv_lengths=0";
    if (!type || operand == Operand::kBlockMap) continue;
    if (operand == Operand::kDiagonal && problem.q_offset) continue;
    if (IsBlockFormat(type.dtype)) {
      text += Format(",{}={}", FormatKey(operand), Name(type.dtype));
    } else if (operand == Operand::kQ || !IsRequired(operand) ||
               type.dtype != problem[Operand::kQ].dtype) {
      text += Format(",{}={}", DTypeKey(operand), Name(type.dtype));
    }
    if (type.layout != ContiguousLayout(operand)) {
      text += Format(",{}={}", LayoutKey(operand), LayoutNames()[static_cast<size_t>(type.layout)]);
    }
  }
  ForEachFeature(problem, [&](const char* key, const auto& value, const auto& feature) {
    const std::string spelled = feature.Spell(value);
    if (!spelled.empty()) text += Format(",{}={}", key, spelled);
  });
  return text + ModifiersText(problem);
}

struct Reader {
  std::string op;
  Problem (*read)(Fields&);
};

const std::vector<Reader>& Readers() {
  static const std::vector<Reader> readers = {
      {"attention", [](Fields& fields) -> Problem { return ReadAttention(fields, false); }},
      {"merge", [](Fields& fields) -> Problem { return ReadMerge(fields); }},
      {"backward", [](Fields& fields) -> Problem { return ReadAttention(fields, true); }},
      {"matmul", [](Fields& fields) -> Problem { return ReadMatmul(fields); }},
      {"append", [](Fields& fields) -> Problem { return ReadAppend(fields); }},
  };
  return readers;
}

Problem Read(Fields& fields) {
  const Field* op = fields.Find("op");
  if (op == nullptr) {
    if (fields.Has("m") && !fields.Has("sq")) return ReadMatmul(fields);
    return ReadAttention(fields, /*backward=*/false);
  }
  std::vector<std::string> names;
  std::ranges::transform(Readers(), std::back_inserter(names), &Reader::op);
  return Readers()[op->Choice(names)].read(fields);
}

void RequireSizes(const Problem& problem) {
  Match(
      problem,
      [](const Attention& attention) {
        Require(attention.queries != kMissing && attention.signature.head_dim != kMissing,
                "sq and d are required, as in b=1,h=16,sq=1024,sk=1024,d=128,dtype=bf16");
      },
      [](const Merge&) {}, [](const Append&) {},
      [](const Matmul& matmul) {
        Require(std::ranges::none_of(matmul.partition, &std::vector<int64_t>::empty),
                "m, n and k are required, as in op=matmul,m=4096,n=1024+1024,k=8192,dtype=bf16");
      });
}

}  // namespace

std::string ToText(const Problem& problem) {
  return Match(problem, [](const auto& each) { return TextOf(each); });
}

Problem ParseProblem(std::string_view text) { return ParseProblem(ParseFields("problem", text)); }

Problem ParseProblem(const std::vector<Field>& given) {
  for (const Field& field : given) {
    if (IsRange(field)) {
      Refuse(
          "{}: {} is the range {}, which only `jitattn tune` and `jitattn check` take; give one "
          "size",
          field.list, field.key, field.value);
    }
    Require(field.key != "modifiers",
            "{}: this is a key, which has only a hash of its modifiers; give the problem that is "
            "listed beside it",
            field.list);
  }
  Fields fields(given);
  Problem problem = Read(fields);
  fields.RefuseUnknown();
  RequireSizes(problem);
  problem.Validate();
  return problem;
}

std::vector<std::string> ProblemKeys() {
  Fields fields({});
  fields.Find("op");
  for (const Reader& reader : Readers()) reader.read(fields);
  return fields.known();
}

}  // namespace jitattn
