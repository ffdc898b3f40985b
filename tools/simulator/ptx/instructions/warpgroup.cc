// wgmma and setmaxnreg.
//
// Warp w of a warpgroup computes rows 16w to 16w + 15 of D = A x B + D. Its registers are laid out
// as mma's: four accumulators for every 8 columns, and A as 16 rows of 32 bytes in four fragments.

#include <cstring>
#include <string>

#include "tools/simulator/ptx/instructions/matrix_descriptor.h"
#include "tools/simulator/ptx/instructions/matrix_elements.h"
#include "tools/simulator/ptx/instructions/tensor_core_sums.h"
#include "tools/simulator/ptx/lanewise.h"

namespace jitattn::sim::ptx {
namespace {

constexpr int kWarpRows = 16;
constexpr int kDepthBytes = 32;
constexpr int kMaxColumns = 256;

// A or B.
struct Factor {
  Element element;
  std::optional<Register> descriptor;
  bool is_mn_major = false;

  uint64_t DescriptorBits(const Warp& warp) const {
    if (!descriptor) return 0;
    const Lanes<uint64_t>& bits = warp.Wide(*descriptor);
    if (std::ranges::count(bits, bits[0]) != kWarpSize) {
      throw Fault(FaultKind::kDivergence, 0, "lanes disagree on a matrix descriptor");
    }
    if (MatrixDescriptor::HasBaseOffset(bits[0])) {
      throw Fault(FaultKind::kIllegalOperand, 0, "a descriptor's base offset is not simulated");
    }
    return bits[0];
  }

  // Starts to read 8 rows of A or columns of B, from `first`, and notes the chunks.
  template <int kDepth>
  JITATTN_SIM_INLINE void Read(Warp& warp, int first, Columns (&tile)[kDepth],
                               std::vector<uint32_t>& chunks) const {
    const MatrixDescriptor layout(warp.Wide(*descriptor)[0], is_mn_major);
    const Accessor who{warp.index, 0, kAllLanes, warp.pc};
    std::byte data[16][kChunkBytes];
    for (int i = 0; i < 16; ++i) {
      chunks.push_back(is_mn_major ? layout.ChunkAddress(i, first / 8)
                                   : layout.ChunkAddress(first + i / 2, i % 2));
      std::memcpy(data[i], warp.block.shared.StartAsyncRead(chunks.back(), who), kChunkBytes);
    }
    float values[8 * kDepth];
    Expand<kDepth, 16>(element, data, values);
    if (is_mn_major) {
      std::memcpy(tile, values, sizeof values);
      return;
    }
    for (int k = 0; k < kDepth; ++k) {
      for (int i = 0; i < 8; ++i) tile[k][i] = values[i * kDepth + k];
    }
  }
};

struct Product {
  std::vector<Register> accumulators;
  std::vector<Register> fragments;
  Factor a;
  Factor b;
  Register keeps_accumulators;
  bool negates = false;

  template <int kDepth>
  JITATTN_SIM_INLINE void ReadLeft(Warp& warp, float (&left)[kWarpRows][kDepth],
                                   std::vector<uint32_t>& chunks) const {
    if (!a.descriptor) ExpandFragments(warp, a.element, fragments.data(), left);
    for (int first = 0; a.descriptor && first < kWarpRows; first += 8) {
      Columns tile[kDepth];
      a.Read(warp, warp.index % kWarpgroupWarps * kWarpRows + first, tile, chunks);
      for (int row = 0; row < 8; ++row) {
        for (int k = 0; k < kDepth; ++k) left[first + row][k] = tile[k][row];
      }
    }
    if (!negates) return;
    for (auto& row : left) {
      for (float& value : row) value = -value;
    }
  }

  template <int kDepth>
  JITATTN_SIM_INLINE void Run(Warp& warp, LaneMask active) const {
    RequireWholeWarp(active);
    const LaneMask keeps = warp.Predicate(keeps_accumulators);
    if (keeps != 0 && keeps != kAllLanes) {
      throw Fault(FaultKind::kDivergence, 0, "lanes disagree on scale-d");
    }
    const int columns = 2 * accumulators.size();
    warp.block.warpgroups.Agree(warp, {warp.pc, a.DescriptorBits(warp), b.DescriptorBits(warp)});
    warp.wgmma.ClaimRegisters(warp, accumulators, fragments, columns * 64 + kDepth);

    std::vector<uint32_t> chunks;
    chunks.reserve((kWarpRows + columns) * kDepthBytes / kChunkBytes);
    float left[kWarpRows][kDepth];
    ReadLeft(warp, left, chunks);
    for (int first = 0; first < columns; first += 8) {
      Columns right[kDepth];
      b.Read(warp, first, right, chunks);
      Columns sums[kWarpRows] = {};
      if (keeps != 0) ReadSums(warp, &accumulators[first / 2], sums);
      AddProducts(left, right, sums);
      WriteSums(warp, &accumulators[first / 2], sums);
    }
    warp.counters().shared_bytes_read += chunks.size() * kChunkBytes;
    warp.wgmma.HoldChunks(warp, std::move(chunks));
  }
};

int TakeColumns(Decoder& decoder, int depth) {
  for (int columns = 8; columns <= kMaxColumns; columns += 8) {
    if (decoder.Take("m64n" + std::to_string(columns) + "k" + std::to_string(depth)))
      return columns;
  }
  decoder.Fail("expected .m64nNk" + std::to_string(depth) + ", with N a multiple of 8 up to 256");
}

// An immediate that is 1 or `other`. Returns whether it is 1.
bool NextIsOne(Decoder& decoder, int64_t other) {
  const int64_t value = decoder.NextInteger();
  if (value != 1 && value != other) decoder.Fail("expected 1 or " + std::to_string(other));
  return value == 1;
}

Operation DecodeProduct(Decoder& decoder) {
  decoder.category = "matrix";
  decoder.uses.is_wgmma = true;
  decoder.TakeType("f32");
  Product product;
  for (Factor* factor : {&product.a, &product.b}) {
    factor->element = static_cast<Element>(decoder.RequireOneOf({"f16", "bf16", "e4m3", "e5m2"}));
  }
  const bool is_fp8 = IsFp8(product.a.element) && IsFp8(product.b.element);
  if (!is_fp8 && product.a.element != product.b.element) decoder.Fail("only fp8 types may differ");
  for (const Operand& item : decoder.NextList(TakeColumns(decoder, is_fp8 ? 32 : 16) / 2)) {
    decoder.Source(item, 32);
    product.accumulators.push_back(decoder.Destination(item, 32));
  }
  if (decoder.Peek().kind == Operand::Kind::kList) {
    for (const Operand& item : decoder.NextList(4))
      product.fragments.push_back(decoder.Source(item, 32));
  } else {
    product.a.descriptor = decoder.NextSource(64);
  }
  product.b.descriptor = decoder.NextSource(64);
  product.keeps_accumulators = decoder.NextSource(1);
  const bool keeps_sign_of_a = NextIsOne(decoder, -1);
  product.negates = NextIsOne(decoder, -1) != keeps_sign_of_a;
  if (is_fp8) return [product](Warp& warp, LaneMask active) { product.Run<32>(warp, active); };
  if (product.a.descriptor) product.a.is_mn_major = NextIsOne(decoder, 0);
  product.b.is_mn_major = NextIsOne(decoder, 0);
  return [product](Warp& warp, LaneMask active) { product.Run<16>(warp, active); };
}

Operation DecodeWgmma(Decoder& decoder) {
  enum Action { kMultiply, kFence, kCommit, kWait };
  decoder.RequireHopper();
  decoder.RequireAligned();
  const int action = decoder.RequireOneOf({"mma_async", "fence", "commit_group", "wait_group"});
  if (action == kMultiply) return DecodeProduct(decoder);
  const uint64_t newest = action == kWait ? decoder.NextInteger() : 0;
  return [=](Warp& warp, LaneMask active) {
    RequireWholeWarp(active);
    if (action == kFence) warp.wgmma.Fence();
    if (action == kCommit) warp.wgmma.Commit();
    if (action == kWait) warp.wgmma.Wait(warp, newest);
  };
}

Operation DecodeSetRegisters(Decoder& decoder) {
  decoder.RequireTarget(90);
  if (decoder.symbols().module().target_suffix == 0) decoder.RequireHopper();
  decoder.RequireAligned();
  decoder.TakeType("u32");
  const bool increases = decoder.RequireOneOf({"dec", "inc"}) == 1;
  const uint64_t count = decoder.NextInteger();
  if (count < 24 || count > 256 || count % 8 != 0) {
    decoder.Fail("the count must be a multiple of 8 from 24 to 256");
  }
  return [=](Warp& warp, LaneMask active) {
    RequireWholeWarp(active);
    warp.block.warpgroups.SetRegisters(warp, count, increases);
  };
}

constexpr Opcode kOpcodes[] = {
    {"wgmma", "barrier", DecodeWgmma},
    {"setmaxnreg", "control", DecodeSetRegisters},
};

}  // namespace

std::span<const Opcode> WarpgroupOpcodes() { return kOpcodes; }

}  // namespace jitattn::sim::ptx
