#include "ir/problem/operand.h"

#include <algorithm>

#include "ir/problem/limits.h"
#include "support/text.h"

namespace jitattn {
bool Allows(OperandInfo::Holds holds, DType dtype) {
  using enum OperandInfo::Holds;
  switch (holds) {
    case kActivations:
      return IsActivation(dtype);
    case kCached:
      return IsActivation(dtype) || IsQuantised(dtype);
    case kGradients:
    case kAddends:
    case kFactors:
      return IsFloat(dtype);
    case kF32:
      return dtype == DType::kF32;
    case kBools:
      return dtype == DType::kBool;
    case kIndices:
      return dtype == DType::kI32 || dtype == DType::kI64;
    case kMapWords:
      break;
  }
  return dtype == DType::kI32;
}

std::optional<Operand> FindOperand(std::string_view name) {
  const auto* found = std::ranges::find(kOperandInfo, name, &OperandInfo::name);
  return found == kOperandInfo.end() ? std::nullopt : std::optional(found->operand);
}

std::string_view AllowedDTypes(Operand operand) { return AllowedDTypes(Info(operand).holds); }

std::string_view AllowedDTypes(OperandInfo::Holds holds) {
  using enum OperandInfo::Holds;
  switch (holds) {
    case kActivations:
      return kActivationDTypes;
    case kCached:
      return "f32, f16, bf16, e4m3, e5m2, e4m3fnuz or e5m2fnuz; or int8 with token scales, or "
             "uint8 with a format";
    case kGradients:
      return "q's dtype";
    case kF32:
      return "f32";
    case kAddends:
    case kFactors:
      return "a float dtype";
    case kBools:
      return "bool, or pass numbers to add as bias";
    case kIndices:
      return "i32 or i64";
    case kMapWords:
      break;
  }
  return "the i32 array that block_map gives";
}

std::optional<std::string> WhyNotDType(Operand operand, DType dtype) {
  if (Allows(Info(operand).holds, dtype)) return std::nullopt;
  return Format("{} is {}; use {}", Name(operand), Name(dtype), AllowedDTypes(operand));
}

LayoutClass ClassifyLayout(Operand operand, int64_t rows, int64_t columns, int64_t row_stride,
                           int64_t column_stride) {
  const auto is = [&](LayoutClass layout) {
    return Satisfies(layout, rows, columns, row_stride, column_stride);
  };
  if (Rank(operand) < 4 || operand == Operand::kBlockMap) return LayoutClass::kStrided;
  if (IsMaskOrBias(operand) && is(LayoutClass::kSharedRow)) return LayoutClass::kSharedRow;
  if (IsKeyOrValue(operand) && is(LayoutClass::kDense)) return LayoutClass::kDense;
  return is(LayoutClass::kRows) ? LayoutClass::kRows : LayoutClass::kStrided;
}

}  // namespace jitattn
