#include "compiler/launch/scheduler.h"

#include <algorithm>

#include "compiler/tile/control_flow.h"
#include "compiler/tile/tile_kind.h"

namespace jitattn {
namespace {

using tile::Expr;
using tile::Primitives;
using Body = std::function<void(const Share&)>;

// A block for each item.
class DirectScheduler : public Scheduler {
 public:
  int64_t Blocks(int64_t items, int64_t /*sharers*/, const Hardware& /*hardware*/) const override {
    return items;
  }
  void ForEachShare(const Work& /*work*/, const Body& body) const override {
    body({Primitives::Current().BlockIndex()});
  }
};

// The same, for a chip that deals its blocks round several dies, each with an L2 cache of its own.
// Each die gets adjacent items, which share their streams.
class ChipletScheduler final : public DirectScheduler {
 public:
  void ForEachShare(const Work& work, const Body& body) const override {
    constexpr int kDies = 8;
    const Expr block = Primitives::Current().BlockIndex();
    const Expr items = work.items();
    const Expr die = block % kDies;
    body({die * (items / kDies) + Min(die, items % kDies) + block / kDies});
  }
};

// Several blocks for each item. Each leaves its sums in the workspace, and a second launch of the
// same kernel joins them.
class SplitScheduler final : public Scheduler {
 public:
  int64_t Blocks(int64_t items, int64_t sharers, const Hardware& /*hardware*/) const override {
    return items * sharers;
  }
  void ForEachShare(const Work& work, const Body& body) const override {
    const Expr block = Primitives::Current().BlockIndex();
    const Expr joins = work.joining();
    const Expr sharers = Select(joins, work.joiners(), work.parts);
    const Expr rank = block % sharers;
    body({block / sharers, rank, sharers, joins});
  }
};

// A block for each SM, which walks the items.
class PersistentScheduler : public Scheduler {
 public:
  int64_t Blocks(int64_t items, int64_t /*sharers*/, const Hardware& hardware) const override {
    // Enough that a block comes back for a second pair.
    constexpr int kCrowd = 4;
    return std::clamp<int64_t>(hardware.crowded ? items / kCrowd : items, 1,
                               hardware.persistent_blocks);
  }
  void ForEachShare(const Work& work, const Body& body) const override {
    Primitives& target = Primitives::Current();
    const auto run = [&](const Expr& item) { body({item}); };
    // Uneven items are dealt in pairs, so each block gets the same work.
    const Expr count = work.items();
    const Expr hand = work.uneven ? Select(count > target.BlockCount(), 2, 1) : 1;
    tile::For({target.BlockIndex() * hand, count}, target.BlockCount() * hand,
              [&](const Expr& first) {
                if (!work.uneven) return run(first);
                tile::For({first, Min(first + hand, count)}, 1, run);
              });
  }
};

// A block for each item of a queue. A GPU starts its blocks in order, as room comes free, so a
// block's index is its ticket.
class QueueScheduler final : public Scheduler {
 public:
  int64_t Blocks(int64_t items, int64_t /*sharers*/, const Hardware& /*hardware*/) const override {
    return items;
  }
  void ForEachShare(const Work& work, const Body& body) const override {
    body({work.queue().ItemOf(Primitives::Current().BlockIndex())});
  }
};

// A block for each SM, whose producer draws a ticket whenever it is ready for more.
class PersistentQueueScheduler final : public PersistentScheduler {
 public:
  void ForEachShare(const Work& work, const Body& body) const override {
    constexpr int kNoItem = -1;
    const auto draw = [&] {
      const WorkQueue queue = work.queue();
      const Expr ticket = queue.Draw();
      const tile::Variable item(kNoItem);
      If(ticket < work.items(), [&] { item.Set(queue.ItemOf(ticket)); });
      return item.Get();
    };
    // Only a routine with a producer takes both knobs.
    auto& roles = static_cast<tile::SpecializedTiles&>(Primitives::Current().tiles());
    const tile::Variable going(tile::Bool(true));
    tile::While([&] { return going.Get(); },
                [&] {
                  const Expr item = roles.Agree(draw);
                  going.Set(item != kNoItem);
                  If(going.Get(), [&] { body({item}); });
                });
  }
};

constexpr DirectScheduler kDirect;
constexpr ChipletScheduler kChiplet;
constexpr SplitScheduler kSplit;
constexpr PersistentScheduler kPersistent;
constexpr QueueScheduler kQueue;
constexpr PersistentQueueScheduler kPersistentQueue;

}  // namespace

const Scheduler& Scheduler::Of(const Blueprint& blueprint) {
  if (blueprint.queue != 0 && blueprint.persistent != 0) return kPersistentQueue;
  if (blueprint.queue != 0) return kQueue;
  if (blueprint.persistent != 0) return kPersistent;
  if (blueprint.split != 0) return kSplit;
  if (blueprint.xcd != 0) return kChiplet;
  return kDirect;
}

}  // namespace jitattn
