#include "attention.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <initializer_list>
#include <vector>

namespace jitattn::ggml {
namespace {

constexpr DLDataType kF32 = {kDLFloat, 32, 1};
constexpr DLDataType kI32 = {kDLInt, 32, 1};
constexpr DLDataType kBool = {kDLBool, 8, 1};

// One dim of a ggml tensor, or a part of it.
struct Axis {
  int dim;
  Range range;
};

// A DLTensor that holds its own shape and strides.
class View {
 public:
  // An array in row-major order, whose rows may be `row_stride` apart.
  const DLTensor* Of(const void* data, DLDataType dtype, std::initializer_list<int64_t> shape,
                     int64_t row_stride = 0) {
    const int rank = static_cast<int>(shape.size());
    std::ranges::copy(shape, shape_.begin());
    for (int64_t dim = rank - 1, stride = 1; dim >= 0; --dim) {
      strides_[dim] = stride;
      stride *= std::max(shape_[dim], dim == rank - 1 ? row_stride : 0);
    }
    return Finish(data, dtype, rank);
  }

  // Parts of a ggml tensor's dims, from the outermost. Dim 0 comes last, whole unless it is given.
  const DLTensor* Of(const ggml_tensor& tensor, const std::array<Axis, 3>& axes,
                     std::optional<Range> columns = std::nullopt) {
    constexpr int64_t kElementsInBlock = 32;
    const Storage storage = *StorageOf(tensor.type);
    const int64_t size = storage.dtype.bits / 8, step = static_cast<int64_t>(tensor.nb[0]);
    const Range row = columns.value_or(Range{0, tensor.ne[0]});
    const bool blocks = storage.format != JITATTN_FORMAT_NONE;
    shape_[3] = blocks ? row.count / kElementsInBlock * step : row.count;
    strides_[3] = blocks ? 1 : step / size;
    const char* data = static_cast<const char*>(tensor.data) + row.first * step;
    for (int i = 0; i < 3; ++i) {
      const auto stride = static_cast<int64_t>(tensor.nb[axes[i].dim]);
      shape_[i] = axes[i].range.count;
      strides_[i] = stride / size;
      data += axes[i].range.first * stride;
    }
    return Finish(data, storage.dtype, 4);
  }

 private:
  const DLTensor* Finish(const void* data, DLDataType dtype, int rank) {
    tensor_ = {const_cast<void*>(data), {kDLCPU, 0}, rank, dtype, shape_.data(), strides_.data()};
    return &tensor_;
  }

  std::array<int64_t, 4> shape_, strides_;
  DLTensor tensor_;
};

Axis Whole(const ggml_tensor& tensor, int dim) { return {dim, {0, tensor.ne[dim]}}; }

// ggml multiplies the mask by these. They are ALiBi's slopes, or all 1.
std::vector<float> Slopes(const Node& node) {
  std::vector<float> slopes(node.heads(), 1);
  if (!(node.max_bias > 0)) return slopes;
  const auto base = static_cast<int64_t>(std::bit_floor(slopes.size()));
  for (int64_t head = 0; head < node.heads(); ++head) {
    const double steps = head < base ? head + 1 : head - base + 0.5;
    slopes[head] = static_cast<float>(std::exp2(-node.max_bias * steps / base));
  }
  return slopes;
}

// The arguments of one call, with all that they point to.
class Call {
 public:
  Call(const Node& node, const Verdict& verdict, const Piece& piece)
      : node_(node), verdict_(verdict), piece_(piece) {
    const Axis slices = {3, piece.slices};
    args_.q = q_.Of(*node.q, {slices, Whole(*node.q, 2), {1, piece.queries}});
    args_.out = out_.Of(*node.out, {slices, Whole(*node.out, 1), {2, piece.queries}});
    args_.has_scale = 1;
    args_.scale = node.scale;
    args_.softcap = std::abs(node.softcap);
    if (node.sinks != nullptr) args_.sinks = sinks_.Of(node.sinks->data, kF32, {node.heads()});
    SetKeys();
    SetVisibility();
    if (verdict.needs_values) SetMaskValues();
  }

  const jitattn_attention_args& args() const { return args_; }

 private:
  const DLTensor* Cache(View& view, const ggml_tensor& cache) const {
    if (!piece_.first_cell) {  // Each cell is a page.
      return view.Of(cache, {Whole(cache, 1), Whole(cache, 3), Whole(cache, 2)});
    }
    const Axis slices = node_.cells != nullptr ? Whole(cache, 3) : Axis{3, piece_.slices};
    return view.Of(cache, {slices, Whole(cache, 2), {1, {*piece_.first_cell, piece_.keys.count}}});
  }

  void SetKeys() {
    args_.k = Cache(k_, *node_.k);
    args_.v = Cache(v_, *node_.v);
    args_.k_format = StorageOf(node_.k->type)->format;
    args_.v_format = StorageOf(node_.v->type)->format;
    if (!piece_.first_cell) {
      args_.page_table =
          pages_.Of(&verdict_.pages[piece_.slices.first * node_.keys() + piece_.keys.first], kI32,
                    {piece_.slices.count, piece_.keys.count}, node_.keys());
    }
    if (!piece_.first_cell || std::ranges::min(piece_.lengths) < piece_.keys.count) {
      args_.kv_lengths = lengths_.Of(piece_.lengths.data(), kI32, {piece_.slices.count});
    }
  }

  void SetVisibility() {
    if (piece_.causal) args_.causal = JITATTN_CAUSAL_BOTTOM_RIGHT;
    if (piece_.window != 0) {
      args_.has_window = 1;
      args_.window_left = piece_.window - 1;
    }
    const int64_t slices = node_.slices(), queries = node_.queries();
    if (const auto& lists = verdict_.listed_keys; !lists.empty()) {
      args_.key_indices =
          lists_.Of(lists.data(), kI32, {slices, 1, queries, std::ssize(lists) / slices / queries});
    }
  }

  void SetMaskValues() {
    const ggml_tensor& mask = *node_.mask;
    const DLTensor* values =
        mask_.Of(mask, {Whole(mask, 3), Whole(mask, 2), {1, piece_.queries}}, piece_.keys);
    const bool broadcasts = (mask.ne[3] == 1 || mask.ne[3] == node_.slices()) &&
                            (mask.ne[2] == 1 || mask.ne[2] == node_.heads());
    if (broadcasts && !(node_.max_bias > 0)) {
      args_.bias = values;
      return;
    }
    slope_values_ = Slopes(node_);
    args_.score_mod = "score + slope[h] * mask[b % size(mask, 0), h % size(mask, 1), q, kv]";
    AddTable("slope", slopes_.Of(slope_values_.data(), kF32, {node_.heads()}));
    AddTable("mask", values);
    // jitattn finds the hidden blocks of a bias, but not those of a score modifier.
    if (verdict_.shown_blocks.empty()) return;
    static_assert(Verdict::kBlock == 32);
    args_.mask_mod = "shown[b, q / 32, kv / 32]";
    AddTable("shown",
             blocks_.Of(verdict_.shown_blocks.data(), kBool,
                        {node_.slices(), Blocks(node_.queries()), Blocks(piece_.keys.count)}));
  }

  void AddTable(const char* name, const DLTensor* tensor) {
    tables_[args_.table_count++] = {sizeof(jitattn_table), name, tensor};
    args_.tables = tables_.data();
  }

  const Node& node_;
  const Verdict& verdict_;
  const Piece& piece_;
  AttentionArgs args_;
  View q_, k_, v_, out_, sinks_, pages_, lengths_, lists_, blocks_, mask_, slopes_;
  std::vector<float> slope_values_;
  std::array<jitattn_table, 3> tables_;
};

}  // namespace

void Attend(const Context& context, const Node& node, const Verdict& verdict) {
  for (const Piece& piece : verdict.pieces) context.Attention(Call(node, verdict, piece).args());
}

}  // namespace jitattn::ggml
