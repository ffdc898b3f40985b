#include "runtime/call/modifier_tables.h"

#include <bit>
#include <cmath>
#include <numeric>

#include "compiler/launch/block_map.h"
#include "ir/modifiers/modifiers.h"
#include "ir/problem/visibility.h"
#include "ir/term/elements.h"
#include "runtime/call/binding.h"
#include "runtime/call/structs.h"
#include "support/dlpack.h"
#include "support/fork.h"

namespace jitattn {
namespace {

std::string_view TextOf(const char* text) { return text != nullptr ? text : ""; }

jitattn_table TableAt(const jitattn_attention_args& given, size_t index) {
  const size_t size = NotNull(given.tables, "tables").struct_size;
  return Read(reinterpret_cast<const jitattn_table*>(reinterpret_cast<const char*>(given.tables) +
                                                     index * size),
              "tables[]");
}

Declaration<std::string_view> DeclarationOf(const jitattn_table& table, const DLTensor& q) {
  const std::string_view name = &NotNull(table.name, "a table's name");
  if (table.tensor == nullptr) return {name, table.is_integer != 0 ? DType::kI32 : DType::kF32};
  CheckHeader(name, *table.tensor, "q", q);
  const DType dtype = FromDLPack(table.tensor->dtype);
  Require(dtype != DType::kNone && !IsQuantised(dtype),
          "the table {} has an unsupported dtype; use a float one, i32, i64 or bool", name);
  return {name, dtype, table.tensor->ndim};
}

int32_t BitsOf(const jitattn_table& table) {
  if (table.is_integer == 0) return std::bit_cast<int32_t>(static_cast<float>(table.number));
  Require(table.number >= INT32_MIN && table.number <= INT32_MAX &&
              table.number == std::floor(table.number),
          "{} is {}; use an integer of 32 bits, or a tensor", table.name, table.number);
  return table.number;
}

void BindTable(const jitattn_table& table, int index, const Attention& problem,
               AttentionKernelArgs& args) {
  const DLTensor& tensor = *table.tensor;
  TensorArg& arg = args.tables[index] = {StartOf(tensor)};
  args.table_extents[index].fill(1);
  double contiguous = 1;
  double reach = 0;
  for (int dim = tensor.ndim - 1; dim >= 0; --dim) {
    const int64_t extent = tensor.shape[dim];
    Require(extent >= (problem.empty() ? 0 : 1) && extent <= kMaxExtent,
            "the table {} has a dim of {}; use 1 to {}", table.name, extent, kMaxExtent);
    const double stride = extent <= 1                 ? 0
                          : tensor.strides != nullptr ? tensor.strides[dim]
                                                      : contiguous;
    contiguous *= extent;
    reach += std::abs(stride) * (extent - 1);
    Require(reach < INT32_MAX, "the table {} spans 2^31 elements or more; pass it as mask or bias",
            table.name);
    arg.strides[dim] = stride;
    args.table_extents[index][dim] = extent;
  }
}

void BindBlockMap(const DLTensor& map, const DLTensor& q, const Attention& problem,
                  AttentionKernelArgs& args) {
  CheckHeader("block_map", map, "q", q);
  if (const auto why = WhyNotDType(Operand::kBlockMap, DTypeOf(Operand::kBlockMap, map)))
    Refuse("{}", *why);
  const std::array<int64_t, 4> extents = MapExtents(problem, args);
  args.tensors[Operand::kBlockMap] =
      Bind("block_map", map, Arrangement::Of(problem.signature, Operand::kBlockMap), extents);
  args.map.words = extents[3] - kMapHeaderWords;
}

class HostTables final : public NumbersOf {
 public:
  HostTables(const Attention& problem, const AttentionKernelArgs& args)
      : NumbersOf(problem), modifiers_(*problem.modifiers), args_(args) {}

  int64_t Size(int table, int dim) const override { return args_.table_extents[table][dim]; }

  attn::Number Element(int table, std::span<const int64_t> indices) const override {
    const TensorArg& arg = args_.tables[table];
    const DType dtype = modifiers_.tables[table].dtype;
    const int64_t offset =
        std::inner_product(indices.begin(), indices.end(), arg.strides.begin(), int64_t{0});
    return DecodeNumber(dtype, static_cast<const char*>(arg.data) + offset * SizeOf(dtype));
  }

 private:
  const Modifiers& modifiers_;
  const AttentionKernelArgs& args_;
};

}  // namespace

void BindModifiers(const jitattn_attention_args& given, Attention& problem,
                   AttentionKernelArgs& args) {
  if (!given.score_mod && !given.mask_mod && !given.score_code && !given.mask_code) return;
  Require(given.table_count <= kMostDeclarations, "there are {} tables; the limit is {}",
          given.table_count, kMostDeclarations);
  std::array<Declaration<std::string_view>, kMostDeclarations> room;
  const std::span declarations = std::span(room).first(given.table_count);
  for (size_t i = 0; i < declarations.size(); ++i)
    declarations[i] = DeclarationOf(TableAt(given, i), *given.q);
  const ForkDelay delay;
  const auto in_use = ModifiersInUse::Of({{TextOf(given.score_mod), TextOf(given.score_code)},
                                          {TextOf(given.mask_mod), TextOf(given.mask_code)},
                                          declarations});
  const Modifiers* modifiers = in_use.modifiers;
  // With no keys there is nothing to modify, and the tables may be empty.
  if (modifiers == nullptr || args.keys == 0) return;
  in_use.AddTo(problem);

  const auto named = [&](const Declaration<std::string>& wanted) {
    const auto found =
        std::ranges::find(declarations, wanted.name, &Declaration<std::string_view>::name);
    return TableAt(given, found - declarations.begin());
  };
  for (int i = 0; i < std::ssize(modifiers->tables); ++i)
    BindTable(named(modifiers->tables[i]), i, problem, args);
  for (size_t i = 0; i < modifiers->numbers.size(); ++i) {
    const Declaration<std::string>& number = modifiers->numbers[i];
    if (!number.name.empty()) problem.numbers[i] = BitsOf(named(number));
    args.numbers[i] = problem.numbers[i];
  }
  if (problem.has_map() && given.block_map != nullptr)
    BindBlockMap(*given.block_map, *given.q, problem, args);
}

float VisibleOnTheHost(const Attention& problem, const AttentionKernelArgs& args) {
  if (!problem.has_map() || problem.modifiers->bounds.rest.DependsOn(attn::kUsesCode) ||
      std::ranges::count(std::span(args.tables).first(problem.modifiers->tables.size()), nullptr,
                         &TensorArg::data) > 0) {
    return 1;
  }
  return std::round(1000 * MappedShare(problem, HostTables(problem, args))) / 1000;
}

}  // namespace jitattn
