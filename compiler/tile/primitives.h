#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "compiler/contract/kernel_image.h"
#include "compiler/tile/expr.h"
#include "support/dtype.h"

namespace jitattn::tile {

class TileKind;

enum class Lifetime {
  kTurn,  // Until the end of this ForEachWarp.
  kWarp,  // Each warp keeps its own for the whole block.
};

// An array of tile values that is private to a lane.
struct Storage {
  Type type;
  Expr base;
  int offset = 0;  // In bytes. Added at each use, since a storage outlives the block that made it.
  int warp_stride = 0;  // In bytes, where warps take turns on one thread.

  Expr Address(const Expr& index) const;
  // The part that starts at `index`, so that its neighbours are at constant offsets.
  Storage From(const Expr& index) const { return {type, Address(index)}; }
  Expr Read(const Expr& index) const;
  void Write(const Expr& index, const Expr& value) const;
};

// What a target supplies while one kernel is emitted. The defaults need only plain arithmetic.
class Primitives {
 public:
  // While it lives, it is this thread's current one.
  Primitives();
  virtual ~Primitives();
  Primitives(const Primitives&) = delete;
  Primitives& operator=(const Primitives&) = delete;
  static Primitives& Current();

  // The routine's, which are made once the kernel has been opened.
  void Adopt(std::unique_ptr<TileKind> tiles);
  TileKind& tiles() { return *tiles_; }
  // The SIMD width of a tile's registers: 1 where lanes are threads.
  virtual int lanes_per_value() const = 0;
  // Where lanes are threads, whether one instruction multiplies or adds a vector of two f32.
  virtual bool pairs_floats() const { return false; }
  // Known once the kernel has been emitted.
  virtual LaunchShape launch_shape() const = 0;

  // The address of the kernel's arguments, and a pointer that they hold.
  virtual Expr Arguments() = 0;
  virtual Expr LoadPointer(const Expr& address);
  // The same address. Where arguments take registers, what is read from this one is read here, and
  // not kept from earlier.
  virtual Expr ArgumentsAfresh() { return Arguments(); }

  virtual Expr BlockIndex() = 0;
  // Only for a persistent grid.
  virtual Expr BlockCount();
  virtual Expr WarpIndex() = 0;
  // A vector, where lanes are SIMD lanes.
  virtual Expr LaneIndex() = 0;
  // All tile arithmetic happens in `body`. Warps past `busy` have no rows, and may be skipped.
  virtual void ForEachWarp(const Expr& busy, const std::function<void()>& body) = 0;

  // Only where lanes are threads. All the block's wait here, and then see what the others stored.
  virtual void SyncBlock();
  // Only for a persistent grid. Adds 1 to an i32 that all blocks share, and gives what it held.
  virtual Expr Increment(const Expr& address);

  // Shares out [0, count) over the whole block, with no tiles. If `adjacent` allows, `body` may get
  // several lanes at a time, and some of them twice.
  using Share = std::function<void(const Expr& first, int lanes)>;
  virtual void Spread(int count, bool adjacent, const Share& body) = 0;

  virtual Storage Allocate(int values, Lifetime lifetime) = 0;
  // The value held by the lane whose index differs from this one's in the bits of `mask`.
  virtual Expr ExchangeLanes(const Expr& value, int mask) = 0;
  int warp_lanes();
  // In every lane, what all the lanes' values combine to.
  Expr AcrossLanes(Expr value, const std::function<Expr(const Expr&, const Expr&)>& combine);
  // Runs `body` once for the warp, on the first lane's value.
  void InOneLane(const Expr& value, const std::function<void(const Expr&)>& body);
  // True in every lane if it is true in any. A target may always say true.
  virtual Expr AnyLane(const Expr& condition);

  struct Misses {
    Expr count;
    int tried;
  };
  // Tries 0, 1, 2... as many at once as suits the target, and counts those before the first hit.
  virtual Misses CountMisses(const std::function<Expr(const Expr&)>& hits);
  // Calls the extern "C" function `name` of a user's C++.
  virtual Expr Call(const std::string& name, const std::string& source, Type result,
                    const std::vector<Expr>& operands);

  // Of floats. Either operand may come back if one is NaN.
  virtual Expr Maximum(const Expr& a, const Expr& b);
  // To a few ulps.
  virtual Expr Divide(const Expr& a, const Expr& b);
  // For x <= 8. Exactly 1 at 0, and exactly 0 at -inf.
  virtual Expr Exp(const Expr& x, bool coarse);
  // Of any f32. A result below the normal range may be 0.
  virtual Expr Exp2(const Expr& x);
  // To 2^-11 of the result.
  virtual Expr RoughTanh(const Expr& x);
  // For each of 32 bytes, its entry in a table of 16 bytes, if one instruction does that.
  virtual std::optional<Expr> LookUp(const Expr& /*table*/, const Expr& /*indices*/) {
    return std::nullopt;
  }
  virtual Expr Widen(const Expr& stored, DType dtype);
  virtual Expr Narrow(const Expr& value, DType dtype);

 private:
  // Without an instruction for it, LLVM would call a library.
  virtual bool converts_f16() const = 0;

  std::unique_ptr<TileKind> tiles_;
};

}  // namespace jitattn::tile
