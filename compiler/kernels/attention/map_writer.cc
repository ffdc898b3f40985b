#include "compiler/kernels/attention/map_writer.h"

#include <ranges>

#include "compiler/kernels/attention/sparsity.h"
#include "compiler/kernels/steps/phases.h"
#include "compiler/launch/attention_grid.h"
#include "compiler/launch/block_map.h"
#include "compiler/tile/tile_kind.h"

namespace jitattn::kernels {
namespace {

using attn::Input;
using attn::RangedPart;
using attn::Term;
using tile::Expr;
using tile::Primitives;
using tile::Range;
using tile::Scalar;
using tile::Variable;

// Turns a float's bits into an integer of the same order, and back. Both ends of an i32 are NaNs.
Expr Ordered(const Expr& bits) { return Select(bits < 0, bits ^ INT32_MAX, bits); }

Ends EndsOf(const Term& term, const Expr& value) {
  if (term->type == attn::TermType::kBool) return {Select(value, 1, 0), Select(value, 1, 0)};
  if (!term.is_float()) return {value, value};
  const Expr rank = Ordered(Bitcast(value, value.type().With(Scalar::kI32)));
  return {Select(IsNan(value), INT32_MIN, rank), Select(IsNan(value), INT32_MAX, rank)};
}

Expr ValueOf(const Term& term, const Expr& end) {
  if (term->type == attn::TermType::kBool) return end != 0;
  return term.is_float() ? Bitcast(Ordered(Cast(end, Scalar::kI32)), tile::kF32) : end;
}

Ends WidestEnds(const Term& term) {
  if (term.is_float()) return {int64_t{INT32_MIN}, int64_t{INT32_MAX}};
  return {term->span.least, term->span.most};
}

// Of i64s, which lanes exchange by halves.
Expr AcrossTheWarp(Expr value, Expr (*combine)(const Expr&, const Expr&)) {
  Primitives& target = Primitives::Current();
  for (int other = 1; other < target.warp_lanes(); other *= 2) {
    const auto half = [&](int shift) {
      const Expr word = target.ExchangeLanes(Cast(value >> shift, Scalar::kI32), other);
      return ZeroExtend(word, Scalar::kI64) << shift;
    };
    const Expr low = half(0);
    value = combine(value, low | half(32));
  }
  return target.lanes_per_value() > 1 ? Lane(value, 0) : value;
}

// The ranges of parts of the mask that vary with one input.
std::vector<Ends> RangesOver(const Range& positions, Input input,
                             const std::vector<RangedPart>& parts, const Evaluator& evaluate) {
  Primitives& target = Primitives::Current();
  const int count = std::ssize(parts);
  const auto lows = MakeVariables(count, Splat(Expr(INT64_MAX), target.lanes_per_value()));
  const auto highs = MakeVariables(count, Splat(Expr(INT64_MIN), target.lanes_per_value()));
  For(positions, target.warp_lanes(), [&](const Expr& first) {
    Bindings bound = Bind({{input, Min(first + target.LaneIndex(), positions.end - 1)}});
    for (int i = 0; i < count; ++i) {
      const auto [low, high] = EndsOf(parts[i].term, evaluate(parts[i].term, bound));
      lows[i].Set(Min(lows[i].Get(), low));
      highs[i].Set(Max(highs[i].Get(), high));
    }
  });
  std::vector<Ends> ranges(count);
  for (int i = 0; i < count; ++i)
    ranges[i] = {AcrossTheWarp(lows[i].Get(), tile::Min), AcrossTheWarp(highs[i].Get(), tile::Max)};
  return ranges;
}

RangeTree KeyRanges(const Arguments& arguments, const WorkItem& item, int count) {
  return {arguments.KeyRanges(), item.HeadOf(0), item.sequence.SideOf(/*keys=*/true),
          LowestKeyLevel(arguments.signature()), count};
}

std::vector<Term> Joined(std::vector<Term> terms, const attn::MaskBounds& bounds) {
  terms.insert(terms.end(), bounds.lower.begin(), bounds.lower.end());
  terms.insert(terms.end(), bounds.upper.begin(), bounds.upper.end());
  return terms;
}

class RowWriter {
 public:
  RowWriter(const KernelContext& context, const WorkItem& item)
      : arguments_(context.arguments), item_(item), bounds_(context.mask) {}

  MapRow Row() const {
    const Range keys = KeysToJudge();
    const Variable begin(keys.end);
    const Variable end(0);
    Refine(keys, kWordLevel, [&](const Range& piece, const Sight& sight) {
      begin.Set(Select(sight.may, Min(begin.Get(), piece.begin), begin.Get()));
      end.Set(Select(sight.may, piece.end, end.Get()));
    });
    const Range span{Min(begin.Get(), end.Get()), end.Get()};
    const Variable bits(kSquareLevel);
    tile::While([&] { return WordsOver(Max(span.size(), 1), bits.Get()) > arguments_.map_words; },
                [&] { bits.Set(bits.Get() + 1); });
    return {arguments_, item_.sequence.MapRow(item_.HeadOf(0), item_.rows.begin), span, bits.Get()};
  }

  void WriteWord(const MapRow& row, const Expr& word) const {
    const Variable marks(Splat(Expr(0), target_.lanes_per_value()));
    Refine(row.KeysOf(word), kSquareLevel, [&](const Range& piece, const Sight& sight) {
      const auto mark = [&](const Expr& bits) {
        marks.Set(marks.Get() | (bits & row.BitsOf(piece, word)));
      };
      If(
          sight.may & Not(sight.must), [&] { mark(Survey(piece)); },
          [&] { mark(MarksFor(sight.may)); });
    });
    target_.InOneLane(target_.AcrossLanes(marks.Get(), std::bit_or<Expr>()),
                      [&](const Expr& all) { row.WriteWord(word, all); });
  }

 private:
  static Expr MarksFor(const Expr& visible) { return Select(visible, kShowsAny, kHidesAny); }

  // A map that is kept may serve calls with other limits, such as a window.
  Range KeysToJudge() const {
    const Expr& count = item_.sequence.key_count;
    Range band{0, count};
    // Batch entries may share a map.
    const auto is_common = [](const Term& limit) { return !limit.DependsOn(Use(Input::kBatch)); };
    for (const Term& limit : bounds_.lower | std::views::filter(is_common))
      band.begin = Max(band.begin, evaluate_(limit, Bind({{Input::kQuery, item_.rows.begin}})));
    for (const Term& limit : bounds_.upper | std::views::filter(is_common))
      band.end = Min(band.end, evaluate_(limit, Bind({{Input::kQuery, item_.rows.end - 1}})) + 1);
    const Expr kept = arguments_.KeepsTheMap();
    const Expr end = (Max(band.end, 0) + (kMapBlock - 1)) / kMapBlock * kMapBlock;
    return {Select(kept, 0, band.begin / kMapBlock * kMapBlock),
            Select(kept, count, Min(end, count))};
  }

  void Refine(const Range& keys, int finest_level,
              const std::function<void(const Range&, const Sight&)>& visit) const {
    std::vector<Ends> widest;
    widest.reserve(of_keys_.size());
    for (const RangedPart& part : of_keys_) widest.push_back(WidestEnds(part.term));
    const auto judge = [&](const Range& piece, const std::vector<Ends>& ranges) -> Sight {
      Bindings bound = CornersOf({item_.Heads(/*whole_block=*/true), item_.rows, piece});
      for (const auto& [parts, ends] : {std::tie(of_queries_, query_ranges_), {of_keys_, ranges}}) {
        for (size_t i = 0; i < parts.size(); ++i) {
          bound[parts[i].low->hash] = ValueOf(parts[i].term, ends[i].low);
          bound[parts[i].high->hash] = ValueOf(parts[i].term, ends[i].high);
        }
      }
      return {evaluate_(tests_.may, bound), evaluate_(tests_.must, bound)};
    };
    KeyRanges(arguments_, item_, of_keys_.size()).Refine(keys, finest_level, widest, judge, visit);
  }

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
        marks.Set(marks.Get() | MarksFor(evaluate_(mask_, of_key)));
      });
    });
    return marks.Get();
  }

  Primitives& target_ = Primitives::Current();
  const int lanes_ = target_.warp_lanes();
  const Arguments& arguments_;
  const WorkItem& item_;
  const attn::MaskBounds& bounds_;
  const Term& mask_ = bounds_.rest;
  const std::vector<RangedPart> of_queries_ = RangedParts(mask_, Input::kQuery);
  const std::vector<RangedPart> of_keys_ = RangedParts(mask_, Input::kKey);
  const attn::BlockTests tests_ = TestsOverBlock(mask_, /*ranged=*/true);
  const Evaluator evaluate_{arguments_, item_, Joined({mask_, tests_.may, tests_.must}, bounds_)};
  const std::vector<Ends> query_ranges_ =
      RangesOver(item_.rows, Input::kQuery, of_queries_, evaluate_);
};

}  // namespace

void WriteKeyRanges(const KernelContext& context) {
  Mark(phases::kBlockMap);
  const Arguments& arguments = context.arguments;
  const std::vector<RangedPart> parts = RangedParts(context.mask.rest, Input::kKey);
  if (parts.empty()) return;
  const Blueprint runs = MapBlueprint(context.blueprint, kKeysInAMapWord);
  const Work work{
      [&] { return ItemsOf<Expr>(arguments, arguments.signature(), runs, true).count(); }};
  Scheduler::Of(runs).ForEachShare(work, [&](const Share& share) {
    const WorkItem item(arguments, share.item, runs, /*transposed=*/true);
    If(item.exists() & (context.target.WarpIndex() == 0), [&] {
      const Evaluator evaluate(arguments, item, {context.mask.rest});
      KeyRanges(arguments, item, parts.size()).Write(item.rows, [&](const Range& run) {
        return RangesOver(run, Input::kKey, parts, evaluate);
      });
    });
  });
}

void WriteBlockMap(const KernelContext& context) {
  Mark(phases::kBlockMap);
  Primitives& target = context.target;
  const int warps = context.blueprint.warps;
  const Blueprint squares = MapBlueprint(context.blueprint, kMapBlock);
  ForEachShare(context.arguments, squares, /*uneven=*/false, [&](const Share& share) {
    const WorkItem item(context.arguments, share.item, squares);
    // A block may have more warps, which fetch.
    If(item.exists() & (item.sequence.key_count > 0) & (target.WarpIndex() < warps), [&] {
      const RowWriter writer(context, item);
      const MapRow row = writer.Row();
      If(target.WarpIndex() == 0, [&] { InOneLane([&] { row.WriteHeader(); }); });
      target.ForEachWarp(warps, [&] {
        tile::For({target.WarpIndex(), row.words()}, warps,
                  [&](const Expr& word) { writer.WriteWord(row, word); });
      });
    });
  });
}

}  // namespace jitattn::kernels
