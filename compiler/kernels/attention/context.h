#pragma once

#include "compiler/contract/blueprint.h"
#include "compiler/kernels/attention/arguments.h"
#include "compiler/launch/mask_map.h"
#include "ir/dialect/module.h"
#include "ir/term/mask_bounds.h"

namespace jitattn::kernels {

// What stays the same from one work item to the next.
struct KernelContext {
  const Module& module;
  const Blueprint& blueprint;
  tile::Primitives& target;
  const Arguments arguments{std::get<AttentionSignature>(module.signature()), target};
  // Listed keys come in any order, so nothing can be said of a block of them.
  const attn::MaskBounds mask = arguments.signature().lists_keys()
                                    ? attn::MaskBounds{.given = module.mask()}
                                    : AnalyzeMask(module.mask());
  // Whether blocks within the band may be skipped.
  const bool sparse = !mask.rest.Is(attn::Bool(true)) || TakesMaskMap(arguments.signature());
  // Whether queries differ in the keys that they skip.
  const bool banded = sparse || !mask.band.Is(attn::Bool(true));
};

}  // namespace jitattn::kernels
