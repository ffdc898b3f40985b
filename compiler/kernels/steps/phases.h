// The phases of the kernels, as the comments in a dump name them.
#pragma once

#include <string_view>

#include "compiler/tile/marks.h"

namespace jitattn::kernels {

using tile::Mark;

namespace phases {

inline constexpr std::string_view kSetUp = "set-up";
inline constexpr std::string_view kEpilogue = "epilogue";
inline constexpr std::string_view kJoin = "joining parts";

inline constexpr std::string_view kBlockMap = "block map";
inline constexpr std::string_view kMaskMap = "mask map";
inline constexpr std::string_view kQueue = "ordering the work queue";
inline constexpr std::string_view kNextBlock = "choosing the next block";
inline constexpr std::string_view kLoadQ = "loading Q";
inline constexpr std::string_view kLoadKV = "loading K and V";
inline constexpr std::string_view kQK = "QK product";
inline constexpr std::string_view kScore = "scale and score modifiers";
inline constexpr std::string_view kMask = "mask";
inline constexpr std::string_view kSoftmax = "softmax";
inline constexpr std::string_view kDropout = "dropout";
inline constexpr std::string_view kRescale = "rescaling the output";
inline constexpr std::string_view kPV = "PV product";

inline constexpr std::string_view kClearDBias = "clearing the bias's gradient";
inline constexpr std::string_view kSumDBias = "summing the bias's gradient";
inline constexpr std::string_view kClearDQ = "clearing dQ";
inline constexpr std::string_view kStatistics = "row statistics";
inline constexpr std::string_view kLoadQDOut = "loading Q and dO";
inline constexpr std::string_view kDP = "dP product";
inline constexpr std::string_view kDS = "gradient of the scores";
inline constexpr std::string_view kDQ = "dQ product";
inline constexpr std::string_view kDK = "dK product";
inline constexpr std::string_view kDV = "dV product";

inline constexpr std::string_view kDirectory = "writing the directory";
inline constexpr std::string_view kLoadAB = "loading A and B";
inline constexpr std::string_view kAB = "AB product";

}  // namespace phases
}  // namespace jitattn::kernels
