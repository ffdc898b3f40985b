// dQ as a fifth product of the pass that holds the keys.
//
// Each work item has a part of every query's dQ. They add their parts to f32 totals in the order of
// their keys, so the result is deterministic, and a last launch rounds the totals. All the items of
// a head take the same *steps*, each a block of one query head's rows. An item leaves some out, and
// waits at each of the others until the item before it has counted that step.
#pragma once

#include "compiler/kernels/backward/pass.h"

namespace jitattn::kernels {

// The launches before and after the pass.
void ClearRelay(const KernelContext& context);
void WriteRelayedDQ(const KernelContext& context, tile::SequentialTiles& tiles);
void WriteRelayedDQ(const KernelContext& context, tile::PipelinedTiles& tiles);

// For the whole block: the index of a work item, all of whose predecessors have started.
tile::Expr TakeRelayedItem(const KernelContext& context, tile::Relay& relay);

// The steps run through the heads of the group, and within a head as its walk does. An item may
// leave out any of them, since it counts a step only after the item before it has.
class SequentialDq {
 public:
  // For the whole block, as are the last two.
  SequentialDq(const Pass& pass, tile::SequentialRelay& relay);

  void Hold() const;
  // For one warp.
  void Give(const std::optional<tile::Tile>& gradient) const;
  void Add(const HeadSteps& steps, const tile::Expr& first_query) const;
  void Finish() const;

 private:
  void AwaitCount(const tile::Expr& count) const;

  const Pass& pass_;
  tile::SequentialRelay& relay_;
  tile::Range seen_;  // The block's rows whose keys any query sees.
  tile::Expr sound_;  // Otherwise the sequence may claim another's queries, and adds nothing.
};

// The steps run from the last block of queries to the first, and within a block through the heads
// of the group. An item leaves out only those beyond its band. Bands only move forward with the
// keys, so if the item before leaves a step out, all the earlier ones do too. Under a causal mask
// the longest items start first, and none waits for a step that it does not take.
class PipelinedDq {
 public:
  PipelinedDq(const Pass& pass, tile::PipelinedRelay& relay) : pass_(pass), relay_(relay) {}

  using Visit = std::function<void(const HeadSteps& steps, const tile::Expr& first_query)>;
  void ForEachStep(const Visit& visit) const;
  // A step that a mask hides has none, but is still waited for and counted.
  tile::Expr HasWork(const HeadSteps& steps, const tile::Expr& first_query) const;

  // A sum over the item's rows must take nothing from those past its last key.
  tile::Tile WithoutAbsentKeys(const tile::Tile& gradient) const;
  // Unless it is `sound`, the sequence may claim another's queries, and adds nothing.
  void Usher(const tile::Expr& sound) const;

 private:
  const Pass& pass_;
  tile::PipelinedRelay& relay_;
};

}  // namespace jitattn::kernels
