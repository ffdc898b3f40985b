#include "compiler/targets/nvidia/fragment_loads.h"

#include <map>

#include "compiler/targets/nvidia/ptx.h"
#include "compiler/tile/convert.h"
#include "compiler/tile/emitter.h"
#include "support/text.h"

namespace jitattn::nvidia {
namespace {

using tile::Expr;
using tile::kI32;
using tile::Matrix;
using tile::Registers;
using tile::Tile;

// A lane holds pairs of adjacent columns. A pair is kept as it lies in memory, in one word or two,
// so that narrow elements take few registers until they are used.
class PairLoader {
 public:
  PairLoader(const Matrix& matrix, const tile::Layout& layout)
      : matrix_(matrix),
        layout_(layout),
        bytes_(SizeOf(matrix.dtype)),
        pair_words_(bytes_ == 4 ? 2 : 1),
        in_chunks_(layout.registers[0].size * bytes_ % kChunkBytes == 0),
        origin_(Tile::Origin(layout, matrix.column_axis)) {
    const Expr first_row = Tile::Origin(layout, matrix.row_axis);
    const tile::Range& rows = matrix.rows;
    for (int i = 0; i < layout.RegisterCount(); i += 2) {
      const int down = layout.OffsetOf(i)[matrix.row_axis];
      if (starts_.contains(down)) continue;
      const Expr row = layout.Has(matrix.row_axis)
                           ? Max(Min(first_row + down, rows.end - 1), rows.begin)
                           : rows.begin;
      starts_[down] = matrix.Address(row, origin_);
    }
  }

  // The same for the whole warp.
  Expr CanLoadPairs() const {
    if (matrix_.row_stride.known() == 1) return tile::Bool(false);
    const int extent = layout_.Span(matrix_.column_axis);
    const Expr is_whole = (matrix_.columns.begin <= 0) & (matrix_.columns.end >= extent) &
                          (matrix_.column_stride == 1);
    if (is_whole.known() == 0) return is_whole;
    Expr bits = 0;
    for (const auto& [down, start] : starts_)
      bits = bits | tile::Emitter::Current().Op("llvm.ptrtoint", kI32, {start});
    return Not(ptx::VoteAny(Not(is_whole) | ((bits & (load_bytes() - 1)) != 0)));
  }

  // One load for each pair or chunk, at a constant offset from its row's start.
  Registers InPairs() const {
    Registers words;
    for (int i = 0; i < layout_.RegisterCount(); i += load_bytes() / bytes_) {
      const tile::Position at = layout_.OffsetOf(i);
      const Expr address =
          Advance(starts_.at(at[matrix_.row_axis]), at[matrix_.column_axis] * bytes_);
      const Registers pairs = in_chunks_ ? LoadChunk(address) : LoadPair(address);
      words.insert(words.end(), pairs.begin(), pairs.end());
    }
    return words;
  }

  // Each address follows from the last, and each test is against a constant. So nothing that
  // belongs to one column can be hoisted out of the main loop, where it would hold a register.
  Registers OneByOne() const {
    const tile::Range columns = matrix_.columns.RelativeTo(origin_);
    std::map<int, std::pair<Expr, int>> cursors;
    for (const auto& [down, start] : starts_) cursors[down] = {start, 0};
    Registers words;
    for (int i = 0; i < layout_.RegisterCount(); ++i) {
      const tile::Position at = layout_.OffsetOf(i);
      const int across = at[matrix_.column_axis];
      auto& [address, reached] = cursors.at(at[matrix_.row_axis]);
      address = Advance(address, matrix_.column_stride * ((across - reached) * bytes_));
      reached = across;
      const Expr exists = (across >= columns.begin) & (across < columns.end);
      const Expr element = ptx::Emit(Format("@$2 ld.global.u{} $0, [$3];", 8 * bytes_), {kI32},
                                     {0, exists, address}, /*tied=*/1)[0];
      if (i % 2 == 0 || pair_words_ == 2) {
        words.push_back(element);
      } else {
        words.back() = words.back() | element << 8 * bytes_;
      }
    }
    return words;
  }

  int word_count() const { return layout_.RegisterCount() / 2 * pair_words_; }

  Tile Decoded(const Registers& words) const {
    Registers elements(layout_.RegisterCount());
    const tile::Type stored{tile::StorageOf(matrix_.dtype)};
    for (size_t i = 0; i < elements.size(); ++i) {
      const int shift = i % 2 == 0 ? 0 : 8 * bytes_;
      elements[i] = tile::Primitives::Current().Widen(
          pair_words_ == 2 ? Bitcast(words[i], stored) : Cast(words[i / 2] >> shift, stored.scalar),
          matrix_.dtype);
    }
    return {layout_, elements};
  }

 private:
  int load_bytes() const { return in_chunks_ ? kChunkBytes : 2 * bytes_; }

  Registers LoadPair(const Expr& address) const {
    return ptx::Emit(bytes_ == 4 ? "ld.global.v2.u32 {$0, $1}, [$2];"
                                 : Format("ld.global.u{} $0, [$1];", 16 * bytes_),
                     std::vector(pair_words_, kI32), {address});
  }

  Registers LoadChunk(const Expr& address) const {
    Registers words;
    for (const Expr& word :
         ptx::Emit("ld.global.v4.u32 {$0, $1, $2, $3}, [$4];", std::vector(4, kI32), {address})) {
      words.push_back(word);
      if (bytes_ == 1) words.push_back(word >> 16);
    }
    return words;
  }

  const Matrix& matrix_;
  const tile::Layout& layout_;
  const int bytes_;
  const int pair_words_;
  const bool in_chunks_;  // A lane holds so many adjacent columns that one load takes 16 bytes.
  const Expr origin_;
  std::map<int, Expr> starts_;  // Of this lane's part of each of its rows.
};

}  // namespace

Tile LoadFragments(const Matrix& matrix, const tile::Layout& layout) {
  const tile::Digit run = layout.registers.empty() ? tile::Digit{} : layout.registers[0];
  const bool has_pairs = run.axis == matrix.column_axis && run.stride == 1 && run.size % 2 == 0;
  if (!has_pairs || SizeOf(matrix.dtype) > 4 || matrix.column_stride.known() > 1)
    return Gather(matrix, layout);
  const PairLoader loader(matrix, layout);
  const std::vector<tile::Variable> words = tile::MakeVariables(loader.word_count(), 0);
  const auto keep = [&](const Registers& loaded) {
    for (size_t i = 0; i < words.size(); ++i) words[i].Set(loaded[i]);
  };
  If(loader.CanLoadPairs(), [&] { keep(loader.InPairs()); }, [&] { keep(loader.OneByOne()); });
  return loader.Decoded(ValuesOf(words));
}

}  // namespace jitattn::nvidia
