#pragma once

#include <array>
#include <vector>

#include "compiler/tile/primitives.h"

namespace jitattn {

inline constexpr int kGlobalSpace = 1;
inline constexpr int kSharedSpace = 3;
inline constexpr int kChunkBytes = 16;  // The widest access of one thread.

// From an address in shared memory, which is an i32.
tile::Expr SharedPointer(const tile::Expr& address);
// Integers that fill so many bytes, as one value.
inline tile::Type TypeOfBytes(int bytes) {
  if (bytes < 4) return {bytes == 1 ? tile::Scalar::kI8 : tile::Scalar::kI16};
  return {tile::Scalar::kI32, bytes / 4};
}

// The threads that share a copy.
struct Team {
  tile::Expr member;
  int size;
};

// What holds wherever lanes are threads.
class GpuPrimitives : public tile::Primitives {
 public:
  static GpuPrimitives& Current() { return static_cast<GpuPrimitives&>(Primitives::Current()); }

  int lanes_per_value() const override { return 1; }
  tile::Expr LoadPointer(const tile::Expr& address) override;
  void ForEachWarp(const tile::Expr& /*busy*/, const std::function<void()>& body) override {
    body();
  }
  void Spread(int count, bool adjacent, const Share& body) override;
  Misses CountMisses(const std::function<tile::Expr(const tile::Expr&)>& hits) override;
  tile::Expr Maximum(const tile::Expr& a, const tile::Expr& b) override;
  tile::Expr Exp(const tile::Expr& x, bool coarse) override;

  virtual tile::Expr ThreadIndex() = 0;
  // All the block's threads.
  virtual Team block() const = 0;
  // An i64, as another lane of this warp holds it. Every lane must ask.
  tile::Expr FromLane(const tile::Expr& value, const tile::Expr& lane);

  // For the probes. Four floats, from no nearer than L2.
  virtual std::vector<tile::Expr> ReadChunk(const tile::Expr& address) = 0;
  // Two chunks of f16 numbers, as words.
  using Factors = std::array<std::vector<tile::Expr>, 2>;
  // Puts each thread's in shared memory, if the widest matrix instruction reads from there.
  virtual void ShareFactors(const Factors& /*factors*/) {}
  // Adds products to each of the sums, with the chip's plain or its widest matrix instruction.
  virtual std::vector<tile::Expr> KeepMultiplying(std::vector<tile::Expr> sums,
                                                  const Factors& factors, bool wide) = 0;
  // After the last of the widest.
  virtual void StopMultiplying() {}

 private:
  virtual tile::Expr WordFromLane(const tile::Expr& word, const tile::Expr& lane) = 0;
  // An integer with a bit for each lane of the warp.
  virtual tile::Expr Ballot(const tile::Expr& condition) = 0;
  bool converts_f16() const override { return true; }
};

}  // namespace jitattn
