#pragma once

#include "compiler/kernels/attention/work_item.h"
#include "ir/term/term.h"

namespace jitattn::kernels {

using Bindings = attn::TermMap<tile::Expr>;

Bindings Bind(std::initializer_list<std::pair<attn::Input, tile::Expr>> inputs);

// Whether a score's tanh is ShortTanh, whose error hides behind a rounding of the score to 16 bits.
bool TakesShortTanh(const AttentionSignature& signature);

// Emits terms for one work item. An integer is an i32 if its span allows, and otherwise an i64.
class Evaluator {
 public:
  // Emits, once, the parts of `roots` that are the same for the whole item.
  Evaluator(const Arguments& arguments, const WorkItem& item, const std::vector<attn::Term>& roots);

  // The inputs of a term that differ within the item.
  attn::Uses Varying(const attn::Term& term) const { return term->uses & varying_; }

  // Emits a part of the roots, and whatever it needs that is not bound yet.
  tile::Expr operator()(const attn::Term& term, Bindings& bound) const;
  tile::Expr operator()(const attn::Term& term, Bindings&& bound) const {
    return (*this)(term, bound);
  }

 private:
  tile::Expr Emit(const attn::Term& term, const std::vector<tile::Expr>& x) const;
  tile::Expr Lookup(const attn::Term& table, std::span<const tile::Expr> indices) const;
  tile::Expr CallCode(const attn::Term& call, const std::vector<tile::Expr>& x) const;

  const Arguments& arguments_;
  attn::Uses varying_;
  Bindings invariants_;
  attn::TermMap<Arguments::Table> tables_;
};

}  // namespace jitattn::kernels
