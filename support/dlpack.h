#pragma once

#include <dlpack/dlpack.h>

#include <array>

#include "support/dtype.h"

namespace jitattn {

constexpr DLDataType ToDLPack(DType dtype) {
  constexpr std::array kCodes = {kDLOpaqueHandle,
                                 kDLFloat,
                                 kDLFloat,
                                 kDLBfloat,
                                 kDLFloat8_e4m3fn,
                                 kDLFloat8_e5m2,
                                 kDLFloat8_e4m3fnuz,
                                 kDLFloat8_e5m2fnuz,
                                 kDLFloat,
                                 kDLInt,
                                 kDLInt,
                                 kDLBool,
                                 kDLInt};
  if (IsBlockFormat(dtype)) return {kDLUInt, 8, 1};
  return {static_cast<uint8_t>(kCodes[static_cast<size_t>(dtype)]),
          static_cast<uint8_t>(8 * SizeOf(dtype)), 1};
}

// kNone for a dtype that we lack. Bytes do not say which block format they hold.
constexpr DType FromDLPack(DLDataType type) {
  for (size_t i = 1; i <= static_cast<size_t>(DType::kI8) && type.lanes == 1; ++i) {
    const DLDataType ours = ToDLPack(static_cast<DType>(i));
    if (ours.code == type.code && ours.bits == type.bits) return static_cast<DType>(i);
  }
  return DType::kNone;
}

}  // namespace jitattn
