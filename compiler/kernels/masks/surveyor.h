#pragma once

#include "compiler/kernels/attention/context.h"
#include "compiler/kernels/attention/regions.h"

namespace jitattn::kernels {

// One warp of a launch that works on the mask map. Warps share nothing, and their lanes lie along
// the rows of a tensor.
class Surveyor {
 public:
  // Runs `body` in each.
  static void ForEach(const KernelContext& context,
                      const std::function<void(const Surveyor&)>& body);

  const tile::Expr& index() const { return index_; }
  const Arguments::MaskMap& map() const { return map_; }
  bool is_simd() const { return target_.lanes_per_value() > 1; }
  int lanes() const { return target_.warp_lanes(); }

  // Visits this warp's share of the work items that have so many rows, and have keys. Each item is
  // cut into `pieces`.
  using Visit = std::function<void(const WorkItem&, const tile::Expr& piece)>;
  void ForEachItem(int rows, bool transposed, const tile::Expr& pieces, const Visit& visit) const;
  // What knows the limits on an item's keys.
  Regions LimitsOf(const WorkItem& item) const;

  // An element for each lane, from `first` on. At `end` they repeat earlier ones. Unless `end` is
  // static, it is at least kMapBlock.
  tile::Expr Read(const tile::Matrix& matrix, const tile::Expr& row, const tile::Expr& first,
                  const tile::Expr& end) const;
  // A variable with a value for each lane, and the scalar that those combine to.
  tile::Variable ForEachLane(const tile::Expr& initial) const;
  tile::Expr Combined(
      const tile::Expr& value,
      const std::function<tile::Expr(const tile::Expr&, const tile::Expr&)>& combine) const;
  tile::Expr Greatest(const tile::Expr& value) const;

  // Whether a survey has found a sunk square. The workspace may hold the stamp by chance, which
  // only wastes some time.
  tile::Expr IsStamped() const;
  void Stamp(bool stamped) const;

 private:
  explicit Surveyor(const KernelContext& context);

  const KernelContext& context_;
  tile::Primitives& target_ = context_.target;
  const Arguments::MaskMap map_ = context_.arguments.ReadMaskMap();
  const int warps_;
  const tile::Expr index_;
  const attn::MaskBounds limits_{context_.mask.lower, context_.mask.upper};
};

// A float's size, as an integer of the same order. NaN is the greatest.
tile::Expr SizeBits(const tile::Expr& value);

}  // namespace jitattn::kernels
