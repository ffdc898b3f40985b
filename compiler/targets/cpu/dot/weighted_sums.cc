#include "compiler/targets/cpu/dot/weighted_sums.h"

#include "compiler/targets/cpu/dot/unpacked_rows.h"
#include "compiler/targets/cpu/packing.h"
#include "compiler/tile/emitter.h"
#include "support/integers.h"

namespace jitattn {
namespace {

using tile::Expr;
using tile::Matrix;
using tile::Registers;
using tile::Step;

constexpr int kRowsAtOnce = 4;

// Vector `half` of the two that hold these even and odd columns in order.
Expr Interleaved(const Expr& even, const Expr& odd, int half) {
  std::vector<int> sources(Lanes());
  for (int i = 0; i < Lanes(); ++i) sources[i] = (half * Lanes() + i) / 2 + i % 2 * Lanes();
  return tile::Emitter::Current().Shuffle(even, odd, sources);
}

Matrix RoundedToPairs(const Matrix& weights, int rows, int columns) {
  const Matrix words = ScratchLike(weights, rows, columns / 2);
  tile::For({0, rows}, 1, [&](const Expr& row) {
    Matrix from = weights.Row(row);
    from.columns = {0, columns};
    CopyRow(from, words.StagedAt(words.Address(row, 0), DType::kBF16));
  });
  return words;
}

// One pass over a block, for a few vectors of its columns.
struct Pass {
  Registers operator()(const Step& columns) const {
    const int rows = plan.blueprint.warp_rows();
    Registers results(columns.count * rows);
    for (int top = 0; top < rows; top += plan.strip()) {
      const int height = std::min(plan.strip(), rows - top);
      const std::vector<OuterSums> sums = Sums(columns, top, height);
      const int each = columns.count / std::ssize(sums);
      for (int i = 0; i < height; ++i) {
        const auto sum = [&](int j) { return sums[j / each].Get(j % each, i); };
        for (int j = 0; j < columns.count; ++j)
          results[j * rows + top + i] =
              as_words ? Interleaved(sum(j & ~1), sum(j | 1), j % 2) : sum(j);
      }
    }
    return results;
  }

  // Each vector has sums of its own if the weights differ along a row.
  std::vector<OuterSums> Sums(const Step& columns, int top, int height) const {
    const Blueprint& blueprint = plan.blueprint;
    const int lanes = blueprint.lanes;
    const int each = block.has_runs_of_weights() ? 1 : columns.count;
    std::vector<OuterSums> sums;
    for (int j = 0; j < columns.count; j += each)
      sums.emplace_back(each, height, plan.multiply_add);
    const int in_a_step = blueprint.pairs != 0 ? 2 : 1;
    const tile::Sweep sweep{blueprint.pairs != 0 ? PairsOver(range) : range, {kRowsAtOnce, 1}};
    sweep.ForEachStep([&](const Step& next) {
      const bool is_whole = next.count == kRowsAtOnce;
      const Step steps{is_whole ? plan.Visited(next, range) : next.first, next.count};
      if (is_whole) channel.Progress(2 * passes * blueprint.block_k / in_a_step / kRowsAtOnce);
      const UnpackedRows some =
          block.At(steps.first * in_a_step, columns.first * lanes, blueprint.unroll * lanes);
      for (int n = 0; n < steps.count; ++n) {
        const Registers across = Read(some, n, columns.count);
        for (int j = 0; j < columns.count; j += each) {
          const Matrix left =
              weights.At(some.WeightsFor(j * lanes) * blueprint.warp_rows() + top, steps.first);
          sums[j / each].Add({across.begin() + j, across.begin() + j + each},
                             [&](int i) { return left.Read(i, n); });
        }
      }
    });
    return sums;
  }

  Registers Read(const UnpackedRows& some, int step, int vectors) const {
    const int lanes = plan.blueprint.lanes;
    Registers across;
    while (std::ssize(across) < vectors) {
      const int column = std::ssize(across) * lanes;
      if (!as_words) {
        across.push_back(some.Read(step, column, lanes));
      } else if (plan.blueprint.pairs == 0) {
        std::ranges::copy(Parted(some.ReadWords(step, column)), std::back_inserter(across));
      } else {
        const Registers low = Parted(some.ReadWords(2 * step, column));
        const Registers high = Parted(some.ReadWords(2 * step + 1, column));
        for (int half = 0; half < 2; ++half) across.push_back(Joined(low[half], high[half]));
      }
    }
    return across;
  }

  const DotPlan& plan;
  const AddressChannel& channel;
  UnpackedRows block;
  tile::Range range;
  Matrix weights;
  bool as_words;
  int passes;
};

}  // namespace

tile::Tile WeightedSums(const DotPlan& plan, const tile::Tile& weights, const Matrix& block,
                        const tile::Layout& layout, const AddressChannel& channel) {
  const Blueprint& blueprint = plan.blueprint;
  const int rows = blueprint.warp_rows();
  const int vectors = layout.swept->size;
  UnpackedRows mine(OwnPlane(block), blueprint.block_k);
  Matrix stored{
      .data = weights.Keep().Address(0), .row_stride = blueprint.block_k, .column_stride = 1};
  if (blueprint.pairs != 0) stored = RoundedToPairs(stored, rows, blueprint.block_k);
  if (blueprint.ordered == 0) stored = mine.MoveScalesInto(stored, rows);
  return {layout,
          {{0, vectors}, {blueprint.unroll}},
          Pass{.plan = plan,
               .channel = channel,
               .block = mine,
               .range = block.rows,
               .weights = stored,
               .as_words = plan.ReadsWords(block.format(), block.MostColumns()) &&
                           blueprint.unroll % 2 == 0,
               .passes = CeilDiv(vectors, blueprint.unroll) * CeilDiv(rows, plan.strip())}};
}

}  // namespace jitattn
