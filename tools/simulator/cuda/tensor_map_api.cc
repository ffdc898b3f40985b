// The tensor-map encoder, with the limits that cuda.h documents.

#include <cstring>
#include <format>

#include "tools/simulator/cuda/driver.h"
#include "tools/simulator/ptx/swizzle.h"
#include "tools/simulator/ptx/tensor_box.h"

namespace jitattn::sim::cuda {
namespace {

// By CUtensorMapDataType. The packed types that follow these are not simulated.
constexpr uint8_t kElementBytes[] = {1, 2, 4, 4, 8, 8, 2, 4, 8, 2, 4, 4, 4};

void CheckMultiple(std::string_view what, uint64_t value, uint64_t factor) {
  if (value % factor == 0) return;
  throw DriverError(CUDA_ERROR_INVALID_VALUE,
                    std::format("{} is {}; use a multiple of {}", what, value, factor));
}

std::string Item(std::string_view array, int index) { return std::format("{}[{}]", array, index); }

}  // namespace

extern "C" CUresult cuTensorMapEncodeTiled(
    CUtensorMap* result, CUtensorMapDataType type, cuuint32_t rank, void* address,
    const cuuint64_t* sizes, const cuuint64_t* strides, const cuuint32_t* box,
    const cuuint32_t* steps, CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
    CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  return Call(Needs::kContext, [&](Driver& driver) {
    Check(driver.chip->capability >= 90, CUDA_ERROR_NOT_SUPPORTED,
          "tensor maps need compute capability 9.0");
    Check(result != nullptr && sizes != nullptr && (strides != nullptr || rank <= 1) &&
              box != nullptr && steps != nullptr,
          CUDA_ERROR_INVALID_VALUE, "a null pointer");
    CheckMultiple("tensorMap", reinterpret_cast<uintptr_t>(result), ptx::kTensorMapAlignment);
    CheckWithin("tensorDataType", type, 0, std::size(kElementBytes) - 1);
    CheckWithin("interleave", interleave, 0, CU_TENSOR_MAP_INTERLEAVE_32B);
    CheckWithin("swizzle", swizzle, 0,
                driver.chip->capability >= 100 ? CU_TENSOR_MAP_SWIZZLE_128B_ATOM_32B
                                               : CU_TENSOR_MAP_SWIZZLE_128B);
    CheckWithin("l2Promotion", promotion, 0, CU_TENSOR_MAP_L2_PROMOTION_L2_256B);
    CheckWithin("oobFill", fill, 0, type >= CU_TENSOR_MAP_DATA_TYPE_FLOAT16 ? 1 : 0);

    const bool has_wide_atoms = swizzle == CU_TENSOR_MAP_SWIZZLE_128B_ATOM_32B;
    ptx::TensorMap map{
        .address = reinterpret_cast<uint64_t>(address),
        .byte_strides = {kElementBytes[type]},
        .rank = static_cast<uint8_t>(rank),
        .swizzle_span = static_cast<uint8_t>(has_wide_atoms ? 128 : kChunkBytes << swizzle),
        .swizzle_atom = static_cast<uint8_t>(has_wide_atoms ? ptx::kWideAtomBytes : kChunkBytes),
        .fills_with_nan = fill != CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        .is_interleaved = interleave != CU_TENSOR_MAP_INTERLEAVE_NONE,
        .changes_values = type >= CU_TENSOR_MAP_DATA_TYPE_FLOAT32_FTZ};
    CheckWithin("tensorRank", rank, map.is_interleaved ? 3 : 1, ptx::kMaxTensorRank);
    const uint32_t alignment = interleave == CU_TENSOR_MAP_INTERLEAVE_32B ? 32 : 16;
    CheckMultiple("globalAddress", map.address, alignment);
    for (int axis = 0; axis < map.rank; ++axis) {
      CheckWithin(Item("globalDim", axis), sizes[axis], 1, uint64_t{1} << 32);
      CheckWithin(Item("boxDim", axis), box[axis], 1, 256);
      CheckWithin(Item("elementStrides", axis), steps[axis], 1, 8);
      map.sizes[axis] = sizes[axis];
      map.box[axis] = box[axis];
      map.steps[axis] = steps[axis];
      if (axis == 0) continue;
      CheckWithin(Item("globalStrides", axis - 1), strides[axis - 1], 0, (uint64_t{1} << 40) - 1);
      CheckMultiple(Item("globalStrides", axis - 1), strides[axis - 1], alignment);
      map.byte_strides[axis] = strides[axis - 1];
    }
    if (!map.is_interleaved) {
      const uint32_t row_bytes = box[0] * kElementBytes[type];
      CheckMultiple("boxDim[0] in bytes", row_bytes, kChunkBytes);
      if (swizzle != CU_TENSOR_MAP_SWIZZLE_NONE) {
        CheckWithin("boxDim[0] in bytes", row_bytes, kChunkBytes, map.swizzle_span);
      }
    }
    Check(interleave != CU_TENSOR_MAP_INTERLEAVE_32B || swizzle == CU_TENSOR_MAP_SWIZZLE_32B,
          CUDA_ERROR_INVALID_VALUE, "a 32-byte interleave needs the 32-byte swizzle");
    std::memcpy(result, &map, sizeof map);
  });
}

}  // namespace jitattn::sim::cuda
