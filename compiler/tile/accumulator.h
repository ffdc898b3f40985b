#pragma once

#include <functional>
#include <memory>
#include <utility>

#include "compiler/tile/tile.h"

namespace jitattn::tile {

// Running sums, which products add to in place. A kernel cannot tell where they live: that may be
// in registers, in scratch, or in a memory of the matrix units' own.
class Accumulator {
 public:
  class Home {
   public:
    virtual ~Home() = default;
    virtual Tile Get() const = 0;
    virtual void Set(const Tile& value) const = 0;
  };
  // Its sums run along Axis::kRow and `axis`.
  Accumulator(Axis axis, std::shared_ptr<const Home> home) : axis_(axis), sums_(std::move(home)) {}

  Axis axis() const { return axis_; }
  void Fill(const Expr& value) const { sums_->Set(value); }
  void Scale(const Tile& factor) const { sums_->Set(sums_->Get() * factor); }
  void Add(const Tile& addend) const { sums_->Set(sums_->Get() + addend); }
  // Use the result before the sums change again.
  Tile Read() const { return sums_->Get(); }

 private:
  friend class TileKind;

  Axis axis_;
  std::shared_ptr<const Home> sums_;
};

// A product that may still be running. Nothing may touch its accumulator until it is awaited.
class [[nodiscard]] PendingSum {
 public:
  explicit PendingSum(std::function<void()> await) : await_(std::move(await)) {}
  void Await() && { await_(); }

 private:
  std::function<void()> await_;
};

}  // namespace jitattn::tile
