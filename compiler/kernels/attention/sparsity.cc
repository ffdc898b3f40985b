#include "compiler/kernels/attention/sparsity.h"

#include "compiler/kernels/masks/mask_row.h"
#include "compiler/launch/block_map.h"

namespace jitattn::kernels {
namespace {

using attn::Input;
using attn::Term;
using tile::Expr;
using tile::Range;
using tile::Variable;

// Calls `visit` with the part of `range` in each run of `size` that it touches.
void ForEachRun(const Range& range, int size, const std::function<void(const Range&)>& visit) {
  If(range.begin < range.end, [&] {
    tile::For({range.begin / size * size, range.end}, size,
              [&](const Expr& first) { visit(range.Intersect({first, first + size})); });
  });
}

// The least range that holds all those that were added.
class Hull {
 public:
  void Add(const Range& range, const Expr& counts) const {
    begin_.Set(Select(counts, Min(begin_.Get(), range.begin), begin_.Get()));
    end_.Set(Select(counts, Max(end_.Get(), range.end), end_.Get()));
  }
  Range Get() const { return {begin_.Get(), end_.Get()}; }

 private:
  Variable begin_{static_cast<int>(kMaxExtent)};
  Variable end_{0};
};

RangeTree RowSpans(const Arguments& arguments, const WorkItem& item) {
  return {arguments.RowSpans(), item.HeadOf(0), item.sequence.SideOf(/*keys=*/false), kWordLevel,
          /*count=*/1};
}

}  // namespace

Bindings CornersOf(const Extent& block) {
  return Bind({{Input::kHead, block.heads.begin},
               {Input::kLastHead, block.heads.end - 1},
               {Input::kQuery, block.queries.begin},
               {Input::kLastQuery, block.queries.end - 1},
               {Input::kKey, block.keys.begin},
               {Input::kLastKey, block.keys.end - 1}});
}

Sparsity::Sparsity(const Arguments& arguments, const WorkItem& item, const Term& mask)
    : arguments_(arguments),
      item_(item),
      mapped_(arguments.Has(Operand::kBlockMap)),
      has_tensors_(TakesMaskMap(arguments.signature())),
      by_head_(mask.DependsOn(Use(Input::kHead))),
      tests_(TestsOverBlock(mapped_ ? attn::Bool(true) : mask)),
      evaluate_(arguments, item, {tests_.may, tests_.must}) {}

void Sparsity::ForEachRow(const Range& heads, const Range& queries,
                          const std::function<void(const MapRow&)>& visit) const {
  const auto of_head = [&](const Expr& head) {
    ForEachRun(queries, kMapBlock, [&](const Range& run) {
      visit({arguments_, item_.sequence.MapRow(head, run.begin)});
    });
  };
  by_head_&& item_.packed() ? For(heads, 1, of_head) : of_head(heads.begin);
}

Range Sparsity::SpanOfRows(const Range& heads, const Range& queries) const {
  const Hull keys;
  // A sequence without keys has no rows in the map.
  ForEachRow(heads, {queries.begin, Select(item_.sequence.key_count > 0, queries.end, 0)},
             [&](const MapRow& row) { keys.Add(row.span(), row.span().begin < row.span().end); });
  return keys.Get();
}

Sight Sparsity::Of(const Extent& block) const {
  if (!mapped_) {
    Bindings corners = CornersOf(block);
    return {evaluate_(tests_.may, corners), evaluate_(tests_.must, corners)};
  }
  const bool turned = item_.transposed();
  const Variable marks(0);
  ForEachRow(block.heads, turned ? block.keys : block.queries, [&](const MapRow& row) {
    marks.Set(marks.Get() | row.Marks(turned ? block.queries : block.keys));
  });
  return {(marks.Get() & kShowsAny) != 0, (marks.Get() & kHidesAny) == 0};
}

Expr Sparsity::HasMark(const Extent& block, int marks) const {
  if (!has_tensors_) return tile::Bool(true);
  const Arguments::MaskMap map = arguments_.ReadMaskMap();
  const bool turned = item_.transposed();
  const Range& queries = turned ? block.keys : block.queries;
  const Expr rows = Select(queries.begin < queries.end,
                           (queries.end - 1) / kMapBlock - queries.begin / kMapBlock + 1, 0);
  const Variable found(tile::Bool(true));
  const auto of_head = [&](const Expr& head) {
    const MaskRow first(map, item_.sequence, head, queries.begin);
    const Expr has = first.HasMark(rows, turned ? block.queries : block.keys, marks);
    found.Set(found.Get() | has);
  };
  If(map.memory.exists, [&] {
    found.Set(tile::Bool(false));
    const auto& [first, end] = block.heads;
    if (!item_.packed()) return of_head(first);
    tile::For({first, Select(map.head_stride != 0, end, first + 1)}, 1, of_head);
  });
  return found.Get();
}

Expr Sparsity::MayShow(const Extent& block) const {
  const Expr may = Of(block).may;
  return may & HasMark(block, kLit | kSunk);
}

Range Sparsity::Trimmed(const Extent& block) const {
  const Variable begin(block.keys.end);
  const Variable end(block.keys.begin);
  ForEachRun(block.keys, kMapBlock, [&](const Range& keys) {
    const Expr may = MayShow({block.heads, block.queries, keys});
    begin.Set(Select(may, Min(begin.Get(), keys.begin), begin.Get()));
    end.Set(Select(may, keys.end, end.Get()));
  });
  return {begin.Get(), Min(end.Get(), block.keys.end)};
}

Range Sparsity::Reach(const Extent& item) const {
  if (!mapped_) return item.keys;
  if (!item_.transposed()) return SpanOfRows(item.heads, item.queries).Intersect(item.keys);
  const Hull seers;
  const auto judge = [&](const Range&, const std::vector<Ends>& spans) -> Sight {
    return {(spans[0].low < item.queries.end) & (spans[0].high > item.queries.begin),
            tile::Bool(false)};
  };
  RowSpans(arguments_, item_)
      .Refine(item.keys, kWordLevel, {{0, kMaxExtent}}, judge,
              [&](const Range& queries, const Sight& sight) { seers.Add(queries, sight.may); });
  return seers.Get();
}

void Sparsity::WriteRowSpans() const {
  If(tile::Primitives::Current().WarpIndex() == 0, [&] {
    RowSpans(arguments_, item_).Write(item_.rows, [&](const Range& queries) {
      const Range keys = SpanOfRows(item_.Heads(/*whole_block=*/true), queries);
      return std::vector<Ends>{{keys.begin, keys.end}};
    });
  });
}

}  // namespace jitattn::kernels
