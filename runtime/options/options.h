// Each option of attention, declared once.
//
// Python's keywords and help, the PyTorch operators' arguments, the command's flags and a call's
// operands are made from this table. The C struct is checked against it in options.cc, the
// problem's text and key in tests/unit/options_test.cc, and the manual in
// tests/python/test_options.py.
#pragma once

#include <jitattn/jitattn.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <string_view>
#include <tuple>
#include <variant>

#include "support/dtype.h"

namespace jitattn::options {

template <typename T>
using CField = T jitattn_attention_args::*;
using TensorField = CField<const DLTensor*>;

// The forms that a value can take. Each holds the C fields that it sets.

struct Tensor {
  static constexpr std::string_view kName = "tensor";
  enum Holds : uint8_t { kFloats, kIntegersOrBools };
  TensorField tensor;
  Holds holds;
  constexpr auto fields() const { return std::tuple(tensor); }
};

// A number, or a tensor with one for each head.
struct Factor {
  static constexpr std::string_view kName = "factor";
  CField<double> number;
  TensorField tensor;
  constexpr auto fields() const { return std::tuple(number, tensor); }
};

struct Number {
  static constexpr std::string_view kName = "number";
  CField<double> value;
  CField<int32_t> is_given = nullptr;  // For one whose default is not zero.
  constexpr auto fields() const { return std::tuple(value, is_given); }
};

struct Count {
  static constexpr std::string_view kName = "count";
  CField<int64_t> value;
  constexpr auto fields() const { return std::tuple(value); }
};

struct Flag {
  static constexpr std::string_view kName = "flag";
  CField<int32_t> value;
  constexpr auto fields() const { return std::tuple(value); }
};

struct Choice {
  static constexpr std::string_view kName = "choice";
  CField<int32_t> value;
  std::span<const std::string_view> names;  // A name's position is its C constant.
  constexpr auto fields() const { return std::tuple(value); }
};

struct Diagonal {
  static constexpr std::string_view kName = "diagonal";
  CField<int32_t> value;
  constexpr auto fields() const { return std::tuple(value); }
};

struct Window {
  static constexpr std::string_view kName = "window";
  CField<int64_t> left, right;
  CField<int32_t> is_given;
  constexpr auto fields() const { return std::tuple(left, right, is_given); }
};

struct Seed {
  static constexpr std::string_view kName = "seed";
  CField<uint64_t> number;
  TensorField tensor;
  constexpr auto fields() const { return std::tuple(number, tensor); }
};

// A position, or a tensor with one for each sequence.
struct Position {
  static constexpr std::string_view kName = "position";
  CField<int64_t> number;
  CField<int32_t> is_given;
  TensorField tensor;
  constexpr auto fields() const { return std::tuple(number, is_given, tensor); }
};
struct Modifier {
  static constexpr std::string_view kName = "modifier";
  CField<const char*> expression, code;
  constexpr auto fields() const { return std::tuple(expression, code); }
};

struct Tables {
  static constexpr std::string_view kName = "tables";
  CField<const jitattn_table*> tables;
  CField<size_t> count;
  constexpr auto fields() const { return std::tuple(tables, count); }
};

struct BlueprintText {
  static constexpr std::string_view kName = "blueprint";
  CField<const char*> text;
  constexpr auto fields() const { return std::tuple(text); }
};

// Python and the command allocate it, unless they are given one.
struct Output {
  static constexpr std::string_view kName = "output";
  TensorField tensor;
  constexpr auto fields() const { return std::tuple(tensor); }
};

struct OutputDType {
  static constexpr std::string_view kName = "dtype";
  static constexpr auto fields() { return std::tuple(); }
};

// A flag for the Python module itself.
struct PythonFlag {
  static constexpr std::string_view kName = "flag";
  enum Which : uint8_t { kReturnLse, kFollowTorch, kDeterministic };
  Which which;
  static constexpr auto fields() { return std::tuple(); }
};

using Form =
    std::variant<Tensor, Factor, Number, Count, Flag, Choice, Diagonal, Window, Seed, Position,
                 Modifier, Tables, BlueprintText, Output, OutputDType, PythonFlag>;

// Who takes an option by its name, besides C.
inline constexpr unsigned kOnlyC = 0;
inline constexpr unsigned kPython = 1;
inline constexpr unsigned kOperator = 2;
inline constexpr unsigned kCommand = 4;
inline constexpr unsigned kPythonBackward = 8;
inline constexpr unsigned kEverywhere = kPython | kOperator | kCommand;

// For an option that is only an argument of a launch, so that changing it compiles nothing.
inline constexpr std::string_view kNoKey;

struct Option {
  std::string_view name;
  Form form;
  unsigned takers;
  // What shows it in a problem's text. An option that has one is part of the tuning key too.
  std::string_view key;
  std::string_view help;

  constexpr bool IsFor(unsigned taker) const { return (takers & taker) != 0; }

  // The field that takes it as a tensor, if any does.
  constexpr TensorField tensor() const {
    return std::visit(
        [](const auto& each) -> TensorField {
          if constexpr (requires { each.tensor; }) return each.tensor;
          return nullptr;
        },
        form);
  }
};

inline constexpr std::array<std::string_view, 2> kPrecisions = {"default", "fast"};
static_assert(kPrecisions[JITATTN_PRECISION_FAST] == "fast");

inline constexpr auto kFormats = [] {
  std::array<std::string_view, kBlockFormats.size()> names;
  std::ranges::transform(kBlockFormats, names.begin(), [](DType each) { return Name(each); });
  return names;
}();
static_assert(kFormats[JITATTN_FORMAT_Q8_0] == "q8_0" &&
              kFormats[JITATTN_FORMAT_IQ4_NL] == "iq4_nl");

// Exported programs pass the operators' arguments in this order, so a new option goes last.
inline constexpr auto kAll = [] {
  using C = jitattn_attention_args;
  using enum Tensor::Holds;
  return std::to_array<Option>({
      {"q", Tensor{&C::q, kFloats}, kCommand, "dtype", "The queries, as [B, Hq, Sq, D]."},
      {"k", Tensor{&C::k, kFloats}, kCommand, "k_dtype",
       "The keys, as [B, Hkv, Sk, D]. Hkv must divide Hq."},
      {"v", Tensor{&C::v, kFloats}, kCommand, "v_dtype", "The values, as [B, Hkv, Sk, Dv]."},
      {"mask", Tensor{&C::mask, kIntegersOrBools}, kEverywhere, "mask",
       "Booleans that broadcast to [B, Hq, Sq, Sk]. A query sees a key where the mask is true."},
      {"bias", Tensor{&C::bias, kFloats}, kEverywhere, "bias",
       "Floats that broadcast to [B, Hq, Sq, Sk] and are added to the scores."},
      {"alibi_slopes", Tensor{&C::alibi_slopes, kFloats}, kEverywhere, "alibi_slopes",
       "A slope for each head, as [Hq] or [B, Hq]. Each score loses the slope times its distance "
       "from the diagonal."},
      {"sinks", Tensor{&C::sinks, kFloats}, kEverywhere, "sinks",
       "A logit for each head, as [Hq]. It joins each row's softmax, but has no value."},
      {"kv_lengths", Tensor{&C::kv_lengths, kIntegersOrBools}, kEverywhere, "kv_lengths",
       "How many keys each sequence has, as [B] integers. Later keys have no effect."},
      {"cu_seqlens_q", Tensor{&C::cu_seqlens_q, kIntegersOrBools}, kEverywhere, "cu_seqlens_q",
       "Where each sequence's queries begin, and where the last ends, as [B + 1] integers. q and "
       "the result are then [tokens, Hq, D]."},
      {"cu_seqlens_k", Tensor{&C::cu_seqlens_k, kIntegersOrBools}, kEverywhere, "cu_seqlens_k",
       "Where each sequence's keys begin, and where the last ends, as [B + 1] integers. k and v "
       "are then [tokens, Hkv, D]."},
      {"page_table", Tensor{&C::page_table, kIntegersOrBools}, kEverywhere, "page_table",
       "The pages of each sequence, in order, as [B, n] integers. It needs kv_lengths, and k and v "
       "are then [pages, page size, Hkv, D]."},
      {"block_map", Tensor{&C::block_map, kIntegersOrBools}, kPython | kOperator, kNoKey,
       "A result of jitattn.block_map for the same mask, which saves building it again."},
      {"q_scale", Factor{&C::q_scale, &C::q_scales}, kEverywhere, "q_scale",
       "Multiplies the stored queries. It is one number, or one for each head as [B, Hq]."},
      {"k_scale", Factor{&C::k_scale, &C::k_scales}, kEverywhere, "k_scale",
       "Multiplies the stored keys. It is one number, or one for each head as [B, Hkv]."},
      {"v_scale", Factor{&C::v_scale, &C::v_scales}, kEverywhere, "v_scale",
       "Multiplies the stored values. It is one number, or one for each head as [B, Hkv]."},
      {"out_scale", Factor{&C::out_scale, &C::out_scales}, kPython | kCommand, "out_scale",
       "Divides the result. It is one number, or one for each head as [B, Hq]."},
      {"seed", Seed{&C::seed, &C::seed_tensor}, kEverywhere, kNoKey,
       "Decides which weights dropout removes. The same seed removes the same ones."},
      {"tables", Tables{&C::tables, &C::table_count}, kEverywhere, "tables",
       "Gives names to the arrays and numbers that modifiers read. Changing their values compiles "
       "nothing."},
      {"score_mod", Modifier{&C::score_mod, &C::score_code}, kEverywhere, "score_mod",
       "Computes a new score from score, b, h, q and kv, as in \"score + bias[h, abs(q + q_offset "
       "- kv)]\". q counts from 0 in each call, so q + q_offset is its position among the keys."},
      {"mask_mod", Modifier{&C::mask_mod, &C::mask_code}, kEverywhere, "mask_mod",
       "Says from b, h, q and kv whether a query sees a key, as in \"doc[b, q + q_offset] == "
       "doc[b, kv]\"."},
      {"scale", Number{&C::scale, &C::has_scale}, kEverywhere, kNoKey,
       "Multiplies each product of a query and a key. The default is 1 / sqrt(D)."},
      {"causal", Diagonal{&C::causal}, kEverywhere, "causal",
       "Hides the keys past the diagonal. Query i sees key j if j <= i + Sk - Sq, or with top_left "
       "if j <= i."},
      {"window", Window{&C::window_left, &C::window_right, &C::has_window}, kEverywhere,
       "window_left",
       "Shows a query only the keys from left before the diagonal to right after it, inclusive."},
      {"softcap", Number{&C::softcap}, kEverywhere, "softcap",
       "Replaces each score by softcap * tanh(score / softcap). Zero means no cap."},
      {"dropout_p", Number{&C::dropout_p}, kEverywhere, "dropout",
       "The share of the weights that dropout removes, from 0 to 1. The seed decides which."},
      {"max_seqlen_q", Count{&C::max_seqlen_q}, kEverywhere, kNoKey,
       "The most queries in any sequence of a ragged batch. It only helps to choose the kernel."},
      {"max_seqlen_k", Count{&C::max_seqlen_k}, kEverywhere, kNoKey,
       "The most keys in any sequence, where their lengths differ. It only helps to choose the "
       "kernel."},
      {"precision", Choice{&C::precision, kPrecisions}, kEverywhere, "precision",
       "With fast, the kernel may use a coarser exp, and TF32 products for f32."},
      {"batch_invariant", Flag{&C::batch_invariant}, kEverywhere, "batch_invariant",
       "Makes the bits of a row depend only on that row's inputs, and not on the rest of the "
       "batch."},
      {"deterministic", PythonFlag{PythonFlag::kDeterministic}, kPython | kOperator, kNoKey,
       "Makes the bits depend on the call alone. The call neither tunes nor uses stored results."},
      {"out", Output{&C::out}, kPython | kCommand, "out_dtype",
       "Where the result is written, as [B, Hq, Sq, Dv]."},
      {"out_dtype", OutputDType{}, kPython | kCommand, "out_dtype",
       "The dtype of the result. The default is q's."},
      {"return_lse", PythonFlag{PythonFlag::kReturnLse}, kPython, "lse",
       "Returns the pair (out, lse), where lse is the natural log of each row's softmax "
       "denominator, as [B, Hq, Sq] in f32."},
      {"follow_torch", PythonFlag{PythonFlag::kFollowTorch}, kPython, kNoKey,
       "Uses PyTorch's threads, allocator and deterministic mode."},
      {"blueprint", BlueprintText{&C::blueprint}, kPython | kCommand, kNoKey,
       "Forces one kernel, by the text of its blueprint. An illegal one is an error that says "
       "why."},
      {"lse", Tensor{&C::lse, kFloats}, kPythonBackward, "lse",
       "The log-sum-exp that the forward call returned."},
      {"d_out", Tensor{&C::d_out, kFloats}, kPythonBackward, "op",
       "The gradient of the result, with its shape and q's dtype."},
      {"d_lse", Tensor{&C::d_lse, kFloats}, kPythonBackward, "d_lse",
       "The gradient of the log-sum-exp, if the loss uses it."},
      {"d_q", Tensor{&C::d_q, kFloats}, kOnlyC, "op", "Where q's gradient is written."},
      {"d_k", Tensor{&C::d_k, kFloats}, kOnlyC, "op", "Where k's gradient is written."},
      {"d_v", Tensor{&C::d_v, kFloats}, kOnlyC, "op", "Where v's gradient is written."},
      {"d_bias", Tensor{&C::d_bias, kFloats}, kPythonBackward, "d_bias",
       "Where the gradient of the bias is written, summed over each dim that is 1."},
      {"d_sinks", Tensor{&C::d_sinks, kFloats}, kPythonBackward, "d_sinks",
       "Where the gradient of the sinks is written, before it is summed over the queries."},
      {"k_format", Choice{&C::k_format, kFormats}, kEverywhere, "k_format",
       "One of ggml's block formats. k is then uint8, and its last dim is a row's bytes."},
      {"v_format", Choice{&C::v_format, kFormats}, kEverywhere, "v_format",
       "One of ggml's block formats. v is then uint8, and its last dim is a row's bytes."},
      {"k_token_scales", Tensor{&C::k_token_scales, kFloats}, kEverywhere, "k_token_scales",
       "Multiplies each stored key, which may then be int8. It is shaped as k without its last "
       "dim."},
      {"v_token_scales", Tensor{&C::v_token_scales, kFloats}, kEverywhere, "v_token_scales",
       "Multiplies each stored value, which may then be int8. It is shaped as v without its last "
       "dim."},
      {"key_indices", Tensor{&C::key_indices, kIntegersOrBools}, kEverywhere, "key_indices",
       "The keys that each query may see, in any order, as [B, 1 or Hkv, Sq, n] integers, or "
       "[tokens, 1 or Hkv, n] in a ragged batch. -1 is no key."},
      {"q_offset", Position{&C::q_offset, &C::has_q_offset, &C::q_offsets}, kEverywhere, "q_offset",
       "The key on the first query's diagonal, in place of Sk - Sq. It is one integer, or [B] of "
       "them, and may be negative."},
      {"shared_prefix", Count{&C::shared_prefix}, kEverywhere, kNoKey,
       "How many leading keys all sequences have in the same pages. It only changes the speed."},
  });
}();

inline constexpr size_t kTensorCount =
    std::ranges::count_if(kAll, [](const Option& option) { return option.tensor() != nullptr; });

// Its position in kAll, or the size of kAll if there is none.
constexpr size_t IndexOf(std::string_view name) {
  return std::ranges::find(kAll, name, &Option::name) - kAll.begin();
}

}  // namespace jitattn::options
