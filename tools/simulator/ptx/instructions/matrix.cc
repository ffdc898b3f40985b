// ldmatrix, stmatrix and mma.
//
// All are built from 8 x 8 matrices of 16-bit elements, one register for each: lane L holds row
// L / 4, columns 2 * (L % 4) and the next, the first in the low half.

#include <cstring>
#include <string>

#include "tools/simulator/ptx/instructions/matrix_elements.h"
#include "tools/simulator/ptx/instructions/tensor_core_sums.h"
#include "tools/simulator/ptx/lanewise.h"

namespace jitattn::sim::ptx {
namespace {

constexpr uint32_t kRowBytes = 16;

Lanes<uint64_t> RowAddresses(const Warp& warp, const Address& address) {
  Lanes<uint64_t> addresses = Resolve(warp, address);
  if (address.space == Space::kGeneric) {
    for (uint64_t& row : addresses) row -= WindowBase(Space::kShared);
  }
  return addresses;
}

Address NextRows(Decoder& decoder) {
  const bool is_shared = decoder.TakeOneOf({"shared", "shared::cta"}).has_value();
  decoder.NoteAccess(Space::kShared, kRowBytes);
  return decoder.NextAddress(is_shared ? Space::kShared : Space::kGeneric);
}

struct LoadMatrices {
  int count;
  bool transposes;
  std::array<Register, 4> destinations;
  Address address;

  void operator()(Warp& warp, LaneMask active) const {
    RequireWholeWarp(active);
    const Lanes<uint64_t> addresses = RowAddresses(warp, address);
    for (int matrix = 0; matrix < count; ++matrix) {
      uint16_t rows[8][8];
      for (int row = 0; row < 8; ++row) {
        const int lane = 8 * matrix + row;
        const Accessor who{warp.index, lane, kAllLanes, warp.pc};
        std::memcpy(rows[row], warp.block.shared.Read(addresses[lane], kRowBytes, who), kRowBytes);
      }
      Lanes<uint32_t>& fragment = warp.narrow[destinations[matrix].index].lanes;
      for (int lane = 0; lane < kWarpSize; ++lane) {
        const int row = lane / 4;
        const int column = lane % 4 * 2;
        fragment[lane] = transposes ? rows[column][row] | uint32_t{rows[column + 1][row]} << 16
                                    : rows[row][column] | uint32_t{rows[row][column + 1]} << 16;
      }
    }
    warp.counters().shared_bytes_read += 8 * count * kRowBytes;
    CountWavefronts(addresses, LowBits(8 * count), kRowBytes, warp.counters());
  }
};

Operation DecodeLoadMatrix(Decoder& decoder) {
  decoder.RequireAligned();
  decoder.Require("m8n8");
  decoder.TakeType("b16");
  LoadMatrices load{.count = 1 << decoder.RequireOneOf({"x1", "x2", "x4"}),
                    .transposes = decoder.Take("trans")};
  std::span<const Operand> items = decoder.NextList(load.count);
  for (int i = 0; i < load.count; ++i) load.destinations[i] = decoder.Destination(items[i], 32);
  load.address = NextRows(decoder);
  return load;
}

struct StoreMatrices {
  int count;
  bool transposes;
  Address address;
  std::array<Register, 4> sources;

  void operator()(Warp& warp, LaneMask active) const {
    RequireWholeWarp(active);
    const Lanes<uint64_t> addresses = RowAddresses(warp, address);
    for (int matrix = 0; matrix < count; ++matrix) {
      uint16_t elements[8][8];
      std::memcpy(elements, warp.Narrow(sources[matrix]).data(), sizeof elements);
      for (int row = 0; row < 8; ++row) {
        std::byte data[kRowBytes];
        for (int column = 0; column < 8; ++column) {
          std::memcpy(data + 2 * column,
                      transposes ? &elements[column][row] : &elements[row][column], 2);
        }
        const int lane = 8 * matrix + row;
        warp.block.shared.Write(addresses[lane], data, {warp.index, lane, kAllLanes, warp.pc});
      }
    }
    warp.counters().shared_bytes_written += 8 * count * kRowBytes;
    CountWavefronts(addresses, LowBits(8 * count), kRowBytes, warp.counters());
  }
};

Operation DecodeStoreMatrix(Decoder& decoder) {
  decoder.RequireTarget(90);
  decoder.RequireAligned();
  decoder.Require("m8n8");
  decoder.TakeType("b16");
  StoreMatrices store{.count = 1 << decoder.RequireOneOf({"x1", "x2", "x4"}),
                      .transposes = decoder.Take("trans"),
                      .address = NextRows(decoder)};
  std::span<const Operand> items = decoder.NextList(store.count);
  for (int i = 0; i < store.count; ++i) store.sources[i] = decoder.Source(items[i], 32);
  return store;
}

// D = A x B + C, with A of 16 rows and B of 8 columns. B's two fragments are its transpose's
// halves.
template <int kDepth>
struct MultiplyAccumulate {
  Element a_element;
  Element b_element;
  std::array<Register, 4> d;
  std::array<Register, 4> a;
  std::array<Register, 2> b;
  std::array<Register, 4> c;

  void operator()(Warp& warp, LaneMask active) const {
    RequireWholeWarp(active);
    float left[16][kDepth];
    ExpandFragments(warp, a_element, a.data(), left);
    Columns right[kDepth];
    for (int i = 0; i < 2; ++i) {
      float transposed[8][kDepth / 2];
      Expand<kDepth, 8>(b_element, warp.Narrow(b[i]).data(), reinterpret_cast<float*>(transposed));
      for (int k = 0; k < kDepth / 2; ++k) {
        for (int column = 0; column < 8; ++column) {
          right[i * kDepth / 2 + k][column] = transposed[column][k];
        }
      }
    }
    Columns sums[16];
    ReadSums(warp, c.data(), sums);
    AddProducts(left, right, sums);
    WriteSums(warp, d.data(), sums);
  }
};

template <int kDepth>
Operation DecodeFragments(Decoder& decoder, Element a_element, Element b_element) {
  decoder.Require("m16n8k" + std::to_string(kDepth));
  MultiplyAccumulate<kDepth> operation{a_element, b_element};
  std::span<const Operand> items = decoder.NextList(4);
  for (int i = 0; i < 4; ++i) operation.d[i] = decoder.Destination(items[i], 32);
  for (std::span<Register> sources :
       std::initializer_list<std::span<Register>>{operation.a, operation.b, operation.c}) {
    items = decoder.NextList(sources.size());
    for (size_t i = 0; i < sources.size(); ++i) sources[i] = decoder.Source(items[i], 32);
  }
  return operation;
}

Operation DecodeMma(Decoder& decoder) {
  decoder.RequireAligned();
  if (decoder.RequireOneOf({"row", "col"}) != 0) decoder.Fail("expected .row.col");
  decoder.Require("col");
  auto take_element = [&] {
    return static_cast<Element>(decoder.RequireOneOf({"f16", "bf16", "e4m3", "e5m2", "tf32"}));
  };
  decoder.TakeType("f32");
  const Element a = take_element();
  const Element b = take_element();
  decoder.TakeType("f32");
  if (IsFp8(a) && IsFp8(b)) {
    decoder.RequireTarget(89);
    return DecodeFragments<32>(decoder, a, b);
  }
  if (a != b) decoder.Fail("only fp8 types may differ");
  return a == Element::kTf32 ? DecodeFragments<8>(decoder, a, b)
                             : DecodeFragments<16>(decoder, a, b);
}

constexpr Opcode kOpcodes[] = {
    {"ldmatrix", "matrix_load", DecodeLoadMatrix},
    {"stmatrix", "store", DecodeStoreMatrix},
    {"mma", "matrix", DecodeMma},
};

}  // namespace

std::span<const Opcode> MatrixOpcodes() { return kOpcodes; }

}  // namespace jitattn::sim::ptx
