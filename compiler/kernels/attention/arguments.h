#pragma once

#include <array>

#include "compiler/kernels/steps/argument_reader.h"
#include "compiler/launch/attention_args.h"

namespace jitattn::kernels {

// A part of the workspace that a call may lack.
struct Memory {
  tile::Expr data;
  tile::Expr exists;
};

// The AttentionKernelArgs, as a kernel sees them. All is read at entry; LLVM drops what goes
// unused.
class Arguments : ArgumentReader {
 public:
  Arguments(const AttentionSignature& signature, tile::Primitives& target, bool afresh = false);

  const AttentionSignature& signature() const { return signature_; }
  bool Has(Operand operand) const { return static_cast<bool>(signature_.operands[operand]); }

  tile::Expr InPhase(Phase phase) const { return phase_ == static_cast<int>(phase); }
  // Whether the block map that is being written is the caller's.
  tile::Expr KeepsTheMap() const;
  Memory KeyRanges() const;
  Memory RowSpans() const;
  struct MaskMap {
    Memory memory;
    tile::Expr magnitudes, entry_stride, head_stride, columns, surveyors, measurers;
  };
  MaskMap ReadMaskMap() const;
  // The BiasArgs, which are read when they are asked for.
  struct Bias {
    tile::Expr Does(BiasTask wanted) const { return task == static_cast<int>(wanted); }

    tile::Expr copies, task, chunk, ways, head_groups, shares_heads, folds_rows;
    std::array<tile::Expr, 3> copies_extents;
  };
  Bias ReadBias() const;
  struct Relay {
    tile::Expr counters, totals, chunks, clearers, section;
  };
  Relay ReadRelay() const;
  // The QueueArgs, likewise.
  struct Queue {
    tile::Expr memory, workers, measurers;
  };
  Queue ReadQueue() const;

  // One head of a tensor, with static strides where the signature has them, and no ranges yet.
  tile::Matrix Head(Operand operand, const tile::Expr& entry, const tile::Expr& head) const;
  tile::Matrix Statistics(const tile::Expr& entry, const tile::Expr& head) const;
  const tile::Expr& Stride(Operand operand, int dim) const {
    return tensors_[operand].strides[dim];
  }
  // As f32, from a tensor with one number for each head.
  tile::Expr PerHead(Operand operand, const tile::Expr& entry, const tile::Expr& head) const;
  // An integer of the caller's, which nobody has checked, held to [0, most].
  tile::Expr Index(Operand operand, const tile::Expr& most, const tile::Expr& row,
                   const tile::Expr& column = 0) const;
  // The same, but -1 if it lies outside that range.
  tile::Expr CheckedIndex(Operand operand, const tile::Expr& most, const tile::Expr& row,
                          const tile::Expr& column = 0) const;
  // The caller's q_offset for this sequence, as an i64 that nobody has checked.
  tile::Expr Diagonal(const tile::Expr& sequence) const;
  // One of kScalarArgs.
  tile::Expr Scalar(size_t index) const { return scalars_.at(index); }
  tile::Expr Number(int index, tile::Type type) const;

  // One of the modifiers' tables, whose offsets fit in 32 bits.
  struct Table {
    tile::Expr data;
    std::vector<tile::Expr> extents;
    std::vector<tile::Expr> strides;
  };
  Table ReadTable(int index, int rank) const;

  tile::Expr batch, heads, kv_heads, queries, keys, pages, covered_queries, covered_keys;
  std::array<tile::Expr, 4> d_bias_extents;
  tile::Expr map_words, listed_keys;
  struct {
    tile::Expr least_queries, most_queries, is_short;
  } cohort;
  struct {
    tile::Expr keys, owner, sums_offset;
  } prefix;
  tile::Expr scale, out_gain;
  struct {
    tile::Expr seed_low, seed_high, threshold;
  } dropout;
  Divider group, page_size;
  struct {
    tile::Expr partials, parts, least_keys, rows, joining;
  } split;

 private:
  tile::Expr ReadSeed() const;

  AttentionSignature signature_;
  tile::Expr phase_;
  PerOperand<Tensor> tensors_{};
  std::array<tile::Expr, kScalarArgs.size()> scalars_;
};

}  // namespace jitattn::kernels
