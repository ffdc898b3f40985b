#include "runtime/call/append_call.h"

#include "compiler/contract/target.h"
#include "ir/problem/limits.h"
#include "runtime/call/binding.h"
#include "runtime/call/sequences.h"

namespace jitattn {
namespace {

using enum appended::Tensor;
using appended::kTensors;

Arrangement ArrangementOf(const AppendSignature& signature, int tensor) {
  const auto leading = [](int rank, std::string_view names, bool broadcasts = false) {
    return Arrangement{std::span(Arrangement::kInOrder).first(rank), names, broadcasts};
  };
  if (tensor <= kV) return Arrangement::OfRows(signature.Has(kOffsets));
  if (tensor <= kVPages) return Arrangement::OfPages();
  if (tensor <= kVTokenScales) return Arrangement::OfPages().WithoutColumns();
  if (tensor <= kVScale) return leading(2, "[batch, heads]", /*broadcasts=*/true);
  if (tensor == kPageTable) return leading(2, "[batch, pages of a sequence]");
  if (tensor >= kCos) return {Arrangement::OfMatrix().dims, "[positions, half the turned columns]"};
  return leading(1, tensor == kOffsets ? "[batch + 1]" : "[batch]");
}

}  // namespace

AppendCall::AppendCall(const jitattn_append_args& given)
    : Call(std::in_place_type<Append>, std::in_place_type<AppendKernelArgs>) {
  const Given tensors = {given.k,
                         given.v,
                         given.k_pages,
                         given.v_pages,
                         given.k_token_scales,
                         given.v_token_scales,
                         given.k_scales,
                         given.v_scales,
                         given.page_table,
                         given.kv_lengths,
                         given.cu_seqlens,
                         given.rotary_cos,
                         given.rotary_sin};
  for (const appended::Tensor tensor : {kK, kKPages, kKvLengths})
    Require(tensors[tensor] != nullptr, "{} is required", kTensors[tensor].name);
  AppendSignature& signature = problem_.signature;
  for (int i = 0; i < std::ssize(tensors); ++i) {
    if (tensors[i] == nullptr) continue;
    const std::string_view name = kTensors[i].name;
    CheckHeader(name, *tensors[i], "k", *given.k);
    signature.dtypes[i] = kTensors[i].holds == OperandInfo::Holds::kCached
                              ? CachedDTypeOf(name, name.substr(0, 1), *tensors[i],
                                              i == kKPages ? given.k_format : given.v_format)
                              : DTypeOf(name, *tensors[i], AllowedDTypes(kTensors[i].holds));
  }
  memory_ = Home(given.k->device);
  signature.interleaved = given.rotary_interleaved != 0;
  ReadDims(tensors);
  args_.scales = {static_cast<float>(OrOne("k_scale", given.k_scale)),
                  static_cast<float>(OrOne("v_scale", given.v_scale))};
  for (int i = 0; i < std::ssize(tensors); ++i) {
    if (tensors[i] == nullptr) continue;
    const std::array<int64_t, 4> extents = Extents(problem_, args_, i);
    const TensorArg& arg = args_.tensors[i] =
        Bind(kTensors[i].name, *tensors[i], ArrangementOf(signature, i), extents);
    if (kTensors[i].rank < 4 || std::ranges::count(extents, 0) > 0) continue;
    CheckBlockLayout(kTensors[i].name, arg, signature.dtypes[i]);
    if (extents[3] > 1 && arg.strides[3] != 1) signature.contiguous = false;
  }
}

void AppendCall::ReadDims(const Given& tensors) {
  AppendSignature& signature = problem_.signature;
  const auto extent = [&](appended::Tensor tensor, int dim) {
    const Arrangement arrangement = ArrangementOf(signature, tensor);
    arrangement.RequireRank(kTensors[tensor].name, *tensors[tensor]);
    return CheckedExtent(kTensors[tensor].name, arrangement.Extent(*tensors[tensor], dim));
  };
  problem_.batch = extent(kK, 0);
  problem_.heads = extent(kK, 1);
  problem_.rows = extent(kK, 2);
  signature.head_dim = HeadDim("k", *tensors[kK]);
  if (signature.Has(kV)) {
    ArrangementOf(signature, kV).RequireRank("v", *tensors[kV]);
    signature.value_dim = HeadDim("v", *tensors[kV]);
  }
  if (signature.Has(kCos)) {
    args_.positions = extent(kCos, 2);
    Require(args_.positions > 0 && 2 * extent(kCos, 3) <= signature.head_dim,
            "rotary_cos has shape [{}, {}]; use [positions, at most {}]", args_.positions,
            extent(kCos, 3), signature.head_dim / 2);
    signature.rotary_dim = 2 * extent(kCos, 3);
  }
  problem_.Validate();
  for (const appended::Side& side : appended::kSides) {
    const DType dtype = signature.dtypes[side.pages];
    if (!IsBlockFormat(dtype)) continue;
    const int columns = signature.Columns(side.source);
    Require(extent(side.pages, 3) == StoredWidth(dtype, columns),
            "{} has rows of {} bytes, but {} takes {} for a head dim of {}",
            kTensors[side.pages].name, extent(side.pages, 3), Name(dtype),
            StoredWidth(dtype, columns), columns);
  }
  args_.batch = signature.Has(kOffsets) ? std::max(extent(kOffsets, 0) - 1, 0) : problem_.batch;
  Require(args_.batch > 0 || problem_.empty(), "cu_seqlens has no sequence for k's {} tokens",
          problem_.rows);
  Require(extent(kKPages, 1) == problem_.heads,
          "k has {} heads, and k_pages has {}; use [pages, page size, heads, head dim]",
          problem_.heads, extent(kKPages, 1));
  args_.pages = extent(kKPages, 0);
  Require(extent(kKPages, 2) > 0, "the page size is 0; use 1 or more");
  args_.page_size = Divisor(extent(kKPages, 2));
  Require(signature.Has(kPageTable) || args_.pages >= args_.batch,
          "with no page_table each of the {} sequences needs a page, and there are {}", args_.batch,
          args_.pages);
  const int64_t entries = signature.Has(kPageTable) ? extent(kPageTable, 1) : 1;
  args_.capacity = CheckedExtent("what a row of page_table holds", entries * args_.page_size.value);
}

Call::Tensors AppendCall::tensors() const {
  Tensors all;
  for (int i = 0; i < std::ssize(kTensors); ++i) {
    if (!problem_.signature.Has(i)) continue;
    const TensorArg& arg = args_.tensors[i];
    all.push_back({kTensors[i].name,
                   arg.data,
                   {arg, Extents(problem_, args_, i), SizeOf(problem_.signature.dtypes[i])},
                   kTensors[i].written});
  }
  return all;
}

void AppendCall::CheckSequence(int64_t sequence) const {
  const AppendSignature& signature = problem_.signature;
  const auto at = [&](appended::Tensor tensor, int64_t entry) {
    return IndexAt(args_.tensors[tensor], signature.dtypes[tensor], {sequence, entry});
  };
  const int64_t count = signature.Has(kOffsets)
                            ? CheckedSpan("cu_seqlens", args_.tensors[kOffsets],
                                          signature.dtypes[kOffsets], sequence, problem_.rows)
                            : problem_.rows;
  const int64_t length = at(kKvLengths, 0);
  Require(length >= 0 && length <= args_.capacity - count,
          "kv_lengths[{}] is {}, with {} to append; a sequence holds 0 to {} tokens", sequence,
          length, count, args_.capacity);
  if (count == 0) return;
  Require(!signature.Has(kCos) || length + count <= args_.positions,
          "kv_lengths[{}] is {}, which puts a token at {}, but rotary_cos has {} positions",
          sequence, length, length + count - 1, args_.positions);
  if (!signature.Has(kPageTable)) return;
  const int64_t size = args_.page_size.value;
  for (int64_t entry = length / size; entry < CeilDiv(length + count, size); ++entry) {
    const int64_t page = at(kPageTable, entry);
    Require(page >= 0 && page < args_.pages, "page_table[{}, {}] is {}, and there are {} pages",
            sequence, entry, page, args_.pages);
  }
}

void AppendCall::CheckData() const {
  Call::CheckData();
  if (memory_.device_type != kDLCPU) return;
  for (int64_t sequence = 0; sequence < args_.batch; ++sequence) CheckSequence(sequence);
}

void AppendCall::NoteAlignment(const Target& target) {
  const int bytes = target.row_alignment();
  uint64_t bits = 0;
  for (const appended::Tensor tensor : {kK, kV, kKPages, kVPages}) {
    const DType dtype = problem_.signature.dtypes[tensor];
    if (IsBlockFormat(dtype)) continue;
    const auto& [data, strides] = args_.tensors[tensor];
    bits |=
        reinterpret_cast<uintptr_t>(data) | (strides[0] | strides[1] | strides[2]) * SizeOf(dtype);
  }
  problem_.signature.aligned = bits % bytes == 0;
  problem_.SettleAlignment(bytes);
}

}  // namespace jitattn
