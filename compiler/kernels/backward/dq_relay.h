// dQ as a fifth product of the pass that holds the keys.
//
// Each work item has a part of every query's dQ. They add their parts to f32 totals in the order of
// their keys, so the result is deterministic, and a last launch rounds the totals.
//
// All the items of a head take the same *steps*: from the last block of queries to the first, and
// within a block through the heads of the group. An item leaves out those beyond its band, and
// waits at each of the others until the item before it has counted that step. Bands only move
// forward with the keys, so if that item leaves a step out, all the earlier ones do too. Under a
// causal mask the longest items start first, and none waits for a step that it does not take.
#pragma once

#include "compiler/kernels/backward/pass.h"

namespace jitattn::kernels {

class DqRelay {
 public:
  // The launches before and after the pass.
  static void Clear(const KernelContext& context);
  static void WriteDQ(const KernelContext& context, tile::PipelinedTiles& tiles);

  // For the whole block: the index of a work item, all of whose predecessors have started.
  static tile::Expr TakeItem(const KernelContext& context, tile::Relay& relay);

  DqRelay(const Pass& pass, tile::Relay& relay) : pass_(pass), relay_(relay) {}

  using Visit = std::function<void(const HeadSteps& steps, const tile::Expr& first_query)>;
  void ForEachStep(const Visit& visit) const;

  // A sum over the item's rows must take nothing from those past its last key.
  tile::Tile WithoutAbsentKeys(const tile::Tile& gradient) const;
  // Unless it is `sound`, the sequence may claim another's queries, and adds nothing.
  void Usher(const tile::Expr& sound) const;

 private:
  const Pass& pass_;
  tile::Relay& relay_;
};

}  // namespace jitattn::kernels
