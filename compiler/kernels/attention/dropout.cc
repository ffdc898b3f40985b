#include "compiler/kernels/attention/dropout.h"

#include "compiler/kernels/steps/phases.h"

namespace jitattn::kernels {

using tile::Expr;
using tile::Tile;

Tile Dropped(const Tile& tile, const Arguments& arguments, const WorkItem& item,
             const Expr& first_key) {
  Mark(phases::kDropout);
  const auto words = [&](const Tile& positions, bool of_queries) {
    return Tile::Map({positions},
                     [&item, dropout = arguments.dropout, of_queries](std::span<const Expr> x) {
                       if (!of_queries) return KeyWord(dropout.seed_low, dropout.seed_high, x[0]);
                       return QueryWord(dropout.seed_low, dropout.seed_high, item.sequence.batch,
                                        item.HeadOf(x[0]), item.QueryOf(x[0]));
                     });
  };
  const Tile rows = words(item.RowsIn(tile.layout()), !item.transposed());
  const Tile columns = words(item.KeysIn(tile.layout(), first_key), item.transposed());
  return Tile::Map({tile, rows, columns},
                   [threshold = arguments.dropout.threshold](std::span<const Expr> x) {
                     return Select(IsKept(x[1], x[2], threshold), x[0], 0.0F);
                   });
}

}  // namespace jitattn::kernels
