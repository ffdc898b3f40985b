#pragma once

#include "compiler/contract/needs.h"
#include "compiler/launch/attention_args.h"

namespace jitattn::kernels {

// One head of an operand that has a head dim.
inline MatrixNeed NeedOf(const AttentionSignature& signature, Operand operand, int summed = 0) {
  const bool looked_up =
      signature.IsPaged(operand) || (IsKeyOrValue(operand) && signature.lists_keys());
  return {.name = Name(operand),
          .format = signature.FormatOf(operand),
          .layout = signature.operands[operand].layout,
          .width = signature.Columns(operand),
          .home = looked_up ? MatrixNeed::Home::kPages : MatrixNeed::Home::kTensor,
          .has_neighbours = HasKeyRows(operand)
                                ? signature.has_uneven_keys()
                                : signature.IsRagged(operand) || signature.lists_keys(),
          .summed = summed};
}

// Those that both passes have.
inline Needs CommonNeeds(const AttentionSignature& signature) {
  return {.aligned = signature.aligned,
          .gathers = signature.loads_for_each_score() || signature.lists_keys(),
          .wide_range = signature.product_dtype() != signature.operands[Operand::kQ].dtype,
          .planes_differ = signature.lists_keys(),
          .coarse = signature.fast,
          .calls_device_code = signature.device_code,
          .argument_bytes = sizeof(AttentionKernelArgs)};
}

}  // namespace jitattn::kernels
