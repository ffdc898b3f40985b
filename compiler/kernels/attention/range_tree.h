// One head's ranges over one side of a sequence, as compiler/launch/block_map.h lays them out.
#pragma once

#include "compiler/kernels/attention/sequence.h"

namespace jitattn::kernels {

// Two i64s.
struct Ends {
  tile::Expr low;
  tile::Expr high;
};

struct Sight {
  tile::Expr may;   // If false, every score is hidden.
  tile::Expr must;  // If true, none is.
};

class RangeTree {
 public:
  // Each node has `count` ranges. If `memory` is null, the tree has no nodes.
  RangeTree(const Memory& memory, const tile::Expr& head, const Sequence::Side& side,
            int lowest_level, int count);

  // Writes the nodes whose runs start among these tokens. One whole warp must ask.
  void Write(const tile::Range& tokens,
             const std::function<std::vector<Ends>(const tile::Range& run)>& ranges_over) const;

  // Cuts `tokens` into pieces, in order, each as long as `judge` can decide but within one run of
  // `finest_level` otherwise. `judge` gets ranges that hold over the piece, which are `widest`
  // where the tree has no node.
  using Judge = std::function<Sight(const tile::Range& piece, const std::vector<Ends>& ranges)>;
  void Refine(const tile::Range& tokens, int finest_level, const std::vector<Ends>& widest,
              const Judge& judge,
              const std::function<void(const tile::Range& piece, const Sight&)>& visit) const;

 private:
  tile::Expr Has(const tile::Expr& level) const;
  tile::Expr Address(const tile::Expr& level, const tile::Expr& token, int end) const;

  const Memory memory_;
  const tile::Expr head_;
  const Sequence::Side side_;
  const int lowest_level_;
  const int count_;
};

// Runs `body` in one lane of the warp.
void InOneLane(const std::function<void()>& body);

}  // namespace jitattn::kernels
