#include "compiler/kernels/masks/surveyor.h"

#include "compiler/kernels/steps/phases.h"
#include "compiler/launch/attention_grid.h"

namespace jitattn::kernels {
namespace {

using tile::Expr;

constexpr int32_t kStamp = 0x6b6e7573;

}  // namespace

Surveyor::Surveyor(const KernelContext& context)
    : context_(context),
      warps_(SurveyingWarps(context.blueprint)),
      index_(target_.BlockIndex() * warps_ + target_.WarpIndex()) {}

void Surveyor::ForEach(const KernelContext& context,
                       const std::function<void(const Surveyor&)>& body) {
  Mark(phases::kMaskMap);
  const Surveyor surveyor(context);
  // A block may have more warps, which fetch.
  If(context.target.WarpIndex() < surveyor.warps_, [&] { body(surveyor); });
}

void Surveyor::ForEachItem(int rows, bool transposed, const Expr& pieces,
                           const Visit& visit) const {
  const Arguments& arguments = context_.arguments;
  const Blueprint runs{.block_q = rows};
  const Expr tasks =
      ItemsOf<Expr>(arguments, arguments.signature(), runs, transposed).count() * pieces;
  const Expr each = (tasks + map_.surveyors - 1) / map_.surveyors;
  tile::For({index_ * each, Min(index_ * each + each, tasks)}, 1, [&](const Expr& task) {
    const WorkItem item(arguments, task / pieces, runs, transposed);
    If(item.exists() & (item.sequence.key_count > 0), [&] { visit(item, task % pieces); });
  });
}

Regions Surveyor::LimitsOf(const WorkItem& item) const {
  return {attn::Input::kScore, limits_, context_.arguments, item,
          target_.tiles().ProductLayout(tile::Axis::kStream, context_.blueprint.block_k)};
}

Expr Surveyor::Read(const tile::Matrix& matrix, const Expr& row, const Expr& first,
                    const Expr& end) const {
  if (is_simd() && matrix.contiguous_rows() && end.known().value_or(kMapBlock) >= lanes())
    return matrix.Read(row, Min(first, end - lanes()), lanes());
  return matrix.Read(row, Min(first + target_.LaneIndex(), end - 1));
}

tile::Variable Surveyor::ForEachLane(const Expr& initial) const {
  return tile::Variable(Splat(initial, target_.lanes_per_value()));
}

Expr Surveyor::Combined(const Expr& value,
                        const std::function<Expr(const Expr&, const Expr&)>& combine) const {
  const Expr all = target_.AcrossLanes(value, combine);
  return is_simd() ? Lane(all, 0) : all;
}

Expr Surveyor::Greatest(const Expr& value) const {
  return Combined(value, [](const Expr& a, const Expr& b) { return Max(a, b); });
}

Expr Surveyor::IsStamped() const { return Load(tile::kI32, map_.memory.data) == kStamp; }

void Surveyor::Stamp(bool stamped) const {
  InOneLane([&] { Store(stamped ? kStamp : 0, map_.memory.data); });
}

Expr SizeBits(const Expr& value) {
  return Bitcast(value, value.type().With(tile::Scalar::kI32)) & INT32_MAX;
}

}  // namespace jitattn::kernels
