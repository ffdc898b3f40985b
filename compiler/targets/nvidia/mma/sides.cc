#include "compiler/targets/nvidia/mma/sides.h"

#include <algorithm>
#include <map>
#include <memory>
#include <utility>

#include "compiler/targets/nvidia/fragments.h"
#include "compiler/targets/nvidia/hopper_ptx.h"
#include "compiler/targets/nvidia/ptx.h"

namespace jitattn::nvidia {
namespace {

using tile::Expr;
using tile::kF32;
using tile::Primitives;
using tile::Registers;

constexpr int kFloatBytes = 4;

// The columns of a tile that are this warp's, as if they lay side by side.
class OwnColumns {
 public:
  OwnColumns(const Arithmetic& arithmetic, const SharedTile& tile)
      : tile_(tile),
        slices_(arithmetic.slices),
        granule_bytes_(arithmetic.granule() * SizeOf(tile.dtype)) {}

  int count() const { return tile_.row_bytes / SizeOf(tile_.dtype) / slices_; }

  // As SharedTile::Address, where `byte` is within a granule.
  Expr Address(const Expr& row, const Expr& byte, int rows_on, int bytes_on) const {
    const Expr own =
        slices_ == 1 ? byte : byte + Primitives::Current().WarpIndex() % slices_ * granule_bytes_;
    const int within = bytes_on % granule_bytes_;
    return tile_.Address(row, own, rows_on, (bytes_on - within) * slices_ + within);
  }

  // The quarters of 16 rows by 32 bytes, either down and then across, or the other way.
  Registers Down(int row, int byte, bool transpose) const {
    const Expr lane = Primitives::Current().LaneIndex();
    return ptx::LoadMatrices(Address(lane % kFragment, lane / kFragment * kChunkBytes, row, byte),
                             transpose);
  }
  Registers Across(int row, int byte) const {
    const Expr lane = Primitives::Current().LaneIndex();
    return ptx::LoadMatrices(
        Address(lane % 8 + lane / 16 * 8, lane / 8 % 2 * kChunkBytes, row, byte), false);
  }

 private:
  SharedTile tile_;
  int slices_;
  int granule_bytes_;
};

// 32 bytes of fp8 serve two fragments, which share one load.
std::function<Registers(int, int)> Once(std::function<Registers(int, int)> load) {
  return
      [load = std::move(load),
       loaded = std::make_shared<std::map<std::pair<int, int>, Registers>>()](int row, int byte) {
        Registers& square = (*loaded)[{row, byte}];
        if (square.empty()) square = load(row, byte);
        return square;
      };
}

// A word of these bytes, which count through `a` and then `b`.
Expr PickBytes(const Expr& a, const Expr& b, const std::array<int, 4>& bytes) {
  return ptx::PermuteBytes(a, b, bytes[0] | bytes[1] << 4 | bytes[2] << 8 | bytes[3] << 12);
}

// Two bytes of a word, as f16. With its sign spread over a second byte, a shift puts each field of
// an e4m3 where f16 has it.
Expr WidenE4m3ByBits(const Expr& word, int low, int high) {
  constexpr int kBoth = 0x10001;
  constexpr int kItsSign = 8;
  const Expr spread = PickBytes(word, word, {low, low | kItsSign, high, high | kItsSign}) << 7;
  const Expr small = spread & ~(0x407f * kBoth);
  // Only a NaN, whose other bits are all ones, carries into the exponent's top bit.
  const Expr with_nan = small | ((small + 0x80 * kBoth) & 0x4000 * kBoth);
  constexpr int kRebias = 0x5c00;  // 256
  return ptx::MultiplyHalves(with_nan, kRebias * kBoth);
}

// Two registers of f16: from bytes (0, 1) and (2, 3), or if `alternate`, from (0, 2) and (1, 3).
Registers Widen(const Arithmetic& arithmetic, const Expr& word, bool alternate) {
  const std::array order = alternate ? std::array{0, 2, 1, 3} : std::array{0, 1, 2, 3};
  if (arithmetic.staged == DType::kE5M2) {
    // It is the upper byte of an f16.
    constexpr int kZero = 4;
    return {PickBytes(word, 0, {kZero, order[0], kZero, order[1]}),
            PickBytes(word, 0, {kZero, order[2], kZero, order[3]})};
  }
  if (!arithmetic.converts_fp8)
    return {WidenE4m3ByBits(word, order[0], order[1]), WidenE4m3ByBits(word, order[2], order[3])};
  return ptx::WidenFp8(alternate ? PickBytes(word, word, order) : word, DType::kE4M3);
}

Side SummedOverColumns(const Arithmetic& arithmetic, const SharedTile& tile) {
  const OwnColumns own(arithmetic, tile);
  const auto square = Once([own](int row, int byte) { return own.Across(row, byte); });
  return {tile.rows / kFragment, own.count() / arithmetic.depth(), [=](int strip, int step) {
            if (!arithmetic.widens()) return square(strip * kFragment, step * kDepthBytes);
            const Registers bytes = square(strip * kFragment, step / 2 * kDepthBytes);
            const Registers first = Widen(arithmetic, bytes[step % 2], /*alternate=*/false);
            const Registers second = Widen(arithmetic, bytes[2 + step % 2], /*alternate=*/false);
            return Registers{first[0], first[1], second[0], second[1]};
          }};
}

// A transposed word of fp8 has an even column and an odd one from a row, and then from the next.
Registers BytesOverRows(const Arithmetic& arithmetic,
                        const std::function<Registers(int, int)>& square, int strip, int step) {
  const auto sixteen_rows = [&](int row) {
    const Registers bytes = square(row, strip / 2 * kDepthBytes);
    return std::pair(bytes[strip % 2 * 2], bytes[strip % 2 * 2 + 1]);
  };
  const auto [first, second] = sixteen_rows(step * arithmetic.depth());
  if (arithmetic.widens()) {
    const Registers upper = Widen(arithmetic, first, /*alternate=*/true);
    const Registers lower = Widen(arithmetic, second, /*alternate=*/true);
    return {upper[0], lower[0], upper[1], lower[1]};
  }
  const auto [third, fourth] = sixteen_rows(step * arithmetic.depth() + kFragment);
  constexpr std::array kEven = {0, 2, 4, 6};
  constexpr std::array kOdd = {1, 3, 5, 7};
  return {PickBytes(first, second, kEven), PickBytes(third, fourth, kEven),
          PickBytes(first, second, kOdd), PickBytes(third, fourth, kOdd)};
}

// ldmatrix transposes only 16-bit elements, so each f32 is a load of its own.
Registers FloatsOverRows(const OwnColumns& own, Depth depth, int strip, int step) {
  const Expr lane = Primitives::Current().LaneIndex();
  Registers words;
  for (const int column : {strip * kFragment, strip * kFragment + 8}) {
    for (const int slot : {0, 1}) {
      const Expr row = depth == Depth::kRows ? lane % 4 + 4 * slot : lane % 4 * 2 + slot;
      words.push_back(ptx::LoadShared(
          own.Address(row, lane / 4 * kFloatBytes, 8 * step, column * kFloatBytes), 1)[0]);
    }
  }
  return words;
}

Side SummedOverRows(const Arithmetic& arithmetic, const SharedTile& tile, Depth depth) {
  const OwnColumns own(arithmetic, tile);
  const auto square = Once([own](int row, int byte) { return own.Down(row, byte, true); });
  return {own.count() / kFragment, tile.rows / arithmetic.depth(), [=](int strip, int step) {
            if (IsFp8(tile.dtype)) return BytesOverRows(arithmetic, square, strip, step);
            if (tile.dtype == DType::kF32) return FloatsOverRows(own, depth, strip, step);
            return square(step * kFragment, strip * kDepthBytes);
          }};
}

// Turns a strip of bf16 into f16, which has more precision but little range. So each row is first
// scaled by the power of two that takes its largest element to 2^14. Returns the two inverses.
Registers ScaleIntoF16(std::span<Expr> strip) {
  constexpr int kExponent = 0x7f800000;
  constexpr int kUpperHalf = -0x10000;
  constexpr int kBinade = 1 << 23;
  constexpr int kOne = 127 * kBinade;
  constexpr int kTop = 14 * kBinade;
  Registers inverses;
  for (const size_t row : {0, 1}) {
    Expr largest = kTop + kBinade;  // Any less, and the inverse would be subnormal.
    for (size_t i = row; i < strip.size(); i += 2)
      largest = Max(largest, Max(strip[i] << 16 & kExponent, strip[i] & kExponent));
    for (const int mask : {1, 2}) largest = Max(largest, ptx::ShuffleXor(largest, mask));
    const Expr inverse = largest - kTop;
    const Expr scale = Bitcast(2 * kOne - inverse, kF32);
    for (size_t i = row; i < strip.size(); i += 2) {
      strip[i] = ptx::Pack(Bitcast(strip[i] << 16, kF32) * scale,
                           Bitcast(strip[i] & kUpperHalf, kF32) * scale, DType::kF16);
    }
    inverses.push_back(Bitcast(inverse, kF32));
  }
  return inverses;
}

Side InRegisters(const Registers& words, int strips) {
  const int steps = static_cast<int>(words.size()) / 4 / strips;
  return {strips, steps, [=](int strip, int step) {
            const auto first = words.begin() + 4L * (strip * steps + step);
            return Registers(first, first + 4);
          }};
}

// What is held is words, and then any scales, which are floats.
Registers::const_iterator FirstScale(const Registers& held) {
  return std::ranges::find(held, kF32, &Expr::type);
}

}  // namespace

Registers Hold(const Arithmetic& arithmetic, const SharedTile& rows) {
  const OwnColumns own(arithmetic, rows);
  const Expr lane = Primitives::Current().LaneIndex();
  const auto fragment = [&](int row, int byte) -> Registers {
    if (!arithmetic.widens()) return own.Down(row, byte, /*transpose=*/false);
    const Registers upper = ptx::LoadShared(own.Address(lane / 4, lane % 4 * 8, row, byte), 2);
    const Registers lower = ptx::LoadShared(own.Address(lane / 4, lane % 4 * 8, row + 8, byte), 2);
    return {upper[0], lower[0], upper[1], lower[1]};
  };
  const int steps = own.count() / arithmetic.depth();
  Registers words;
  Registers scales;
  for (int row = 0; row < rows.rows; row += kFragment) {
    for (int step = 0; step < steps; ++step)
      std::ranges::copy(fragment(row, step * kDepthBytes), std::back_inserter(words));
    if (rows.dtype != arithmetic.left)
      std::ranges::copy(ScaleIntoF16(std::span(words).last(4L * steps)),
                        std::back_inserter(scales));
  }
  words.insert(words.end(), scales.begin(), scales.end());
  return words;
}

Side HeldSide(const Arithmetic& arithmetic, const Registers& held, int strips) {
  Registers words(held.begin(), FirstScale(held));
  if (arithmetic.left == DType::kF32) {
    // Or LLVM would split them before the loop, and keep both parts.
    for (Expr& word : words) word = ptx::Pin({Bitcast(word, kF32)})[0];
  }
  return InRegisters(words, strips);
}

Registers Unscaled(const Registers& held, int strips, Registers product) {
  const Registers scales(FirstScale(held), held.end());
  if (scales.empty()) return product;
  const size_t in_a_strip = product.size() / strips;
  for (size_t i = 0; i < product.size(); ++i)
    product[i] = product[i] * scales[i / in_a_strip * 2 + i / 2 % 2];
  return product;
}

Side AccumulatorSide(const Arithmetic& arithmetic, const tile::Tile& tile, int strips) {
  if (arithmetic.left != DType::kF32)
    return InRegisters(OperandRegisters(tile, arithmetic.left), strips);
  Registers values = tile.At();
  for (size_t i = 0; i < values.size(); i += 4) std::swap(values[i + 1], values[i + 2]);
  return InRegisters(values, strips);
}

Side FloatsFromGlobal(const Arithmetic& arithmetic, const tile::Matrix& matrix, const Expr& row,
                      const Expr& slice, bool is_left) {
  const int granule = arithmetic.granule();
  const int depth = arithmetic.depth();
  const Expr origin = slice * granule + Primitives::Current().LaneIndex() % 4;
  const auto fragment = [=](int /*strip*/, int step) {
    const int first = step * depth / granule * granule * arithmetic.slices + step * depth % granule;
    Registers words(4);
    for (int i = 0; i < 4; ++i) {
      const Expr down = row + 8 * (is_left ? i % 2 : i / 2);
      const Expr across = origin + (first + 4 * (is_left ? i / 2 : i % 2));
      const Expr element =
          matrix.Read(Min(down, matrix.rows.end - 1), Min(across, matrix.columns.end - 1));
      words[i] = Select(across < matrix.columns.end, element, 0.0F);
    }
    return words;
  };
  return {1, arithmetic.Padded(matrix.MostColumns()) / arithmetic.slices / depth, fragment};
}

Side StagedLeftSide(const SharedTile& tile, Depth depth, const Expr& first, int strips) {
  const Expr lane = Primitives::Current().LaneIndex();
  if (depth == Depth::kColumns) {
    return {strips, tile.row_bytes / kDepthBytes, [=](int strip, int step) {
              return ptx::LoadMatrices(
                  tile.Address(first + lane % kFragment, lane / kFragment * kChunkBytes,
                               strip * kFragment, step * kDepthBytes),
                  false);
            }};
  }
  const int size = SizeOf(tile.dtype);
  return {strips, tile.rows * size / kDepthBytes, [=](int strip, int step) {
            const Expr byte = (first + strip * kFragment) * size;
            if (tile.dtype != DType::kF32) {
              return ptx::LoadMatrices(
                  tile.Address(lane % 8 + lane / 16 * 8, byte + lane / 8 % 2 * kChunkBytes,
                               step * kFragment),
                  true);
            }
            Registers words(4);
            for (int i = 0; i < 4; ++i) {
              words[i] = ptx::LoadShared(tile.Address(lane % 4 + i / 2 * 4, byte + lane / 4 * size,
                                                      8 * step, i % 2 * 8 * size),
                                         1)[0];
            }
            return words;
          }};
}

Side RightSide(const Arithmetic& arithmetic, const SharedTile& tile, Depth depth) {
  return depth == Depth::kColumns ? SummedOverColumns(arithmetic, tile)
                                  : SummedOverRows(arithmetic, tile, depth);
}

}  // namespace jitattn::nvidia
