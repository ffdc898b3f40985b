// The mask map says what the mask tensor and the bias do to each square of kMapBlock queries and
// keys. A call builds its own, and the heads and batch entries that share those tensors share it.
//
// A row of the map serves kMapBlock queries, and rows are numbered as a block map's are. Each of
// its cells has a word of marks for 8 squares, and then the highest sunk value among them.
//
// A bias such as finfo.min is *sunk*. It is a number like any other, so its squares are shown until
// compiler/kernels/masks/sunk_proof.h has proved that their weights are zero.
#pragma once

#include "compiler/contract/blueprint.h"
#include "compiler/launch/attention_args.h"

namespace jitattn {

// Of the first square in a word.
enum MaskMark : uint8_t {
  kLit = 1,     // Some score is neither hidden nor sunk.
  kSunk = 2,    // Some score is sunk, and may yet have a weight.
  kMasked = 4,  // The mask has a false.
  kBiased = 8,  // The bias is not all zeros.
};
inline constexpr int kBitsForASquare = 4;
inline constexpr int kKeysInACell = 8 * kMapBlock;
inline constexpr int kCellBytes = 8;
constexpr int32_t InEverySquare(uint32_t marks) { return marks * 0x11111111; }

inline constexpr float kHighestSunkBias = -8192;
// The rows of Q, K or V that a warp measures at a time.
inline constexpr int kMeasuredRows = 64;
// The numbers that each warp then leaves.
inline constexpr int kMagnitudes = 3;

// Whether its kernel can build and read a mask map. Listed keys make no squares.
inline bool TakesMaskMap(const AttentionSignature& signature) {
  return (signature.operands[Operand::kMask] || signature.operands[Operand::kBias]) &&
         !signature.lists_keys();
}
inline bool TakesSunkProof(const AttentionSignature& signature) {
  return TakesMaskMap(signature) && signature.operands[Operand::kBias] &&
         !signature.FormatOf(Operand::kK).has_scales() &&
         !signature.FormatOf(Operand::kV).has_scales();
}

// The warps of a block that each take tasks of their own. A CPU's would only take turns.
inline int SurveyingWarps(const Blueprint& blueprint) {
  return blueprint.lanes > 1 ? 1 : blueprint.warps;
}

struct MaskMapShape {
  MaskMapShape() = default;
  // It is empty if the call can have no map, or the map would pass MaskMapArgs::most_cells.
  MaskMapShape(const Attention& problem, const AttentionKernelArgs& args);

  int64_t cells() const { return entries * heads * rows * columns; }
  // One more cell comes first, for the stamp that says that something is sunk.
  size_t bytes() const { return cells() > 0 ? (cells() + 1) * kCellBytes : 0; }

  int64_t entries = 0, heads = 0, rows = 0, columns = 0;
};

// Whether the call has enough to skip, and takes long enough, to pay for the launches.
bool IsWorthAMaskMap(const Attention& problem, const AttentionKernelArgs& args,
                     const Blueprint& blueprint);
bool IsWorthASunkProof(const Attention& problem, const AttentionKernelArgs& args);

}  // namespace jitattn
