#include "compiler/kernels/forward/delegated_loop.h"

#include "compiler/kernels/forward/piped_item.h"

namespace jitattn::kernels {
namespace {

using tile::Expr;
using tile::Matrix;
using tile::Tile;

class Delegated : PipedItem {
 public:
  Delegated(const KernelContext& context, tile::DelegatedTiles& tiles, const Share& share)
      : PipedItem(context, tiles, share), tiles_(tiles), scores_(tiles.exchange(0)) {}
  using PipedItem::has_work;

  void Multiply() const {
    const BlockWalk walk = steps_.Walk(1);
    Mark(phases::kLoadQ);
    const Matrix query = q_.Acquire(steps_.item().QueryRows(Operand::kQ));
    If(walk.range().begin < walk.range().end, [&] {
      Score(query, walk.range().begin);
      Accumulate(walk.ForEachButFirst([&](const Expr& key, const Expr& previous) {
        if (!tiles_.runs_ahead()) return InTurn(query, key, previous);
        Score(query, key);
        Accumulate(previous);
      }));
    });
    q_.Release();
  }

  void Consume() const {
    const BlockWalk walk = steps_.Walk(1);
    Mark(phases::kLoadQ);
    // The result may leave through Q's buffer, so even with no keys Q must have landed.
    q_.Acquire(steps_.item().QueryRows(Operand::kQ));
    steps_.Start();
    std::function<void(const Tile&)> announce;
    if (blueprint_.correct != 0) announce = [&](const Tile& factor) { scores_.Correct(factor); };
    walk.ForEach([&](const Expr& key) {
      Mark(phases::kQK);
      const Tile products = scores_.Take();
      const SoftmaxStep step = steps_.Weigh(products, {key, Block(Operand::kK, key).rows},
                                            /*rescales=*/!announce, announce);
      Mark(phases::kPV);
      scores_.Give(step.weights);
    });
    Write();
  }

 private:
  Matrix Acquire(Operand operand, const Expr& key) const {
    Mark(phases::kLoadKV);
    return (operand == Operand::kK ? k_ : v_).Acquire(Block(operand, key));
  }

  void Score(const Matrix& query, const Expr& key) const {
    const Matrix keys = Acquire(Operand::kK, key);
    Mark(phases::kQK);
    tiles_.ForEachStrip([&] { scores_.Multiply(query, keys); });
    k_.Release();
  }

  void Accumulate(const Expr& key) const {
    const Matrix values = Acquire(Operand::kV, key);
    Mark(phases::kPV);
    tiles_.ForEachStrip([&] { scores_.MultiplyInto(steps_.output(), values); });
    v_.Release();
  }

  // A strip's scores take the place of its last weights, so its two products run together, while
  // the other strip does its softmax.
  void InTurn(const Matrix& query, const Expr& key, const Expr& previous) const {
    const Matrix keys = Acquire(Operand::kK, key);
    const Matrix values = Acquire(Operand::kV, previous);
    tiles_.ForEachStrip([&] {
      Mark(phases::kPV);
      scores_.MultiplyInto(steps_.output(), values);
      Mark(phases::kQK);
      scores_.Multiply(query, keys);
    });
    k_.Release();
    v_.Release();
  }

  tile::DelegatedTiles& tiles_;
  tile::Exchange& scores_;
};

}  // namespace

void RunDelegated(const KernelContext& context, tile::DelegatedTiles& tiles) {
  RunRoles(context, tiles,
           {{Role::Kind::kMultiplier, ForEachItem(context, tiles, &Delegated::Multiply)},
            {Role::Kind::kConsumer, ForEachItem(context, tiles, &Delegated::Consume)}});
}

}  // namespace jitattn::kernels
