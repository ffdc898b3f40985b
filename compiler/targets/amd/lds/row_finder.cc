#include "compiler/targets/amd/lds/row_finder.h"

namespace jitattn::amd {

using tile::Expr;
using tile::Matrix;

bool RowFinder::Suits(const MatrixPlan& plan) {
  const int least = plan.one_image ? 1 : kQuad;
  const Blueprint& blueprint = plan.blueprint;
  return blueprint.block_k % (least * blueprint.warps) == 0 &&
         plan.chip.lanes() % (blueprint.block_k / blueprint.warps) == 0;
}

RowFinder::RowFinder(const tile::Stream& stream, const MatrixPlan& plan)
    : stream_(stream),
      own_rows_(stream.block / plan.blueprint.warps),
      span_(plan.chip.lanes() / own_rows_ * stream.block),
      lanes_(plan.chip.lanes()),
      first_known_(stream.rows.begin - span_),
      offsets_(tile::MakeVariables(2 * stream.sources.size(), int64_t{0})) {}

Crew RowFinder::crew() const {
  tile::Primitives& target = tile::Primitives::Current();
  return {{target.LaneIndex(), lanes_}, target.WarpIndex() * own_rows_, own_rows_};
}

void RowFinder::Reach(const Expr& first_row) const {
  If((first_row < stream_.rows.end) & (first_row - first_known_.Get() >= span_), [&] {
    first_known_.Set(first_row);
    // Or LLVM would keep its parts in registers through the loop.
    const Expr lane = gcn::Opaque(crew().team.member);
    const Expr row =
        Min(first_row + lane / own_rows_ * stream_.block + crew().first_row + lane % own_rows_,
            stream_.sources[0].rows.end - 1);
    // All before the first is kept, so that they share their reads of a table.
    tile::Registers found;
    for (const Matrix& source : stream_.sources) {
      found.push_back(source.RowOffset(row));
      found.push_back(source.scales ? source.scales->RowOffset(row) : int64_t{0});
    }
    for (size_t i = 0; i < found.size(); ++i) offsets_[i].Set(found[i]);
  });
}

Matrix RowFinder::BlockOf(int source, const Expr& first_row) const {
  const Expr first_lane = (first_row - first_known_.Get()) / stream_.block * own_rows_;
  const auto found = [&](Matrix block, int index) {
    if (!block.mapped()) return block;
    block.place.row = 0;
    block.row_offset = [offset = offsets_[index].Get(), first_lane,
                        own = own_rows_](const Expr& row) {
      return GpuPrimitives::Current().FromLane(offset, first_lane + row % own);
    };
    return block;
  };
  const Matrix block = tile::BlockOf(stream_.sources[source], first_row, stream_.block);
  const Matrix rows = found(block, 2 * source);
  return block.scales ? rows.WithScales(found(*block.scales, 2 * source + 1)) : rows;
}

}  // namespace jitattn::amd
