// tcgen05.mma, by which one thread starts D = A x B + D.
//
// Column n of D is a column of tensor memory. With M = 128, row m is lane m. With M = 64, each
// warp's 32 lanes hold 16 rows, in the half that the address names. An A in tensor memory has the
// same lanes, and its 32 bytes of depth fill eight columns.

#include <cmath>
#include <cstring>
#include <format>

#include "tools/simulator/core/set_bits.h"
#include "tools/simulator/ptx/instructions/tensor_core_sums.h"
#include "tools/simulator/ptx/tcgen05/descriptors.h"
#include "tools/simulator/ptx/tcgen05/instructions.h"

namespace jitattn::sim::ptx {
namespace {

constexpr int kMaxColumns = 256;
constexpr int kDepthWords = 8;
constexpr int kChunksAtOnce = 16;

// The shape of AddProducts, which works here on D's transpose.
constexpr int kTileRows = 8;
constexpr int kTileColumns = 16;

struct RowLanes {
  int rows;
  uint32_t first;

  uint32_t Of(int row) const { return rows == kTensorLanes ? row : first + row + row / 16 * 16; }
  uint32_t bands() const { return rows == kTensorLanes ? 0xff : 0x55 << first / kBandLanes; }
};

// One thread's product.
template <int kDepth>
struct Multiplication {
  Warp& warp;
  const DescribedProduct& product;
  RowLanes lanes;
  TensorAccess access;

  // These two give the elements with the major axis innermost.
  JITATTN_SIM_INLINE void ReadShared(const MatrixDescriptor& layout,
                                     const DescribedProduct::Factor& factor, int extent,
                                     float* values) const {
    const Accessor who = warp.AccessorOf(access.lane);
    const int chunks = 2 * extent;
    const int in_a_line = factor.is_mn_major ? chunks / kDepth : 2;
    for (int first = 0; first < chunks; first += kChunksAtOnce) {
      std::byte data[kChunksAtOnce][kChunkBytes];
      for (int i = 0; i < kChunksAtOnce; ++i) {
        const uint32_t at = layout.ChunkAddress((first + i) / in_a_line, (first + i) % in_a_line);
        std::memcpy(data[i], warp.block.shared.ReadUntilSignal(at, who, access.channel),
                    kChunkBytes);
      }
      Expand<kDepth, kChunksAtOnce>(factor.element, data, values + first * kDepth / 2);
    }
    warp.counters().shared_bytes_read += uint64_t{kChunkBytes} * chunks;
  }

  JITATTN_SIM_INLINE void ReadTensor(uint32_t column, float* values) const {
    const auto columns =
        warp.block.tensor_memory.Read(warp, {lanes.bands(), column, kDepthWords}, access);
    for (int first = 0; first < product.rows; first += kTileRows) {
      uint32_t words[kTileRows][kDepthWords];
      for (int row = 0; row < kTileRows; ++row) {
        for (int i = 0; i < kDepthWords; ++i)
          words[row][i] = columns[i].lanes[lanes.Of(first) + row];
      }
      Expand<kDepth, 2 * kTileRows>(product.a.element, words, values + first * kDepth);
    }
  }

  JITATTN_SIM_INLINE void ReadLeft(uint32_t column, Columns (*left)[kDepth]) const {
    float values[kTensorLanes * kDepth];
    product.a.layout ? ReadShared(*product.a.layout, product.a, product.rows, values)
                     : ReadTensor(column, values);
    const int next_row = product.a.is_mn_major ? 1 : kDepth;
    const int next_k = product.a.is_mn_major ? product.rows : 1;
    const float sign = product.negates ? -1 : 1;
    for (int first = 0; first < product.rows; first += kTileRows) {
      for (int k = 0; k < kDepth; ++k) {
        Columns rows;
        for (int i = 0; i < kTileRows; ++i) rows[i] = values[(first + i) * next_row + k * next_k];
        left[first / kTileRows][k] = sign * rows;
      }
    }
  }

  // `old_share` is what the accumulator is multiplied by, if it is read.
  JITATTN_SIM_INLINE void Run(uint32_t d_column, uint32_t a_column,
                              std::optional<float> old_share) const {
    Columns left[kTensorLanes / kTileRows][kDepth];
    ReadLeft(a_column, left);
    float values[kMaxColumns * kDepth];
    if (product.b.layout) ReadShared(*product.b.layout, product.b, product.columns, values);
    const int next_column = product.b.is_mn_major ? 1 : kDepth;
    const int next_k = product.b.is_mn_major ? product.columns : 1;

    const TensorRegion region{lanes.bands(), d_column, static_cast<uint32_t>(product.columns)};
    if (old_share) warp.block.tensor_memory.Read(warp, region, access);
    const auto columns = warp.block.tensor_memory.Write(warp, region, access);
    for (int first = 0; first < product.columns; first += kTileColumns) {
      const int count = std::min(kTileColumns, product.columns - first);
      float right[kTileColumns][kDepth] = {};
      for (int i = 0; i < count; ++i) {
        for (int k = 0; k < kDepth; ++k)
          right[i][k] = values[(first + i) * next_column + k * next_k];
      }
      for (int row = 0; row < product.rows; row += kTileRows) {
        auto cells = [&, lane = lanes.Of(row)](int i) { return &columns[first + i].lanes[lane]; };
        Columns sums[kTileColumns] = {};
        for (int i = 0; old_share && i < count; ++i) {
          std::memcpy(&sums[i], cells(i), sizeof(Columns));
          sums[i] *= *old_share;
        }
        if constexpr (kDepth == 32) {
          AddProductsInF32(right, left[row / kTileRows], sums);  // Unlike Hopper's fp8.
        } else {
          AddProducts(right, left[row / kTileRows], sums);
        }
        for (int i = 0; i < count; ++i) std::memcpy(cells(i), &sums[i], sizeof(Columns));
      }
    }
    warp.counters().tensor_multiply_adds += uint64_t{kDepth} * product.rows * product.columns;
  }
};

struct Product {
  ProductKind kind;
  Address d;
  std::optional<Address> a_address;
  std::optional<Register> a_descriptor;
  Register b_descriptor;
  Register instruction;
  std::vector<Register> disabled_lanes;
  Register keeps_accumulators;
  float old_share = 1;

  DescribedProduct Described(Warp& warp, int lane) const {
    if (std::ranges::any_of(disabled_lanes, [&](Register reg) { return warp.Narrow(reg)[lane]; })) {
      throw Fault(FaultKind::kIllegalOperand, lane, "disabled output lanes are not simulated");
    }
    ProductDescriptors descriptors{kind, warp.Narrow(instruction)[lane], std::nullopt,
                                   warp.Wide(b_descriptor)[lane], lane};
    if (a_descriptor) descriptors.a = warp.Wide(*a_descriptor)[lane];
    return Describe(descriptors, warp.counters());
  }

  template <int kDepth>
  JITATTN_SIM_INLINE void Run(Warp& warp, LaneMask active) const {
    for (int lane : SetBits(active)) {
      const DescribedProduct product = Described(warp, lane);
      const TensorAddress sums(Resolve(warp, d)[lane]);
      const TensorAddress a = a_address ? TensorAddress(Resolve(warp, *a_address)[lane]) : sums;
      if (a.lane != sums.lane || (sums.lane != 0 && (product.rows != 64 || sums.lane != 16))) {
        throw Fault(FaultKind::kMisaligned, lane,
                    "D and A must both start at lane 0 of tensor memory, or at 16 if M is 64");
      }
      if (a_address && a.column < sums.column + product.columns &&
          sums.column < a.column + kDepthWords) {
        throw Fault(FaultKind::kRace, lane, "D overlaps A in tensor memory");
      }
      warp.counters().NoteVariant(std::format("m{}.lane{}", product.rows, sums.lane));
      if (old_share != 1) warp.counters().NoteVariant("scaled");
      const uint32_t pipeline = sums.column << 22 | sums.lane << 17 | product.columns << 8 |
                                product.rows | static_cast<uint32_t>(kind);
      const Multiplication<kDepth> multiplication{
          warp,
          product,
          {product.rows, sums.lane},
          warp.block.tensor_ordering.StartProduct(warp, lane, pipeline)};
      const bool keeps = HasLane(warp.Predicate(keeps_accumulators), lane);
      multiplication.Run(sums.column, a.column, keeps ? std::optional(old_share) : std::nullopt);
    }
  }
};

}  // namespace

Operation DecodeTensorProduct(Decoder& decoder) {
  decoder.category = "matrix";
  decoder.Require("cta_group::1");
  decoder.Take("collector::a::discard");  // The default.
  Product product{
      static_cast<ProductKind>(decoder.RequireOneOf({"kind::f16", "kind::tf32", "kind::f8f6f4"}))};
  product.d = NextTensorAddress(decoder);
  if (decoder.Peek().kind == Operand::Kind::kAddress) {
    product.a_address = NextTensorAddress(decoder);
  } else {
    product.a_descriptor = decoder.NextSource(64);
  }
  product.b_descriptor = decoder.NextSource(64);
  product.instruction = decoder.NextSource(32);
  if (decoder.Peek().kind == Operand::Kind::kList) {
    for (const Operand& item : decoder.NextList(kTensorLanes / 32)) {
      product.disabled_lanes.push_back(decoder.Source(item, 32));
    }
  }
  product.keeps_accumulators = decoder.NextSource(1);
  if (product.kind == ProductKind::kF8) {
    return [product](Warp& warp, LaneMask active) { product.Run<32>(warp, active); };
  }
  if (decoder.operands_left() != 0) {
    const uint64_t shift = decoder.NextInteger();
    if (shift > 15) decoder.Fail("scale-input-d must be from 0 to 15");
    product.old_share = std::ldexp(1.0f, -static_cast<int>(shift));
  }
  if (product.kind == ProductKind::kTf32) {
    return [product](Warp& warp, LaneMask active) { product.Run<8>(warp, active); };
  }
  return [product](Warp& warp, LaneMask active) { product.Run<16>(warp, active); };
}

}  // namespace jitattn::sim::ptx
