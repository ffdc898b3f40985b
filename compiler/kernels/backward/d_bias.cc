#include "compiler/kernels/backward/d_bias.h"

#include "compiler/kernels/steps/phases.h"
#include "compiler/launch/attention_grid.h"

namespace jitattn::kernels {

using tile::Expr;

void ClearDBias(const Arguments& arguments, tile::Primitives& target) {
  Mark(phases::kClearDBias);
  constexpr int kRun = 256;
  const Expr& rows = arguments.d_bias_queries;
  const Expr& keys = arguments.d_bias_keys;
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

}  // namespace jitattn::kernels
