#include "compiler/kernels/merge/merge.h"

#include "compiler/kernels/steps/argument_reader.h"
#include "compiler/kernels/steps/join.h"
#include "compiler/kernels/steps/phases.h"
#include "compiler/launch/merge_grid.h"
#include "compiler/tile/math.h"

namespace jitattn::kernels {
namespace {

using tile::Expr;
using tile::kInfinity;
using Result = MergeKernelArgs::Result;

class MergeArguments : ArgumentReader {
 public:
  MergeArguments(const MergeSignature& signature, tile::Primitives& target)
      : ArgumentReader(target, target.Arguments()), signature_(signature) {}

  // Of the Result at this offset.
  Tensor Out(size_t result, DType dtype) const {
    return ReadTensor(result + offsetof(Result, out), {dtype, signature_.layout()}, /*rank=*/4,
                      signature_.value_dim);
  }
  Tensor Lse(size_t result) const {
    return ReadTensor(result + offsetof(Result, lse), {DType::kF32}, /*rank=*/3);
  }

  const Expr batch = Integer(offsetof(MergeKernelArgs, batch));
  const Expr heads = Integer(offsetof(MergeKernelArgs, heads));
  const Expr rows = Integer(offsetof(MergeKernelArgs, rows));
  const Expr part_count = Integer(offsetof(MergeKernelArgs, part_count));

 private:
  const MergeSignature& signature_;
};

}  // namespace

Needs MergeNeeds() { return {.operation = "a merge", .argument_bytes = sizeof(MergeKernelArgs)}; }

void EmitMerge(const MergeSignature& signature, tile::Primitives& target) {
  const MergeArguments arguments(signature, target);
  const Tensor out = arguments.Out(offsetof(MergeKernelArgs, joined), signature.out);
  const Tensor joined_lse = arguments.Lse(offsetof(MergeKernelArgs, joined));
  const auto items = MergedRows<Expr>(arguments);
  const Expr first = items.SlotOf(target.BlockIndex()) * items.size;
  const Expr head = items.HeadOf(target.BlockIndex());
  const Expr batch = items.EntryOf(target.BlockIndex());
  tile::For({first, Min(first + items.size, arguments.rows)}, 1, [&](const Expr& row) {
    const std::vector<tile::Variable> weights = tile::MakeVariables(kMostMergedParts, 0.0F);
    // Unrolled, since a GPU would copy its arguments to memory to index them.
    std::vector<Part> parts;
    for (int i = 0; i < kMostMergedParts; ++i) {
      const size_t part = offsetof(MergeKernelArgs, parts) + i * sizeof(Result);
      const tile::Variable lse(0.0F);
      If(i < arguments.part_count,
         [&] { lse.Set(arguments.Lse(part).Head(batch, head).Read(row, 0)); });
      // FlashAttention 2 marks a row with no keys by +inf.
      parts.push_back({Select(lse.Get() == kInfinity, -kInfinity, lse.Get()), 1.0F,
                       arguments.Out(part, signature.parts).Head(batch, head).Row(row),
                       &weights[i]});
    }
    const auto for_each_part = [&](const PartVisitor& visit) {
      const std::function<void(int)> from = [&](int i) {
        visit(parts[i]);
        if (i + 1 < kMostMergedParts) If(i + 1 < arguments.part_count, [&] { from(i + 1); });
      };
      from(0);
    };
    Mark(phases::kJoin);
    JoinedRow to{out.Head(batch, head).Row(row)};
    if (signature.lse) to.lse = joined_lse.Head(batch, head).Row(row);
    JoinParts(for_each_part, to);
  });
}

}  // namespace jitattn::kernels
