#include "compiler/kernels/attention/range_tree.h"

#include "compiler/launch/block_map.h"

namespace jitattn::kernels {

using tile::Expr;
using tile::Range;
using tile::Scalar;
using tile::Variable;

void InOneLane(const std::function<void()>& body) {
  tile::Primitives& target = tile::Primitives::Current();
  target.InOneLane(target.LaneIndex(), [&](const Expr&) { body(); });
}

RangeTree::RangeTree(const Memory& memory, const Expr& head, const Sequence::Side& side,
                     int lowest_level, int count)
    : memory_(memory), head_(head), side_(side), lowest_level_(lowest_level), count_(count) {}

Expr RangeTree::Has(const Expr& level) const {
  return memory_.exists & (side_.count > Expr(1) << level);
}

Expr RangeTree::Address(const Expr& level, const Expr& token, int end) const {
  const Expr node = head_ * NodesInATree<Expr>(side_.of_the_batch, lowest_level_) +
                    LevelStart(side_.of_the_batch, level) + FirstNode(side_.first, level) +
                    (token >> level);
  return Advance(memory_.data, node * (count_ * kRangeBytes) + end * (kRangeBytes / 2));
}

void RangeTree::Write(const Range& tokens,
                      const std::function<std::vector<Ends>(const Range&)>& ranges_over) const {
  tile::For({lowest_level_, kTopLevel + 1}, kLevelStep, [&](const Expr& level) {
    const Expr size = Expr(1) << level;
    const Expr first = (tokens.begin + size - 1) >> level << level;
    tile::For({first, Select(Has(level), tokens.end, 0)}, size, [&](const Expr& token) {
      const std::vector<Ends> ranges = ranges_over({token, Min(token + size, side_.count)});
      InOneLane([&] {
        for (int i = 0; i < count_; ++i) {
          Store(Cast(ranges[i].low, Scalar::kI64), Address(level, token, 2 * i));
          Store(Cast(ranges[i].high, Scalar::kI64), Address(level, token, 2 * i + 1));
        }
      });
    });
  });
}

void RangeTree::Refine(const Range& tokens, int finest_level, const std::vector<Ends>& widest,
                       const Judge& judge,
                       const std::function<void(const Range&, const Sight&)>& visit) const {
  // The highest level that has nodes, and whose runs start at this token.
  const auto level_at = [&](const Expr& token) {
    Expr found = finest_level;
    for (int level = finest_level + kLevelStep; level <= kTopLevel; level += kLevelStep)
      found = Select((token % (1 << level) == 0) & (side_.count > 1 << level), level, found);
    return found;
  };
  const auto read = [&](const Expr& level, const Expr& token) {
    std::vector<Variable> ends;
    for (const auto& [low, high] : widest) {
      ends.emplace_back(Cast(low, Scalar::kI64));
      ends.emplace_back(Cast(high, Scalar::kI64));
    }
    If(Has(level), [&] {
      for (int i = 0; i < 2 * count_; ++i)
        ends[i].Set(LoadConstant(tile::kI64, Address(level, token, i)));
    });
    std::vector<Ends> ranges(count_);
    for (size_t i = 0; i < ranges.size(); ++i)
      ranges[i] = {ends[2 * i].Get(), ends[2 * i + 1].Get()};
    return ranges;
  };

  const Variable next(tokens.begin);
  const Variable current(level_at(0));
  tile::While([&] { return next.Get() < tokens.end; },
              [&] {
                const Expr first = next.Get();
                const Expr level = current.Get();
                const Range piece{first, Min(((first >> level) + 1) << level, tokens.end)};
                const Sight sight = judge(piece, read(Max(level, lowest_level_), first));
                If(
                    sight.may & Not(sight.must) & (level > finest_level),
                    [&] { current.Set(level - kLevelStep); },
                    [&] {
                      visit(piece, sight);
                      next.Set(piece.end);
                      current.Set(level_at(piece.end));
                    });
              });
}

}  // namespace jitattn::kernels
