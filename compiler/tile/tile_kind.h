#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <variant>
#include <vector>

#include "compiler/contract/needs.h"
#include "compiler/tile/accumulator.h"
#include "compiler/tile/matrix.h"

namespace jitattn::tile {

// Matrices with the same rows, to be walked `block` rows at a time from `rows.begin`. No row
// past the end of the matrices' own range affects a result.
struct Stream {
  std::vector<Matrix> sources;
  Range rows;
  int block = 0;
  bool nested = false;  // The last source is the first columns of the first.
  std::array<int, 2> summed = {kOverColumns, kOverRows};
  // Where blocks are skipped, the start of the one so many after the current one.
  std::function<Expr(int)> upcoming = nullptr;
  // What is likely to be touched after the last block, for a channel that can ask for it early.
  std::function<std::vector<Matrix>()> afterwards = nullptr;

  // `current` is rows.begin until the first block is acquired.
  Expr Ahead(const Expr& current, int count) const {
    return upcoming ? upcoming(count) : current + count * block;
  }
};

// A ring of buffers that the blocks of a stream pass through, in order, shared by all warps. A
// channel may run ahead, fetching later blocks while this one is in use.
class Channel {
 public:
  virtual ~Channel() = default;
  // Gives back the last block, and waits for the one that starts at `first_row`. Rows count from
  // there.
  virtual std::vector<Matrix> Acquire(const Expr& first_row) = 0;
};

// A channel whose two ends are on different warps. Each end names the same blocks in the same
// order.
class Pipe {
 public:
  virtual ~Pipe() = default;

  // The producer names each matrix from a directory before it sends blocks of it.
  virtual void Expect(const Matrix& /*source*/) {}
  // The producer's end. It waits for a free buffer, but not for the copy.
  virtual void Send(const Matrix& block) = 0;
  // The same, with Needs::numbers_for_a_row columns of f32 that go with the block's rows.
  virtual void SendWith(const Matrix& block, const Matrix& numbers) = 0;
  // Until this is called, the last block sent may be held back.
  virtual void Flush() {}

  // The consumers' end.
  virtual Matrix Acquire(const Matrix& block) = 0;
  // One column of the numbers that came with an acquired block, along Axis::kStream.
  virtual Tile Numbers(const Matrix& acquired, int column, const Layout& layout) = 0;
  // Whether any of that column is not zero. It is the same in every warp.
  virtual Expr AnyNumber(const Matrix& acquired, int column) = 0;
  // This warp has finished with the oldest block that it acquired.
  virtual void Release() = 0;
};

// Sums over the rows that blocks hold, and so over several blocks. Those add into f32 totals in
// global memory, in turn, so that the order is fixed. Each block counts its steps in an i32 of its
// own. Totals come in whole strips of kRelayedRows, and a row is a multiple of kRelayedColumns
// long.
class Relay {
 public:
  virtual ~Relay() = default;

  // For all the block's threads at once: how many blocks have taken a ticket from this i32 before.
  // Those have all started, so it is safe to wait for them.
  virtual Expr TakeTicket(const Expr& counter) = 0;
  virtual void AwaitCount(const Expr& counter, const Expr& least) = 0;
  // Whoever sees this count also sees all that the block has added before it.
  virtual void PublishCount(const Expr& counter, const Expr& count) = 0;
};

// The whole block waits, adds and counts, and the totals lie row by row.
class SequentialRelay : public Relay {
 public:
  // The right side of the products. A row outside its range adds nothing, whatever it holds.
  virtual void Hold(const Matrix& held) = 0;
  // For each block of the stream, each warp that runs either gives its left side, or none.
  virtual void Give(const std::optional<Tile>& operand) = 0;
  // totals += operands^T x held. It calls `await_turn` before it touches them.
  virtual void AddTo(const Matrix& totals, const std::function<void()>& await_turn) = 0;
};

// Consumers add, and an usher waits and counts for them. It lays out each strip as it likes.
class PipelinedRelay : public Relay {
 public:
  // operand^T x held, with a row for each of a block of the stream's.
  virtual PendingTile Multiply(const Tile& operand, const Matrix& held) = 0;
  // Adds that product where the usher says, once it is this block's turn.
  virtual void Add(const Tile& product) = 0;
  // Totals that an earlier launch has finished, in a ProductLayout.
  virtual Tile Read(const Matrix& totals, const Layout& layout) = 0;

  // The usher lets the consumers add once to these rows, and waits until they have.
  virtual void Admit(const Matrix& totals) = 0;
};

// Takes products from the multiplier to the consumers, and left sides back. Each strip has its own
// room for one product, or for two if DelegatedTiles::runs_ahead(). Both ends go in the same order.
class Exchange {
 public:
  virtual ~Exchange() = default;

  // The multiplier's end. The matrices are from pipes, and only `name` and `data` need be given of
  // one that is not from a directory.
  // Waits for room, and starts from zero.
  virtual void Open() = 0;
  // Adds left x right, summed over their columns if `left` is held, and otherwise over their rows.
  virtual void Add(const Matrix& left, const Matrix& right) = 0;
  virtual void Send() = 0;
  void Multiply(const Matrix& left, const Matrix& right);
  // sums += the next left side x right.
  virtual void MultiplyInto(const Accumulator& sums, const Matrix& right) = 0;

  // The consumers' end.
  virtual Tile Take() = 0;
  // With Blueprint::correct, once for each product: has the sums scaled before they are next added
  // to. No factor is negative.
  virtual void Correct(const Tile& factor) = 0;
  // Frees the product's room, and with it gives a left side: either always or never.
  virtual void Give(const std::optional<Tile>& left) = 0;
};

class SequentialTiles;
class PipelinedTiles;
class DelegatedTiles;
using Loop = std::variant<SequentialTiles*, PipelinedTiles*, DelegatedTiles*>;

// How one routine holds, moves and multiplies tiles. Tiles run along Axis::kRow and one other.
class TileKind {
 public:
  virtual ~TileKind() = default;

  // The kind of loop that it needs.
  virtual Loop loop() = 0;

  // The layout of a product whose other axis is `axis`.
  virtual Layout ProductLayout(Axis axis, int extent) const = 0;
  // Whether a product spans a whole block, even past the rows that its right side has.
  virtual bool pads_blocks() const = 0;
  // A product whose left side is weights, which are at most 1, comes out this many times too large.
  // It is a power of two that keeps small weights in a narrow dtype's range.
  virtual float weight_gain() const { return 1; }
  // If not, the weights must come with that gain in them.
  virtual bool applies_gain() const { return true; }
  // How large a weight may be with `defer`. That much is safe in f16, and loses nothing in f32.
  virtual float weight_headroom() const { return 256; }
  // Whether its products wait for all the block's warps, so that none may skip a block of a stream.
  virtual bool in_lockstep() const { return false; }
  // Whether it can spare a few registers to scale and shift a product in one multiply-add.
  virtual bool fuses_scale() const { return false; }

  // Which of the block's strips of rows a warp works on. Slices share one.
  virtual Expr StripOf(const Expr& warp) const { return warp; }
  // What each of a strip's slices holds in place of `values`, in the order of the slices. Every
  // warp that computes must ask.
  virtual std::vector<Registers> FromEachSlice(const Registers& values) { return {values}; }

  virtual Tile Load(const Matrix& matrix, const Layout& layout) { return Gather(matrix, layout); }
  // Writes only the elements that the matrix has. A tile without its column axis fills column 0.
  virtual void Store(const Tile& tile, const Matrix& matrix) { Scatter(tile, matrix); }

  // Each row of `left` times the same row of `right`, both along Axis::kColumn. Where the dtype
  // leaves room to tell, it is rounded as Multiply would round it, so that the two cancel.
  virtual Tile RowDots(const Matrix& left, const Matrix& right);

  virtual Accumulator NewAccumulator(Axis axis, int extent) const;
  // left x right, summed over the axis that the two share. `right` is from a channel.
  PendingTile Multiply(const Tile& left, const Matrix& right) {
    return Mma(left, right, std::nullopt);
  }
  // sums = sums x scale + left x right.
  PendingSum MultiplyInto(const Accumulator& sums, const Tile& left, const Matrix& right,
                          const std::optional<Tile>& scale = std::nullopt);
  // sums += left^T x right. Both are from a channel, with their rows along the depth.
  PendingSum MultiplyInto(const Accumulator& sums, const Matrix& left, const Matrix& right);

 protected:
  // Those two products, plus an addend.
  virtual PendingTile Mma(const Tile& left, const Matrix& right,
                          const std::optional<Tile>& addend) = 0;
  virtual PendingTile Product(const Matrix& left, const Matrix& right, const Tile& addend) = 0;

 private:
  static PendingSum Into(const Accumulator& sums, PendingTile total);
};

// Every warp both fetches and computes.
class SequentialTiles : public TileKind {
 public:
  Loop loop() final { return this; }

  // A left side of a product that lasts for the whole block.
  virtual Tile LoadOperand(const Matrix& matrix) = 0;
  // Opened outside ForEachWarp.
  virtual std::unique_ptr<Channel> Open(const Stream& stream) = 0;
  // Waits until no warp uses the buffers that those two pass through, so either can come again.
  virtual void Settle() {}
  // If the blueprint has one.
  virtual SequentialRelay& relay();
};

// Some warps fetch and the others compute.
class SpecializedTiles : public TileKind {
 public:
  // What one group of warps does.
  struct Role {
    enum class Kind : uint8_t {
      kProducer,        // One lane may do it alone.
      kVotingProducer,  // It needs a whole warp.
      kUsher,           // One lane of a spare warp, for a Relay.
      kMultiplier,      // One whole warp, for DelegatedTiles.
      kConsumer,
    };
    Kind kind;
    std::function<void()> body;
  };
  // Each warp takes one of the roles, to the end of the kernel.
  virtual void Specialize(std::span<const Role> roles) = 0;
  // An i32 that one thread of the producer chooses. Every role asks as often, and gets the same.
  virtual Expr Agree(const std::function<Expr()>& choose) = 0;
  // For one of Needs::inputs(). A pass that swaps sides sends its own matrices down the same pipes.
  virtual Pipe& PipeFor(std::string_view name) = 0;
};

// Consumers start their own products, and each runs until it is awaited.
class PipelinedTiles : public SpecializedTiles {
 public:
  Loop loop() final { return this; }

  // If the blueprint has one.
  virtual PipelinedRelay& relay() = 0;

  // Between these two, no other group of consumers starts a product.
  virtual void TakeTurn() = 0;
  virtual void PassTurn() = 0;

  // Rounds a tile to a left side of a product, which takes fewer registers. Slices pool theirs, so
  // await the products that read one before making as many more as there are accumulators.
  virtual Tile AsOperand(const Tile& tile) = 0;
  using TileKind::Multiply;
  // left x right, both from pipes, summed over their columns.
  virtual PendingTile Multiply(const Matrix& left, const Matrix& right) = 0;
};

// A multiplier starts every product, for one strip of consumers after another. Both acquire and
// release what is held. Only the multiplier releases a stream's blocks, which stay until its
// products so far are over. Consumers acquire one only for its numbers.
//
// An accumulator waits by itself for the products of all the left sides that have been given.
class DelegatedTiles : public SpecializedTiles {
 public:
  Loop loop() final { return this; }

  // There is one for each product that is not added to an accumulator.
  virtual Exchange& exchange(int index) = 0;
  // Whether a product can start while the consumers still work on the one before.
  virtual bool runs_ahead() const = 0;
  // For the multiplier, which uses an exchange only in here.
  virtual void ForEachStrip(const std::function<void()>& body) = 0;

 private:
  PendingTile Mma(const Tile& left, const Matrix& right, const std::optional<Tile>& addend) final;
  PendingTile Product(const Matrix& left, const Matrix& right, const Tile& addend) final;
};

}  // namespace jitattn::tile
