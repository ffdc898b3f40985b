#include "runtime/call/attention_call.h"

#include <cmath>
#include <limits>

#include "ir/modifiers/modifiers.h"
#include "ir/problem/kernel_fit.h"
#include "runtime/call/binding.h"
#include "runtime/call/modifier_tables.h"
#include "runtime/call/parts.h"
#include "runtime/call/sequences.h"
#include "runtime/options/options.h"
#include "support/error.h"
#include "support/integers.h"

namespace jitattn {
namespace {

// An operand is given by the option of its name.
constexpr auto kFieldOfOperand = [] {
  std::array<options::TensorField, kOperands.size()> fields{};
  for (size_t i = 0; i < fields.size(); ++i) {
    const size_t index = options::IndexOf(Name(kOperands[i]));
    if (index < options::kAll.size()) fields[i] = options::kAll[index].tensor();
  }
  return fields;
}();
constexpr size_t kCarried = std::ranges::count_if(kOperands, IsCarried);
static_assert(std::ranges::count(kFieldOfOperand, nullptr) == kCarried,
              "an operand has no tensor option");
static_assert(options::kTensorCount == kOperands.size() - kCarried + 1,
              "a tensor option other than the seed has no operand");

PerOperand<const DLTensor*> TensorsOf(const jitattn_attention_args& given) {
  PerOperand<const DLTensor*> tensors;
  std::ranges::transform(kFieldOfOperand, tensors.begin(), [&](options::TensorField field) {
    return field != nullptr ? given.*field : nullptr;
  });
  tensors[Operand::kBlockMap] = nullptr;  // The modifiers say whether there is one.
  return tensors;
}

int64_t WindowSide(std::string_view name, int64_t keys) {
  Require(keys >= JITATTN_NO_LIMIT, "{} is {}; use 0 or more, or JITATTN_NO_LIMIT", name, keys);
  return std::min(keys, kMaxExtent);
}

void ReadFeatures(const jitattn_attention_args& given, Attention& problem) {
  Require(given.causal >= 0 && given.causal <= JITATTN_CAUSAL_TOP_LEFT,
          "causal is {}; use a JITATTN_CAUSAL_ constant", given.causal);
  Require(given.precision == JITATTN_PRECISION_DEFAULT || given.precision == JITATTN_PRECISION_FAST,
          "precision is {}; use a JITATTN_PRECISION_ constant", given.precision);
  Require(
      given.softcap == 0 || Finite("softcap", given.softcap) >= std::numeric_limits<float>::min(),
      "softcap is {}; use a positive number, or 0 for none", given.softcap);
  Require(given.has_scale != 0 || given.scale == 0, "scale is {} but has_scale is 0; set it to 1",
          given.scale);
  Require(given.has_window != 0 || (given.window_left <= 0 && given.window_right <= 0),
          "a window is given but has_window is 0; set it to 1");
  problem.causal = static_cast<Causal>(given.causal);
  problem.signature.fast = given.precision == JITATTN_PRECISION_FAST;
  Require(given.dropout_p >= 0 && given.dropout_p <= 1, "dropout_p is {}; use 0 to 1",
          given.dropout_p);
  problem.signature.dropout = given.dropout_p > 0;
  problem.signature.backward = given.d_out != nullptr;
  problem.softcap = given.softcap != 0;
  problem.batch_invariant = given.batch_invariant != 0;
  if (given.has_window == 0) return;
  problem.window_left = WindowSide("window_left", given.window_left);
  const int64_t right = WindowSide("window_right", given.window_right);
  if (problem.causal == Causal::kNone) problem.window_right = right;
}

TensorArg BindSeed(const jitattn_attention_args& given) {
  const DLTensor& seed = *given.seed_tensor;
  CheckHeader("seed", seed, "q", *given.q);
  const bool whole = seed.dtype.code == kDLInt || seed.dtype.code == kDLUInt;
  Require(whole && seed.dtype.bits == 64 && seed.dtype.lanes == 1 &&
              std::ranges::count(std::span(seed.shape, seed.ndim), 1) == seed.ndim,
          "a tensor that is the seed must hold one 64-bit integer");
  Require(given.seed == 0, "seed and seed_tensor are both given; drop one");
  Require(seed.data != nullptr, "seed has no data");
  return {static_cast<char*>(seed.data) + seed.byte_offset};
}

}  // namespace

void AttentionCall::ReadDims(const Given& tensors, const jitattn_attention_args& given) {
  const AttentionSignature& signature = problem_.signature;
  const auto extent = [&](Operand operand, int dim) {
    const auto arrangement = Arrangement::Of(signature, operand);
    if (IsIndex(operand)) arrangement.RequireRank(Name(operand), *tensors[operand]);
    return arrangement.Extent(*tensors[operand], dim);
  };
  const bool ragged = signature.IsRagged(Operand::kQ);
  const bool paged = signature.IsPaged(Operand::kK);
  const int32_t queries = CheckedExtent("q's length", extent(Operand::kQ, 2));
  const int32_t rows = CheckedExtent("k's length", extent(Operand::kK, 2));
  const int32_t batch =
      CheckedExtent("the batch", ragged ? std::max<int64_t>(extent(Operand::kQOffsets, 0) - 1, 0)
                                        : extent(Operand::kQ, 0));
  const int32_t keys =
      paged ? CheckedExtent("what a row of page_table holds",
                            int64_t{rows} *
                                CheckedExtent("page_table's width", extent(Operand::kPageTable, 1)))
            : rows;
  Require(batch > 0 || !ragged || queries == 0, "cu_seqlens_q has no sequence for q's {} tokens",
          queries);
  Require(given.max_seqlen_q >= 0 && given.max_seqlen_k >= 0,
          "max_seqlen_q or max_seqlen_k is negative");

  problem_.signature.head_dim = HeadDim("q", *given.q);
  problem_.signature.value_dim = HeadDim("v", *given.v, problem_[Operand::kV].dtype);
  if (const DType format = problem_[Operand::kK].dtype; IsBlockFormat(format)) {
    const int columns = signature.head_dim;
    Require(columns % kBlockElements != 0 || extent(Operand::kK, 3) == StoredWidth(format, columns),
            "k has rows of {} bytes, but {} takes {} for q's head dim of {}",
            extent(Operand::kK, 3), Name(format), StoredWidth(format, columns), columns);
  }
  if (signature.lists_keys()) problem_.listed_keys = extent(Operand::kKeyIndices, 3);
  Require(given.shared_prefix >= 0, "shared_prefix is {}; use 0 or more", given.shared_prefix);
  problem_.shared_prefix = std::min<int64_t>(given.shared_prefix, keys);
  Require(!paged || problem_[Operand::kKvLengths],
          "page_table goes with kv_lengths, and not with cu_seqlens_k");
  problem_.heads = extent(Operand::kQ, 1);
  problem_.kv_heads = extent(Operand::kK, 1);
  problem_.page_size = paged ? rows : 0;
  if (ragged && queries > 0)
    CheckedExtent("the batch times the heads", batch * std::min(problem_.heads, kMaxExtent + 1));
  hints_ = {given.max_seqlen_q, given.max_seqlen_k};
  SetSizes(problem_, {batch, queries, keys}, hints_, std::nullopt);
  problem_.Validate();

  SetDims(problem_, args_);
  args_.batch = batch;
  args_.covered_queries = args_.queries = queries;
  args_.covered_keys = args_.keys = keys;
  if (paged) args_.pages = CheckedExtent("the count of pages", extent(Operand::kK, 0));
}

void AttentionCall::ReadDiagonal(const jitattn_attention_args& given) {
  has_diagonals_ = given.q_offsets != nullptr;
  Require(given.has_q_offset != 0 || given.q_offset == 0,
          "q_offset is {} but has_q_offset is 0; set it to 1", given.q_offset);
  if (given.has_q_offset == 0) return;
  Require(!has_diagonals_, "q_offset and q_offsets are both given; drop one");
  Require(given.q_offset >= -kMaxExtent && given.q_offset <= kMaxExtent,
          "q_offset is {}; use {} to {}", given.q_offset, -kMaxExtent, kMaxExtent);
  problem_.q_offset = given.q_offset;
  problem_.signature.operands[Operand::kDiagonal] = {DType::kI32};
}

void AttentionCall::BindAll(const Given& tensors) {
  AttentionSignature& signature = problem_.signature;
  const std::array reach = {args_.covered_queries, args_.covered_keys};
  for (const Operand operand : kOperands) {
    TensorType& type = signature.operands[operand];
    if (tensors[operand] == nullptr) continue;
    const auto arrangement = Arrangement::Of(signature, operand);
    std::array<int64_t, 4> extents = ExtentsOf(operand);
    if (operand == Operand::kDBias) extents = {args_.batch, args_.heads};
    // A mask or a bias need cover only the longest sequence, which the host may not know.
    for (int i = 0; IsPerScore(operand) && i < 2; ++i) {
      const bool varies = i == 0
                              ? signature.IsRagged(Operand::kQ)
                              : signature.IsRagged(Operand::kK) || signature.IsPaged(Operand::kK);
      const int64_t own = arrangement.Extent(*tensors[operand], 2 + i);
      extents[2 + i] = varies ? CheckedExtent("a mask's or a bias's extent", own) : reach[i];
      int32_t& least = i == 0 ? args_.covered_queries : args_.covered_keys;
      if (varies && own != 1) least = std::min<int64_t>(least, own);
    }
    if (operand == Operand::kDBias) {
      for (int dim = 0; dim < 4; ++dim) {
        if (extents[dim] > 1 && arrangement.Extent(*tensors[operand], dim) == 1) extents[dim] = 1;
      }
      std::ranges::copy(extents, args_.d_bias_extents.begin());
      CheckedExtent("the count of d_bias's rows", extents[0] * extents[1] * extents[2]);
    }
    const TensorArg& arg = args_.tensors[operand] =
        Bind(Name(operand), *tensors[operand], arrangement, extents);
    if (std::ranges::count(extents, 0) == 0) CheckBlockLayout(Name(operand), arg, type.dtype);
    if (IsMaskOrBias(operand)) std::ranges::copy(reach, extents.begin() + 2);
    type.layout = ClassifyLayout(operand, extents[2], extents[3], arg.strides[2], arg.strides[3]);
    // An empty tensor may have any strides.
    if (IsBlockFormat(type.dtype)) type.layout = std::max(type.layout, LayoutClass::kRows);
  }
  const auto are_one = [&](Operand a, Operand b) {
    const auto& [data, strides] = args_.tensors[a];
    return problem_[a].dtype == problem_[b].dtype && data == args_.tensors[b].data &&
           strides == args_.tensors[b].strides;
  };
  signature.v_in_k = !signature.backward && args_.tensors[Operand::kK].data != nullptr &&
                     signature.value_dim < signature.head_dim &&
                     are_one(Operand::kK, Operand::kV) &&
                     are_one(Operand::kKTokenScales, Operand::kVTokenScales);
  signature.SettleLayouts();
}

AttentionCall::AttentionCall(const jitattn_attention_args& given)
    : Call(std::in_place_type<Attention>, std::in_place_type<AttentionKernelArgs>) {
  Require(given.q != nullptr, "q is required");
  const Given tensors = TensorsOf(given);
  for (const Operand operand : kOperands) {
    if (tensors[operand] == nullptr) continue;
    CheckHeader(Name(operand), *tensors[operand], "q", *given.q);
    problem_.signature.operands[operand] = {
        IsKeyOrValue(operand)
            ? CachedDTypeOf(Name(operand), Name(operand), *tensors[operand],
                            operand == Operand::kK ? given.k_format : given.v_format)
            : DTypeOf(operand, *tensors[operand])};
    // Before the gradient, which a caller has made like it, is refused for its dtype.
    if (given.d_out != nullptr) RequireGradient(operand, problem_[operand].dtype);
  }
  for (const Operand operand : kMainOperands) {
    Require(tensors[operand] != nullptr, "{} is required", Name(operand));
    Arrangement::Of(problem_.signature, operand).RequireRank(Name(operand), *tensors[operand]);
  }
  memory_ = Home(given.q->device);
  ReadFeatures(given, problem_);
  ReadDiagonal(given);
  ReadDims(tensors, given);
  BindAll(tensors);

  const double scale = given.has_scale != 0 ? Finite("scale", given.scale) : args_.scale;
  args_.scale = Finite("scale * q_scale * k_scale",
                       scale * OrOne("q_scale", given.q_scale) * OrOne("k_scale", given.k_scale));
  args_.out_gain = Finite("v_scale / out_scale",
                          OrOne("v_scale", given.v_scale) / OrOne("out_scale", given.out_scale));
  args_.softcap = given.softcap;
  if (problem_.signature.dropout) {
    args_.dropout = {
        static_cast<int32_t>(given.seed), static_cast<int32_t>(given.seed >> 32),
        static_cast<int32_t>(std::min<double>(std::ldexp(given.dropout_p, 31), INT32_MAX))};
    if (given.seed_tensor != nullptr) args_.seed = BindSeed(given);
    args_.out_gain *= given.dropout_p < 1 ? 1 / (1 - given.dropout_p) : 0;
  }
  BindModifiers(given, problem_, args_);
}

AttentionCall::AttentionCall(const Attention& problem, const AttentionKernelArgs& args,
                             DLDevice memory)
    : Call(std::in_place_type<Attention>, std::in_place_type<AttentionKernelArgs>) {
  problem_ = problem;
  args_ = args;
  memory_ = memory;
  has_diagonals_ = args.tensors[Operand::kDiagonal].data != nullptr;
}

Call::Tensors AttentionCall::tensors() const {
  const bool writes_map = args_.phase == Phase::kMap;
  Tensors all;
  for (const Operand operand : kOperands) {
    const TensorArg& arg = args_.tensors[operand];
    const bool is_map = operand == Operand::kBlockMap;
    const bool built_in_passing = is_map && !writes_map && arg.data == nullptr;
    if (!problem_[operand] || built_in_passing ||
        (operand == Operand::kDiagonal && !has_diagonals_))
      continue;
    TensorArg reach = arg;
    std::array<int64_t, 4> extents = ExtentsOf(operand);
    const Operand carried_lse = problem_[Operand::kPrefixLse] ? Operand::kPrefixLse : Operand::kLse;
    if (operand == carried_lse && args_.prefix.sums_offset != 0) {
      reach.strides[3] = args_.prefix.sums_offset;
      extents[3] = 2;
    }
    all.push_back({Name(operand),
                   arg.data,
                   {reach, extents, SizeOf(problem_[operand].dtype)},
                   writes_map ? is_map : problem_.signature.Writes(operand)});
  }
  if (args_.seed.data != nullptr)
    all.push_back({"seed", args_.seed.data, {args_.seed, {1, 1, 1, 1}, sizeof(int64_t)}});
  for (size_t i = 0; problem_.modifiers != nullptr && i < problem_.modifiers->tables.size(); ++i) {
    const auto& [name, dtype, rank] = problem_.modifiers->tables[i];
    const auto [a, b, c, d] = args_.table_extents[i];
    all.push_back({name, args_.tables[i].data, {args_.tables[i], {a, b, c, d}, SizeOf(dtype)}});
  }
  return all;
}

void AttentionCall::CheckData() const {
  Call::CheckData();
  if (memory_.device_type == kDLCPU) CheckSequences(problem_, args_);
}

void AttentionCall::NoteLengths(Workbench* bench) {
  if (memory_.device_type == kDLCPU) {
    bench = nullptr;
  } else if (bench == nullptr) {
    return;
  }
  const std::optional<Lengths> lengths = MeasureSequences(problem_, args_, bench);
  if (!lengths) return;
  const Room room{args_.batch, args_.queries, args_.keys};
  // Other calls on a GPU cannot read their lengths, and must find the same key.
  if (bench == nullptr) SetSizes(problem_, room, hints_, lengths);
  problem_.spread = SpreadOf(problem_, room, *lengths);
  if (bench == nullptr) FindSharedPrefix(problem_, args_);
}

void AttentionCall::NoteAlignment(const Target& target) {
  const int bytes = target.row_alignment();
  if (bytes == 1) return;
  uint64_t bits = 0;
  for (const Operand operand : kOperands) {
    if (!problem_[operand] || !HasHeadDim(operand)) continue;
    const TensorArg& arg = args_.tensors[operand];
    const uint64_t low_bits = problem_.signature.AlignmentOf(operand, bytes) - 1;
    bits |= reinterpret_cast<uintptr_t>(arg.data) & low_bits;
    for (int i = 0; i < 3; ++i) {
      const auto stride = static_cast<uint64_t>(arg.strides[i] * SizeOf(problem_[operand].dtype));
      // Copy engines take neither negative nor huge strides, nor one row that stands for many.
      const bool repeats = i == 2 && stride == 0 && ExtentsOf(operand)[2] > 1;
      bits |= stride >> 40 != 0 || repeats ? 1 : stride & low_bits;
    }
  }
  if (const int64_t limit = target.row_stride_limit();
      limit > 0 && !problem_[Operand::kPageTable]) {
    for (const Operand operand : {Operand::kK, Operand::kV, Operand::kQ, Operand::kDOut}) {
      if (!(IsKeyOrValue(operand) || problem_.signature.backward) || ExtentsOf(operand)[2] <= 1)
        continue;
      const TensorType type = problem_[operand];
      const int64_t stride = args_.tensors[operand].strides[2];
      const bool overlaps = type.contiguous_rows() && stride < ExtentsOf(operand)[3];
      if (overlaps || stride * SizeOf(type.dtype) >= limit) bits |= 1;
    }
  }
  problem_.signature.aligned = bits == 0;
  problem_.SettleAlignment(bytes);
}

bool AttentionCall::FitsKernelOf(const Attention& other) const {
  return KernelFits(other, problem_, [&](Operand operand, LayoutClass assumed) {
    const TensorArg& arg = args_.tensors[operand];
    const std::array<int64_t, 4> shape = ExtentsOf(operand);
    return Satisfies(assumed, shape[2], shape[3], arg.strides[2], arg.strides[3]);
  });
}

}  // namespace jitattn
