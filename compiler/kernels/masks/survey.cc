#include "compiler/kernels/masks/survey.h"

#include <bit>

#include "compiler/kernels/masks/mask_row.h"
#include "compiler/kernels/masks/surveyor.h"
#include "compiler/tile/math.h"

namespace jitattn::kernels {
namespace {

using tile::Expr;
using tile::kInfinity;
using tile::Matrix;
using tile::Range;
using tile::Variable;

// What one tensor does to the squares of one cell. A mask is read as a bias of 0 or -inf.
class CellSurvey {
 public:
  // `keys` are some of the cell's.
  CellSurvey(const Surveyor& surveyor, const Arguments& arguments, const WorkItem& item,
             Operand operand, const Expr& cell, const Range& keys)
      : surveyor_(surveyor),
        tensor_(item.QueryRows(operand)),
        changed_(operand == Operand::kMask ? kMasked : kBiased),
        first_key_(cell * kKeysInACell),
        covered_keys_(arguments.covered_keys),
        rows_(Select(tensor_.row_stride == 0, 1, tensor_.rows.end)) {
    const Expr wanted = MaskRow::BitsOf(keys, cell);
    const Expr worst = wanted & InEverySquare(kLit | changed_);
    const Variable row(0);
    tile::While([&] { return (row.Get() < rows_) & ((marks() & worst) != worst); },
                [&] {
                  AddRows(row.Get(), keys.RelativeTo(first_key_));
                  row.Set(row.Get() + rows_at_once_);
                  found_.Set(surveyor.Combined(marks_.Get(), std::bit_or<Expr>()) & wanted);
                });
  }

  Expr marks() const { return found_.Get(); }
  Expr highest_sunk() const { return surveyor_.Greatest(highest_sunk_.Get()); }

 private:
  void AddRows(const Expr& first_row, const Range& keys) const {
    const int step = std::max(surveyor_.lanes(), kMapBlock);
    if (surveyor_.is_simd()) {
      return tile::For({keys.begin / step * step, keys.end}, step,
                       [&](const Expr& key) { AddSquare(first_row, key); });
    }
    for (int key = 0; key < kKeysInACell; key += step) AddSquare(first_row, key);
  }

  // A warp of 64 lanes takes two squares.
  void AddSquare(const Expr& first_row, const Expr& key) const {
    const int lanes = surveyor_.lanes();
    std::optional<Expr> highest, size;
    for (int down = 0; down < rows_at_once_; ++down) {
      for (int across = 0; across < kMapBlock; across += lanes) {
        Expr value = surveyor_.Read(tensor_, Min(first_row + down, rows_ - 1),
                                    first_key_ + key + across, covered_keys_);
        if (changed_ == kMasked) value = Select(value != 0.0F, 0.0F, -kInfinity);
        highest = highest ? Max(*highest, value) : value;
        size = size ? Max(*size, SizeBits(value)) : SizeBits(value);
      }
    }
    const Expr lit = (*highest > kHighestSunkBias) | (*size > std::bit_cast<int32_t>(kInfinity));
    const Expr marks = Select(lit, kLit, Select(*highest > -kInfinity, kSunk, 0)) |
                       Select(*size != 0, changed_, 0);
    const Expr own_key = lanes > kMapBlock ? key + tile::Primitives::Current().LaneIndex() : key;
    marks_.Set(marks_.Get() | marks << own_key / kMapBlock * kBitsForASquare);
    highest_sunk_.Set(Max(highest_sunk_.Get(), Select(lit, -kInfinity, *highest)));
  }

  const Surveyor& surveyor_;
  const Matrix tensor_;
  const MaskMark changed_;
  const Expr first_key_;
  const Expr covered_keys_;
  const Expr rows_;
  // A thread needs many loads in flight.
  const int rows_at_once_ = surveyor_.is_simd() ? 1 : 4;
  const Variable marks_ = surveyor_.ForEachLane(0);
  const Variable highest_sunk_ = surveyor_.ForEachLane(-kInfinity);
  const Variable found_{0};
};

void WriteCell(const Surveyor& surveyor, const Arguments& arguments, const WorkItem& item,
               const Expr& cell) {
  const Range keys = surveyor.LimitsOf(item).KeysSeenByAny(item.rows).Intersect(
      {cell * kKeysInACell, cell * kKeysInACell + kKeysInACell});
  const Variable marks(0);
  const Variable highest_sunk(-kInfinity);
  If(keys.begin < keys.end, [&] {
    Expr all = InEverySquare(kLit);
    if (arguments.Has(Operand::kBias)) {
      const CellSurvey bias(surveyor, arguments, item, Operand::kBias, cell, keys);
      all = bias.marks();
      highest_sunk.Set(bias.highest_sunk());
    }
    if (arguments.Has(Operand::kMask)) {
      const Expr of_mask =
          CellSurvey(surveyor, arguments, item, Operand::kMask, cell, keys).marks();
      const Expr shown = (of_mask & InEverySquare(kLit)) * (kLit | kSunk);
      all = (all & (shown | InEverySquare(kBiased))) | (of_mask & InEverySquare(kMasked));
    }
    marks.Set(all);
  });
  const MaskRow row(surveyor.map(), item.sequence, item.HeadOf(0), item.rows.begin);
  InOneLane([&] {
    Store(marks.Get(), row.MarksAddress(cell));
    Store(highest_sunk.Get(), row.HighestSunkAddress(cell));
  });
  if (TakesSunkProof(arguments.signature()))
    If(MaskRow::OnlySunk(marks.Get()) != 0, [&] { surveyor.Stamp(true); });
}

}  // namespace

void WriteMaskMap(const KernelContext& context) {
  Surveyor::ForEach(context, [&](const Surveyor& surveyor) {
    surveyor.ForEachItem(kMapBlock, /*transposed=*/false, surveyor.map().columns,
                         [&](const WorkItem& item, const Expr& cell) {
                           WriteCell(surveyor, context.arguments, item, cell);
                         });
  });
}

}  // namespace jitattn::kernels
