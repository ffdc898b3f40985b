#include "compiler/kernels/attention/sparsity.h"

#include "compiler/kernels/steps/phases.h"
#include "compiler/launch/attention_grid.h"
#include "compiler/tile/tile_kind.h"

namespace jitattn::kernels {
namespace {

using attn::Input;
using attn::Term;
using tile::Expr;
using tile::Primitives;
using tile::Range;
using tile::Variable;

// Where a key's two bits are in its word.
Expr ShiftOf(const Expr& key) { return key % kKeysInAMapWord / kMapBlock * 2; }

// Calls `visit` with the part of `range` in each run of `size` that it touches.
void ForEachRun(const Range& range, int size, const std::function<void(const Range&)>& visit) {
  If(range.begin < range.end, [&] {
    tile::For({range.begin / size * size, range.end}, size,
              [&](const Expr& first) { visit(range.Intersect({first, first + size})); });
  });
}

class MapRow {
 public:
  MapRow(const Arguments& arguments, const WorkItem& item, const Term& mask)
      : item_(item),
        mask_(mask),
        evaluate_(arguments, item, {mask}),
        intervals_(arguments, item, mask, /*mapped=*/false) {}

  void WriteWord(const Range& keys) const {
    const Variable marks(Splat(Expr(0), target_.lanes_per_value()));
    ForEachRun(keys, kMapBlock, [&](const Range& square) {
      const auto mark = [&](const Expr& bits) {
        marks.Set(marks.Get() | bits << ShiftOf(square.begin));
      };
      const Sight sight = intervals_.Of({item_.Heads(true), item_.rows, square});
      If(
          sight.may & Not(sight.must), [&] { mark(Survey(square)); },
          [&] { mark(MarkFor(sight.may)); });
    });
    target_.InOneLane(target_.AcrossLanes(marks.Get(), std::bit_or<Expr>()), [&](const Expr& word) {
      Store(word, item_.sequence.MapWord(item_.HeadOf(0), item_.rows.begin, keys.begin));
    });
  }

 private:
  static Expr MarkFor(const Expr& visible) { return Select(visible, kShowsAny & 3, kHidesAny & 3); }

  // Tries every element, with the lanes along the keys. Those past an edge repeat it.
  Expr Survey(const Range& keys) const {
    const int width = std::min(lanes_, kMapBlock);
    const Expr lane = target_.LaneIndex();
    const Variable marks(Splat(Expr(0), target_.lanes_per_value()));
    For(keys, width, [&](const Expr& first) {
      Bindings of_key = Bind({{Input::kKey, Min(first + lane % width, keys.end - 1)}});
      for (const Term& part : attn::PartsOf({mask_})) {
        if (!part.DependsOn(Use(Input::kQuery))) evaluate_(part, of_key);
      }
      For(item_.rows, lanes_ / width, [&](const Expr& row) {
        of_key.merge(Bind(
            {{Input::kQuery, lanes_ > width ? Min(row + lane / width, item_.rows.end - 1) : row}}));
        marks.Set(marks.Get() | MarkFor(evaluate_(mask_, of_key)));
      });
    });
    return marks.Get();
  }

  Primitives& target_ = Primitives::Current();
  const WorkItem& item_;
  const Term& mask_;
  const Evaluator evaluate_;
  const Sparsity intervals_;
  const int lanes_ = target_.warp_lanes();
};

}  // namespace

Sparsity::Sparsity(const Arguments& arguments, const WorkItem& item, const Term& mask, bool mapped)
    : item_(item),
      mapped_(mapped),
      by_head_(mask.DependsOn(Use(Input::kHead))),
      tests_(TestsOverBlock(mapped ? attn::Bool(true) : mask)),
      evaluate_(arguments, item, {tests_.may, tests_.must}) {}

Expr Sparsity::Marks(const Extent& block) const {
  const Variable marks(0);
  const auto add = [&](const Expr& head) {
    ForEachRun(block.queries, kMapBlock, [&](const Range& queries) {
      ForEachRun(block.keys, kKeysInAMapWord, [&](const Range& keys) {
        const Expr word =
            LoadConstant(tile::kI32, item_.sequence.MapWord(head, queries.begin, keys.begin));
        const Expr wanted = (-1 << ShiftOf(keys.begin)) & ((4 << ShiftOf(keys.end - 1)) - 1);
        marks.Set(marks.Get() | (word & wanted));
      });
    });
  };
  by_head_&& item_.packed() ? For(block.heads, 1, add) : add(block.heads.begin);
  return marks.Get();
}

Sight Sparsity::Of(const Extent& block) const {
  if (mapped_) {
    const Expr marks =
        Marks(item_.transposed() ? Extent{block.heads, block.keys, block.queries} : block);
    return {(marks & kShowsAny) != 0, (marks & kHidesAny) == 0};
  }
  Bindings corners = Bind({{Input::kHead, block.heads.begin},
                           {Input::kLastHead, block.heads.end - 1},
                           {Input::kQuery, block.queries.begin},
                           {Input::kLastQuery, block.queries.end - 1},
                           {Input::kKey, block.keys.begin},
                           {Input::kLastKey, block.keys.end - 1}});
  return {evaluate_(tests_.may, corners), evaluate_(tests_.must, corners)};
}

Range Sparsity::Trimmed(const Extent& block) const {
  const Variable begin(block.keys.end);
  const Variable end(block.keys.begin);
  ForEachRun(block.keys, kMapBlock, [&](const Range& keys) {
    const Expr may = Of({block.heads, block.queries, keys}).may;
    begin.Set(Select(may, Min(begin.Get(), keys.begin), begin.Get()));
    end.Set(Select(may, keys.end, end.Get()));
  });
  return {begin.Get(), Min(end.Get(), block.keys.end)};
}

void WriteBlockMap(const Arguments& arguments, const Blueprint& blueprint, const Term& mask) {
  Mark(phases::kBlockMap);
  Primitives& target = Primitives::Current();
  const Blueprint squares = MapBlueprint(blueprint);
  ForEachShare(arguments, squares, /*uneven=*/false, [&](const Share& share) {
    const WorkItem item(arguments, share.item, squares);
    const MapRow row(arguments, item, mask);
    const Expr& keys = item.sequence.key_count;
    target.ForEachWarp(blueprint.warps, [&] {
      // A block may have more warps, which fetch.
      If(item.exists() & (target.WarpIndex() < blueprint.warps), [&] {
        tile::For(
            {target.WarpIndex() * kKeysInAMapWord, keys}, blueprint.warps * kKeysInAMapWord,
            [&](const Expr& first) { row.WriteWord({first, Min(first + kKeysInAMapWord, keys)}); });
      });
    });
  });
}

}  // namespace jitattn::kernels
