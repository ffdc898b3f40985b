#pragma once

#include <unordered_map>

#include "compiler/kernels/attention/sparsity.h"
#include "compiler/kernels/steps/block_walk.h"
#include "compiler/tile/tile_kind.h"

namespace jitattn::kernels {

// The block of keys that a tile of scores covers.
struct KeyBlock {
  tile::Expr first;
  tile::Range keys;  // Those that exist and may be visible, counted from `first`.
};

// The IR's score and mask regions, evaluated on one work item's tiles.
class Regions {
 public:
  Regions(const attn::Term& score, const attn::MaskBounds& mask, const Arguments& arguments,
          const WorkItem& item, const tile::Layout& scores);

  // No key outside this range is visible to any of `queries`.
  tile::Range KeysSeenByAny(const tile::Range& queries) const {
    return Band(queries.begin, queries.end - 1);
  }
  // Whether any of the item's queries may see any of these keys, which lie within that range.
  tile::Expr MaySee(const tile::Range& keys) const;
  // Those of `blocks` that they may.
  BlockWalk Walk(const tile::Range& blocks, int size, int foresight) const;

  // The rest are for one warp, which starts before it does anything else.
  void Start() const;
  // Narrows a block to the keys that this warp's queries may see.
  KeyBlock VisiblePart(const KeyBlock& block) const;
  tile::Tile Modify(const tile::Tile& scores, const KeyBlock& block) const;
  // The derivative of Modify, unless it is 1.
  std::optional<tile::Tile> Slope(const tile::Tile& scores, const KeyBlock& block) const;
  // Sets hidden scores to -inf. The work is skipped where the warp sees the whole block.
  tile::Tile Mask(const tile::Tile& scores, const KeyBlock& block) const;

 private:
  // By a term's hash. Its order reaches the kernel, and a TermMap's differs between processes.
  using Tiles = std::unordered_map<uint64_t, tile::Tile>;

  // The largest parts of a term that vary along only one axis of a tile.
  std::vector<attn::Term> EdgesOf(const attn::Term& term) const;
  tile::Tile AlongRows(const attn::Term& term) const;
  tile::Tile KeptAlongRows(const attn::Term& term) const;
  tile::Tile AtListedKeys(Operand operand, const KeyBlock& block) const;
  tile::Tile Load(Operand operand, const KeyBlock& block) const;
  // Joins the scores with the mask or the bias, unless the mask map says that it changes nothing.
  tile::Tile Combine(const tile::Tile& scores, Operand operand, const KeyBlock& block,
                     const tile::Tile::Function& combine) const;
  Tiles LoadOperands(const attn::Term& term, const KeyBlock& block) const;
  tile::Tile Apply(const attn::Term& term, const tile::Tile& scores, const KeyBlock& block,
                   Tiles inputs) const;

  Extent WarpExtent(const KeyBlock& block) const;
  tile::Range Band(const tile::Expr& lower_query, const tile::Expr& upper_query,
                   const tile::Expr& origin = 0) const;
  tile::Tile WithinBand(const tile::Tile& scores, const tile::Tile& shown,
                        const KeyBlock& block) const;

  const attn::Term score_;
  const attn::Term slope_;
  const attn::MaskBounds& bounds_;
  // The two terms, apart from adding the bias and from the mask tensor.
  const attn::Term unbiased_;
  const attn::Term also_given_;
  const attn::Term beyond_band_ = bounds_.rest & also_given_;
  const Arguments& arguments_;
  const WorkItem& item_;
  tile::TileKind& tiles_ = tile::Primitives::Current().tiles();
  const tile::Layout layout_;
  const Evaluator evaluate_;
  const Sparsity sparsity_;

  // What is too costly to work out for each row at each block, as 32-bit words.
  struct Kept {
    attn::Term term;
    std::vector<tile::TileVariable> words;
  };
  std::vector<Kept> kept_;
};

}  // namespace jitattn::kernels
