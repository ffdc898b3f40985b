// A warp's share of a block of values, with map and reduce.
//
// A tile that fits in registers is computed at once. One with a swept axis is lazy: a chain of maps
// only composes, and the loop comes when something consumes the chain. So
//
//   (tiles.Multiply(a, b).Await() * scale).Reduce(Axis::kStream, Reduction::kMax)
//
// is one loop on a CPU, whose microkernel ends by scaling, storing and folding its registers.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "compiler/tile/control_flow.h"
#include "compiler/tile/layout.h"
#include "compiler/tile/primitives.h"

namespace jitattn::tile {

using Registers = std::vector<Expr>;

// Some adjacent positions along a swept axis.
struct Step {
  Expr first;
  int count = 1;
};

// The positions of a swept axis that hold data, and how many it pays to compute at a time.
struct Sweep {
  Range range;
  std::vector<int> widths = {1};  // Descending, to 1.

  void ForEachStep(const std::function<void(const Step&)>& body) const;
};

enum class Reduction { kMax, kSum };

class Tile {
 public:
  using Producer = std::function<Registers(const Step&)>;
  using Function = std::function<Expr(std::span<const Expr>)>;

  // The same value everywhere.
  Tile(const Expr& value);
  Tile(float value) : Tile(Expr(value)) {}
  // `produce` gives the registers of layout.Unrolled(step.count). It runs now if nothing is swept.
  Tile(Layout layout, Sweep sweep, Producer produce);
  Tile(Layout layout, Registers registers);
  static Tile InStorage(const Layout& layout, const Range& range, const Storage& storage);
  // Each element's position along `axis`, within the block.
  static Tile Coordinates(const Layout& layout, Axis axis);
  // The same in two parts: where this lane starts, and how far on each element is. The second is
  // static unless the axis is swept, so comparing with it takes no register.
  static Expr Origin(const Layout& layout, Axis axis);
  static Tile Offsets(const Layout& layout, Axis axis);

  // Applies `function` at each element. Operands broadcast along the axes that they lack.
  static Tile Map(const std::vector<Tile>& operands, Function function);
  static Tile Map(const Layout& layout, const Sweep& sweep, std::vector<Tile> operands,
                  Function function);
  // The same, but if Primitives::pairs_floats(), `function` may get two elements at once.
  static Tile MapInPairs(const std::vector<Tile>& operands, Function function);

  const Layout& layout() const;
  const Sweep& sweep() const;
  Registers At(const Step& step = {}) const;

  // Combines along an axis within each lane, which is enough for a sum that is needed only later.
  // A lazy tile is stored on the way, so using it again computes nothing twice.
  Tile Fold(Axis axis, Reduction reduction) const;
  // Combines across lanes too, and across the warps that share the axis.
  Tile Reduce(Axis axis, Reduction reduction) const;

  // `change(*this)` where the warp-uniform condition holds. `change` must only map.
  Tile When(const Expr& condition, std::function<Tile(const Tile&)> change) const;

  // Lets this tile be stored over `dead`, which must never be used again.
  Tile Replacing(const Tile& dead) const;
  // Stores the tile if it is not stored yet, position by position.
  Storage Keep(Lifetime lifetime = Lifetime::kTurn) const;

 private:
  struct Node;
  void Visit(Lifetime lifetime,
             const std::function<void(const Step&, const Registers&)>& visit) const;

  std::shared_ptr<Node> node_;
};

Tile operator+(const Tile& a, const Tile& b);
Tile operator-(const Tile& a, const Tile& b);
Tile operator*(const Tile& a, const Tile& b);
Tile operator/(const Tile& a, const Tile& b);
Tile Max(const Tile& a, const Tile& b);
Tile Fma(const Tile& a, const Tile& b, const Tile& c);
Tile Exp(const Tile& x, bool coarse);
Tile Log(const Tile& x);
// `x`, with `to` in place of each element that equals `from`.
Tile Replace(const Tile& x, float from, float to);

// A tile that changes from one block to the next.
class TileVariable {
 public:
  explicit TileVariable(Layout layout);
  // For a tile in registers, of any 32-bit type.
  explicit TileVariable(const Tile& initial);
  // A swept tile reads the variable when it is consumed, not now.
  Tile Get() const;
  void Set(const Tile& value) const;

 private:
  Layout layout_;
  Storage storage_;
};

// The result of a matrix product that may still be running.
class [[nodiscard]] PendingTile {
 public:
  explicit PendingTile(std::function<Tile()> await) : await_(std::move(await)) {}
  PendingTile(const Tile& ready) : await_([ready] { return ready; }) {}
  Tile Await() && { return await_(); }

 private:
  // The wait takes the accumulators as operands, so no use of them can move above it.
  std::function<Tile()> await_;
};

}  // namespace jitattn::tile
