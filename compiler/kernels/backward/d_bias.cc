#include "compiler/kernels/backward/d_bias.h"

#include "compiler/kernels/steps/phases.h"
#include "compiler/launch/attention_grid.h"
#include "compiler/tile/math.h"

namespace jitattn::kernels {

using tile::Axis;
using tile::Expr;
using tile::Matrix;
using tile::Tile;
using tile::Variable;

namespace {

// A block's place in its launch.
struct Seat {
  Seat(const Arguments& arguments, const Blueprint& blueprint, bool of_keys)
      : bias(arguments.ReadBias()),
        items(ItemsOf<Expr>(arguments, arguments.signature(), blueprint, of_keys)),
        transposed(of_keys) {
    const Expr block = tile::Primitives::Current().BlockIndex();
    const Expr count = Select(bias.chunk > 0, bias.ways, items.slots);
    way = InOrder(block % count, count);
    head_group = block / count % bias.head_groups;
    part = block / count / bias.head_groups;
  }

  // Blocks of queries run last to first, as WorkItem explains.
  Expr InOrder(const Expr& rank, const Expr& count) const {
    return transposed ? rank : count - 1 - rank;
  }
  // `slot` counts through the whole batch.
  Expr IndexOf(const Expr& slot, const Expr& head) const {
    return (slot / items.slots * items.heads + head) * items.slots +
           InOrder(slot % items.slots, items.slots);
  }

  Arguments::Bias bias;
  RowBlocks<Expr> items;
  bool transposed;
  // Unless d_bias is summed over the batch, the first is a slot and the last a batch entry.
  Expr way, head_group, part;
};

}  // namespace

void ClearDBias(const Arguments& arguments, tile::Primitives& target) {
  Mark(phases::kClearDBias);
  constexpr int kRun = 256;
  const Expr& rows = arguments.d_bias_extents[2];
  const Expr& keys = arguments.d_bias_extents[3];
  const auto strips = ClearedRows<Expr>(arguments);
  const Expr strip = target.BlockIndex();
  const Expr first_row = strips.SlotOf(strip) * strips.size;
  const tile::Matrix head =
      arguments.Head(Operand::kDBias, strips.EntryOf(strip), strips.HeadOf(strip));
  tile::For({first_row, Min(first_row + strips.size, rows)}, 1, [&](const Expr& row) {
    tile::For({0, keys}, kRun, [&](const Expr& first) {
      target.Spread(kRun, head.contiguous_rows(), [&](const Expr& offset, int lanes) {
        const Expr column = first + offset;
        const auto one_by_one = [&] {
          tile::For({column, keys}, 1, [&](const Expr& key) { head.Write(row, key, 0.0F); });
        };
        If(
            column + lanes <= keys, [&] { head.Write(row, column, Splat(Expr(0.0F), lanes)); },
            one_by_one);
      });
    });
  });
}

void ForEachItemOfDBias(const KernelContext& context, bool transposed,
                        const std::function<void(const Expr&)>& body) {
  // Each step reads the arguments anew, so that little is held in registers while `body` runs.
  const auto afresh = [&] {
    return Arguments(context.arguments.signature(), context.target, true);
  };
  // Which of its sequence's blocks of rows a slot is, and how many are left from there.
  const auto place = [&](const Arguments& arguments, const Seat& seat, const Expr& slot) {
    const WorkItem item(arguments, seat.IndexOf(slot, 0), context.blueprint, transposed);
    const Expr rows = transposed ? item.sequence.key_room : item.sequence.query_count;
    const Expr block = item.room.begin / seat.items.size;
    return std::pair(block, Max((rows + (seat.items.size - 1)) / seat.items.size - block, 1));
  };

  const Arguments at_first = afresh();
  const Seat start(at_first, context.blueprint, transposed);
  const Variable slot(start.part * start.bias.chunk);
  const Variable way(start.way);
  const Variable end(Min(slot.Get() + start.bias.chunk, start.items.slots * start.items.entries));
  const Variable head(start.head_group);
  If(start.bias.chunk == 0, [&] {
    // The sequence's first few blocks take its later items too.
    slot.Set(start.part * start.items.slots + start.way);
    const auto [block, left] = place(at_first, start, slot.Get());
    way.Set(block);
    end.Set(Select(block < start.bias.ways, slot.Get() + left, 0));
  });
  tile::While([&] { return slot.Get() < end.Get(); },
              [&] {
                const Arguments arguments = afresh();
                const Seat seat(arguments, context.blueprint, transposed);
                const Expr& ways = seat.bias.ways;
                const auto [block, left] = place(arguments, seat, slot.Get());
                const Expr ahead = (way.Get() + ways - block % ways) % ways;
                const Expr index = seat.IndexOf(slot.Get(), head.Get());
                const Expr next_head = head.Get() + seat.bias.head_groups;
                const Expr stays = (ahead == 0) & (next_head < seat.items.heads);
                head.Set(Select(stays, next_head, seat.head_group));
                slot.Set(slot.Get() + Select(stays, 0, Min(Select(ahead == 0, ways, ahead), left)));
                If(ahead == 0, [&] { body(index); });
              });
}

DBiasSteps::DBiasSteps(const Arguments& arguments, const Blueprint& blueprint, const WorkItem& item,
                       const tile::Layout& scores)
    : arguments_(arguments), blueprint_(blueprint), item_(item), layout_(scores) {}

Matrix DBiasSteps::Rows() const {
  const Seat seat(arguments_, blueprint_, item_.transposed());
  const Arguments::Bias& bias = seat.bias;
  Matrix rows =
      arguments_.Head(Operand::kDBias, Select(bias.chunk > 0, seat.part, item_.sequence.batch),
                      Select(bias.shares_heads != 0, seat.head_group, item_.HeadOf(0)));
  if (item_.transposed()) rows = rows.Transposed();
  rows.row_axis = Axis::kRow;
  rows.column_axis = Axis::kStream;
  const Expr& first = item_.rows.begin;
  const Expr folded = first / seat.items.size % bias.ways * seat.items.size;
  return rows.At(Select(bias.folds_rows != 0, folded, first), 0).WithRows({0, item_.rows.size()});
}

void DBiasSteps::Start() const { row_sums_.Set(0.0F); }

void DBiasSteps::Add(const Tile& gradient, const KeyBlock& block) const {
  const Arguments::Bias bias = arguments_.ReadBias();
  gradient.Keep();
  If(bias.Does(BiasTask::kAddRowSums),
     [&] { row_sums_.Set(row_sums_.Get() + gradient.Fold(Axis::kStream, tile::Reduction::kSum)); });
  if (item_.transposed()) return;
  Matrix scores = rows_.At(0, block.first);
  scores.columns = {tiles_.pads_blocks() ? 0 : block.keys.begin, block.keys.end};
  If(bias.Does(BiasTask::kStore), [&] { tiles_.Store(gradient, scores); });
  If(bias.Does(BiasTask::kAdd),
     [&] { tiles_.Store(gradient + tiles_.Load(scores, layout_), scores); });
}

void DBiasSteps::Finish() const {
  // A sequence that d_bias does not reach has no keys.
  If(arguments_.ReadBias().Does(BiasTask::kAddRowSums) & (item_.sequence.key_count > 0), [&] {
    Matrix sums = rows_;
    sums.column_axis = Axis::kColumn;
    sums.columns = {0, 1};
    const Tile own = row_sums_.Get().Reduce(Axis::kStream, tile::Reduction::kSum);
    tiles_.Store(own + Gather(sums, own.layout()), sums);
  });
}

void SumDBias(const Arguments& arguments, tile::Primitives& target) {
  Mark(phases::kSumDBias);
  const Arguments::Bias bias = arguments.ReadBias();
  const std::array<Expr, 4>& own = arguments.d_bias_extents;
  const std::array<Expr, 3>& all = bias.copies_extents;
  target.Spread(kSummedRun, /*adjacent=*/false, [&](const Expr& offset, int /*lanes*/) {
    std::array<Expr, 4> index;
    Expr rest = Cast(target.BlockIndex(), tile::Scalar::kI64) * kSummedRun + offset;
    for (int dim = 3; dim >= 0; --dim) {
      index[dim] = Cast(rest % own[dim], tile::Scalar::kI32);
      rest = rest / own[dim];
    }
    If(rest == 0, [&] {
      // Kahan's summation.
      const Variable sum(0.0F);
      const Variable excess(0.0F);
      const std::function<void(int, const Expr&)> add = [&](int dim, const Expr& before) {
        if (dim < 3) {
          return tile::For({index[dim], all[dim]}, own[dim],
                           [&](const Expr& at) { add(dim + 1, before * all[dim] + at); });
        }
        const Expr address =
            Advance(bias.copies, (before * own[3] + index[3]) * tile::kF32.bytes());
        const Expr term = Load(tile::kF32, address) - excess.Get();
        const Expr total = sum.Get() + term;
        excess.Set(Select(Abs(total) < tile::kInfinity, total - sum.Get() - term, 0.0F));
        sum.Set(total);
      };
      add(0, int64_t{0});
      arguments.Head(Operand::kDBias, index[0], index[1]).Write(index[2], index[3], sum.Get());
    });
  });
}

}  // namespace jitattn::kernels
