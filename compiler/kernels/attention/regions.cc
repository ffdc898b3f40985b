#include "compiler/kernels/attention/regions.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>

#include "compiler/kernels/steps/phases.h"
#include "compiler/tile/math.h"
#include "ir/term/derivative.h"

namespace jitattn::kernels {
namespace {

using attn::Input;
using attn::Kind;
using attn::Term;
using tile::Axis;
using tile::Expr;
using tile::Range;
using tile::Scalar;
using tile::Tile;
using Values = std::span<const Expr>;

constexpr attn::Uses kRowInputs = Use(Input::kHead) | Use(Input::kQuery);

std::vector<Term> RootsOf(const Term& score, const Term& slope, const attn::MaskBounds& mask) {
  std::vector<Term> roots = {score, slope, mask.rest, mask.given};
  roots.insert(roots.end(), mask.lower.begin(), mask.lower.end());
  roots.insert(roots.end(), mask.upper.begin(), mask.upper.end());
  return roots;
}

bool Reads(const Term& term, Operand operand) {
  return term->kind == Kind::kOperand && static_cast<Operand>(term->index) == operand;
}

// These two leave a term as it is unless it uses the tensor as the option does.
Term WithoutBias(const Term& score) {
  if (score->kind != Kind::kAdd) return score;
  if (Reads(score[0], Operand::kBias)) return score[1];
  return Reads(score[1], Operand::kBias) ? score[0] : score;
}

Term WithoutMask(const Term& mask) {
  if (mask->kind == Kind::kAnd) return WithoutMask(mask[0]) & WithoutMask(mask[1]);
  return Reads(mask, Operand::kMask) ? attn::Bool(true) : mask;
}

bool IsCostly(const Term& term) {
  return std::ranges::any_of(attn::PartsOf({term}), [](const Term& part) {
    const bool divides = part->kind >= Kind::kDivide && part->kind <= Kind::kRemainder &&
                         part[1]->kind != Kind::kConstant;
    return divides || part->kind == Kind::kLookup || part->kind == Kind::kCode ||
           part->kind >= Kind::kSqrt;
  });
}

bool IsWide(const Term& term) {
  return term->type == attn::TermType::kInt && !term->span.fits_i32();
}

Expr WordOf(const Term& term, const Expr& value, int word) {
  const Expr bits = term->type == attn::TermType::kBool ? Select(value, 1, 0)
                    : IsWide(term)                      ? Cast(value >> 32 * word, Scalar::kI32)
                                                        : value;
  return Bitcast(bits, bits.type().With(Scalar::kF32));
}

Expr FromWords(const Term& term, Values words) {
  const auto bits = [&](int word) {
    return Bitcast(words[word], words[word].type().With(Scalar::kI32));
  };
  if (term.is_float()) return words[0];
  if (IsWide(term))
    return ZeroExtend(bits(0), Scalar::kI64) | ZeroExtend(bits(1), Scalar::kI64) << 32;
  return term->type == attn::TermType::kBool ? bits(0) != 0 : bits(0);
}

}  // namespace

Regions::Regions(const Term& score, const attn::MaskBounds& mask, const Arguments& arguments,
                 const WorkItem& item, const tile::Layout& scores)
    : score_(score),
      slope_(arguments.signature().backward ? Derivative(score) : 1.0F),
      bounds_(mask),
      unbiased_(WithoutBias(score)),
      also_given_(WithoutMask(mask.given)),
      arguments_(arguments),
      item_(item),
      layout_(scores),
      evaluate_(arguments, item, RootsOf(score, slope_, mask)),
      sparsity_(arguments, item, mask.rest) {
  absl::flat_hash_set<uint64_t> seen;
  for (const Term& root : {unbiased_, slope_, beyond_band_}) {
    for (const Term& edge : EdgesOf(root)) {
      if (edge.DependsOn(Use(Input::kKey)) || !IsCostly(edge) || !seen.insert(edge->hash).second)
        continue;
      Kept& kept = kept_.emplace_back(Kept{edge});
      for (int word = 0; word < (IsWide(edge) ? 2 : 1); ++word)
        kept.words.emplace_back(layout_.Without(Axis::kStream));
    }
  }
}

std::vector<Term> Regions::EdgesOf(const Term& term) const {
  std::vector<Term> edges;
  absl::flat_hash_set<uint64_t> seen;
  const std::function<void(const Term&)> visit = [&](const Term& part) {
    const attn::Uses varying = evaluate_.Varying(part);
    if (varying == 0 || !seen.insert(part->hash).second) return;
    if ((varying & ~kRowInputs) == 0 || varying == Use(Input::kKey)) return edges.push_back(part);
    if (part->kind != Kind::kOperand) std::ranges::for_each(part->operands, visit);
  };
  visit(term);
  return edges;
}

Tile Regions::AlongRows(const Term& term) const {
  return Tile::Map({item_.RowsIn(layout_)}, [&](Values row) {
    return evaluate_(
        term, Bind({{Input::kQuery, item_.QueryOf(row[0])}, {Input::kHead, item_.HeadOf(row[0])}}));
  });
}

void Regions::Start() const {
  for (const Kept& kept : kept_) {
    const Tile values = AlongRows(kept.term);
    for (int word = 0; word < std::ssize(kept.words); ++word) {
      kept.words[word].Set(
          Tile::Map({values}, [&](Values x) { return WordOf(kept.term, x[0], word); }));
    }
  }
}

Tile Regions::KeptAlongRows(const Term& term) const {
  const auto kept =
      std::ranges::find_if(kept_, [&](const Kept& each) { return each.term.Is(term); });
  if (kept == kept_.end()) return AlongRows(term);
  return Tile::Map({kept->words.front().Get(), kept->words.back().Get()},
                   [&](Values words) { return FromWords(term, words); });
}

Tile Regions::AtListedKeys(Operand operand, const KeyBlock& block) const {
  const tile::Matrix matrix = item_.ScoreRows(operand, 0, {0, item_.sequence.key_count});
  return Tile::Map(layout_, {block.keys},
                   {Tile::Coordinates(layout_, Axis::kRow), item_.KeysIn(layout_, block.first)},
                   [=](Values at) { return matrix.Read(Min(at[0], matrix.rows.end - 1), at[1]); });
}

Tile Regions::Load(Operand operand, const KeyBlock& block) const {
  if (item_.list) return AtListedKeys(operand, block);
  const bool shared = arguments_.signature().operands[operand].layout == LayoutClass::kSharedRow &&
                      !item_.packed() && !item_.transposed();
  return tiles_.Load(item_.ScoreRows(operand, block.first, block.keys),
                     shared ? layout_.Only(Axis::kStream) : layout_);
}

Tile Regions::Combine(const Tile& scores, Operand operand, const KeyBlock& block,
                      const Tile::Function& combine) const {
  const Expr needed =
      sparsity_.HasMark(WarpExtent(block), operand == Operand::kMask ? kMasked : kBiased);
  // A swept tile's branch is inside its loop, so it loads beforehand, if only an empty range.
  std::optional<Tile> early;
  if (layout_.swept) {
    const Range keys{Select(needed, block.keys.begin, 0), Select(needed, block.keys.end, 0)};
    early = Load(operand, {block.first, keys});
  }
  return scores.When(needed, [=, this](const Tile& before) {
    return Tile::Map({before, early ? *early : Load(operand, block)}, combine);
  });
}

Regions::Tiles Regions::LoadOperands(const Term& term, const KeyBlock& block) const {
  Tiles loaded;
  for (const Term& part : attn::PartsOf({term})) {
    const auto operand = static_cast<Operand>(part->index);
    if (part->kind != Kind::kOperand || !IsMaskOrBias(operand)) continue;
    const Tile elements = Load(operand, block);
    loaded.emplace(part->hash, part.is_float() ? elements : Tile::Map({elements}, [](Values x) {
                     return x[0] != 0.0F;
                   }));
  }
  return loaded;
}

Tile Regions::Apply(const Term& term, const Tile& scores, const KeyBlock& block,
                    Tiles inputs) const {
  const Tile keys = item_.KeysIn(layout_, block.first);
  for (const Term& edge : EdgesOf(term)) {
    const auto of_key = [this, edge](Values key) {
      return evaluate_(edge, Bind({{Input::kKey, key[0]}}));
    };
    inputs.emplace(edge->hash, edge.DependsOn(Use(Input::kKey)) ? Tile::Map({keys}, of_key)
                                                                : KeptAlongRows(edge));
  }
  // The scores go first, so that nothing else is held in registers while they are multiplied.
  std::vector<uint64_t> hashes = {Term(Input::kScore)->hash};
  std::vector<Tile> tiles = {scores};
  for (const auto& [hash, tile] : inputs) {
    hashes.push_back(hash);
    tiles.push_back(tile);
  }
  return Tile::Map(layout_, scores.sweep(), tiles, [this, term, hashes](Values x) {
    Bindings bound;
    for (size_t i = 0; i < x.size(); ++i) bound[hashes[i]] = x[i];
    return Splat(evaluate_(term, bound), tile::Primitives::Current().lanes_per_value());
  });
}

Tile Regions::Modify(const Tile& scores, const KeyBlock& block) const {
  Tile modified = unbiased_.Is(Input::kScore)
                      ? scores
                      : Apply(unbiased_, scores, block, LoadOperands(unbiased_, block));
  if (unbiased_.Is(score_)) return modified;
  return Combine(modified, Operand::kBias, block, [](Values x) { return x[0] + x[1]; });
}

std::optional<Tile> Regions::Slope(const Tile& scores, const KeyBlock& block) const {
  if (slope_.Is(1.0F)) return std::nullopt;
  scores.Keep();
  return Apply(slope_, scores, block, {});
}

Expr Regions::MaySee(const Range& keys) const {
  return sparsity_.MayShow({item_.Heads(/*whole_block=*/true), item_.QueriesOf(item_.rows), keys});
}

BlockWalk Regions::Walk(const Range& blocks, int size, int foresight) const {
  const BlockWalk::Test wanted = [this](const Range& keys) { return MaySee(keys); };
  if (!arguments_.Has(Operand::kBlockMap))
    return {blocks, size, sparsity_.skips() ? wanted : nullptr, foresight};
  const Range reach =
      sparsity_.Reach({item_.Heads(/*whole_block=*/true), item_.QueriesOf(item_.rows), blocks});
  const Expr end = Min((reach.end + (size - 1)) / size * size, blocks.end);
  return {BlocksOver({Min(reach.begin, end), end}, size), size, wanted, foresight};
}

Extent Regions::WarpExtent(const KeyBlock& block) const {
  return {item_.Heads(/*whole_block=*/false),
          item_.QueriesOf(item_.WarpRows()),
          {block.first + block.keys.begin, block.first + block.keys.end}};
}

// The keys from the lower limits of one query to the upper limits of another, counted from
// `origin`. Subtracting that first keeps each row's limits from being hoisted into a register.
Range Regions::Band(const Expr& lower_query, const Expr& upper_query, const Expr& origin) const {
  Range band = Range{0, item_.key_count()}.RelativeTo(origin);
  for (const Term& limit : bounds_.lower) {
    band.begin = Max(band.begin, evaluate_(limit, Bind({{Input::kQuery, lower_query}})) - origin);
  }
  for (const Term& limit : bounds_.upper) {
    band.end = Min(band.end, evaluate_(limit, Bind({{Input::kQuery, upper_query}})) - origin + 1);
  }
  return band;
}

KeyBlock Regions::VisiblePart(const KeyBlock& block) const {
  if (tiles_.in_lockstep()) return block;
  const Range seen = KeysSeenByAny(WarpExtent(block).queries);
  KeyBlock part{block.first, block.keys.Intersect(seen.RelativeTo(block.first))};
  if (!sparsity_.skips()) return part;
  // A padded product costs the same however few keys it has.
  if (tiles_.pads_blocks()) {
    part.keys.end = Select(sparsity_.MayShow(WarpExtent(part)), part.keys.end, part.keys.begin);
  } else {
    part.keys = sparsity_.Trimmed(WarpExtent(part)).RelativeTo(block.first);
  }
  return part;
}

// Keeps the scores that are shown, and whose keys exist and lie within their query's limits. Those
// are worked out once for each row, which leaves one comparison for each side.
Tile Regions::WithinBand(const Tile& scores, const Tile& shown, const KeyBlock& block) const {
  const Expr origin = Tile::Origin(layout_, Axis::kStream) + block.first;
  const Tile queries = AlongRows(Input::kQuery);
  const auto side = [&](const std::vector<Term>& limits, Expr Range::* end) -> Tile {
    if (limits.empty()) return Range{0, item_.key_count()}.*end - origin;
    return Tile::Map({queries}, [&](Values x) { return Band(x[0], x[0], origin).*end; });
  };
  const bool below = !bounds_.lower.empty();
  const bool above = tiles_.pads_blocks() || !bounds_.upper.empty();
  // Each is chosen as soon as it is compared, since a tile of conditions would take registers.
  return Tile::Map(layout_, scores.sweep(),
                   {scores, shown, Tile::Offsets(layout_, Axis::kStream),
                    side(bounds_.lower, &Range::begin), side(bounds_.upper, &Range::end)},
                   [=](Values x) {
                     const Expr within = (below ? x[2] >= x[3] : tile::Bool(true)) &
                                         (above ? x[2] < x[4] : tile::Bool(true));
                     return Select(x[1] & within, x[0], -tile::kInfinity);
                   });
}

Tile Regions::Mask(const Tile& scores, const KeyBlock& block) const {
  Mark(phases::kMask);
  if (item_.list) {
    const Tile slots = Tile::Coordinates(layout_, Axis::kStream) + block.first;
    const Tile shown = Apply(bounds_.given, scores, block, LoadOperands(bounds_.given, block));
    const KeyList& list = *item_.list;
    const Tile within = Tile::Map({scores, shown, slots}, [&list](Values x) {
      return Select(x[1] & (x[2] < list.size()), x[0], -tile::kInfinity);
    });
    return within.When(list.may_have_gaps(), [&list, slots](const Tile& all) {
      return Tile::Map({all, slots}, [&list](Values x) {
        return Select(list.Has(x[1]), x[0], -tile::kInfinity);
      });
    });
  }
  const Term yes = attn::Bool(true);
  const bool padded = tiles_.pads_blocks();
  Tile shown =
      also_given_.Is(bounds_.given) ? scores : Combine(scores, Operand::kMask, block, [](Values x) {
        return Select(x[1] != 0.0F, x[0], -tile::kInfinity);
      });
  if (!padded && (bounds_.band & beyond_band_).Is(yes)) return shown;

  const Extent extent = WarpExtent(block);
  const Range covered = padded ? Range{0, layout_.Span(Axis::kStream)} : block.keys;
  const Range seen_by_all =
      Band(extent.queries.end - 1, extent.queries.begin).RelativeTo(block.first);
  const Expr starts_early =
      bounds_.lower.empty() ? tile::Bool(false) : covered.begin < seen_by_all.begin;
  const Expr partial = also_given_.Is(yes) ? starts_early | (covered.end > seen_by_all.end) |
                                                 Not(sparsity_.Of(extent).must)
                                           : tile::Bool(true);
  const Tiles operands = LoadOperands(also_given_, block);
  return shown.When(partial, [this, block, operands](const Tile& unmasked) {
    const Tile beyond = Apply(beyond_band_, unmasked, block, operands);
    return WithinBand(unmasked, beyond, block);
  });
}

}  // namespace jitattn::kernels
