#include "compiler/launch/work_queue.h"

#include "compiler/tile/control_flow.h"
#include "compiler/tile/math.h"
#include "compiler/tile/primitives.h"

namespace jitattn {
namespace {

using tile::Expr;
using tile::kF32;
using tile::kI32;
using tile::kWordBytes;
using tile::Primitives;
using tile::Range;
using tile::Scalar;
using tile::Variable;

// The queue's words, in order. The three lists are for the warps of the sort to pool their results.
constexpr int kMostWarps = 32;
constexpr int kMostThreads = 1024;
constexpr int kNextTicket = 0;
constexpr int kSortedFamilies = 1;
constexpr int kTotals = 2;
constexpr int kLongests = kTotals + kMostWarps;
constexpr int kCounts = kLongests + kMostWarps;
constexpr int kRows = kCounts + kMostThreads;
constexpr int kRowWords = 4;

// A class spans this share of the least time that the launch can take, which bounds what the
// disorder within it can lose. So the more items each worker has, the fewer classes there are.
constexpr float kClassWidth = 1.0F / 32;
// The sorted families give each worker as much to do as this many of the longest item.
constexpr float kSortedWork = 4;

int BlockWarps() {
  Primitives& target = Primitives::Current();
  return target.launch_shape().threads / target.warp_lanes();
}

Expr ThreadIndex() {
  Primitives& target = Primitives::Current();
  return target.WarpIndex() * target.warp_lanes() + target.LaneIndex();
}

// The sum of what the lanes before this one hold.
Expr SumBefore(Expr value) {
  Primitives& target = Primitives::Current();
  Expr before = 0;
  for (int bit = 1; bit < target.warp_lanes(); bit *= 2) {
    const Expr other = target.ExchangeLanes(value, bit);
    before = before + Select((target.LaneIndex() & bit) != 0, other, 0);
    value = value + other;
  }
  return before;
}

}  // namespace

// The table has a row for each place.
enum class WorkQueue::Field : uint8_t {
  kCost,        // Of the place with this number.
  kPlace,       // The one that comes here in the sorted order,
  kClassStart,  // and the rows of its class.
  kClassSize,
};

size_t WorkQueue::Bytes(int64_t places) {
  return (kRows + std::min<int64_t>(places, kMostSortedPlaces) * kRowWords) * kWordBytes;
}

WorkQueue::WorkQueue(const Expr& memory, const RowBlocks<Expr>& items, const Expr& families,
                     const Expr& members)
    : memory_(memory),
      items_(items),
      families_(families),
      members_(members),
      places_(PlacesOf(items)),
      sorted_places_(Select(places_ <= kMostSortedPlaces, places_, 0)) {}

Expr WorkQueue::Word(const Expr& index) const {
  return Advance(memory_, Cast(index, Scalar::kI64) * kWordBytes);
}

Expr WorkQueue::FieldOf(const Expr& row, Field field) const {
  return Word(Cast(row, Scalar::kI64) * kRowWords + (kRows + static_cast<int>(field)));
}

Expr WorkQueue::ItemAt(const Expr& place, const Expr& head) const {
  if (items_.ragged) return items_.IndexOf(0, head, place);
  return items_.IndexOf(place / items_.slots, head, place % items_.slots);
}

void WorkQueue::Measure(const Expr& blocks, const std::function<Expr(const Expr&)>& cost) const {
  Primitives& target = Primitives::Current();
  const int threads = target.launch_shape().threads;
  tile::For(
      {target.BlockIndex() * threads + ThreadIndex(), sorted_places_}, blocks * threads,
      [&](const Expr& place) { Store(cost(ItemAt(place, 0)), FieldOf(place, Field::kCost)); });
}

// A stable counting sort, in which each warp has a run of the places and each lane has a class.
void WorkQueue::Sort(const Expr& workers) const {
  constexpr int kLoadsInFlight = 8;
  Primitives& target = Primitives::Current();
  const int lanes = target.warp_lanes();
  const int warps = BlockWarps();
  const Expr lane = target.LaneIndex();
  const Expr warp = target.WarpIndex();
  const Expr run = (sorted_places_ + (warps - 1)) / warps;
  const Range own{warp * run, Min(warp * run + run, sorted_places_)};
  // Past the run's end, a cost is negative.
  const auto for_each_cost = [&](const Expr& offset, int stride, const auto& visit) {
    For(own, kLoadsInFlight * stride, [&](const Expr& first) {
      std::array<Expr, kLoadsInFlight> costs;
      for (int i = 0; i < kLoadsInFlight; ++i) {
        const Expr place = first + offset + i * stride;
        const Expr cost = Load(kF32, FieldOf(Min(place, own.end - 1), Field::kCost));
        costs[i] = Select(place < own.end, cost, -1.0F);
      }
      for (int i = 0; i < kLoadsInFlight; ++i) visit(first + offset + i * stride, costs[i]);
    });
  };
  const auto larger = [&](const Expr& a, const Expr& b) { return target.Maximum(a, b); };
  const auto real = [](const Expr& whole) { return Cast(whole, Scalar::kF32); };

  target.SyncBlock();
  const Variable own_total(0.0F);
  const Variable own_longest(0.0F);
  for_each_cost(lane, lanes, [&](const Expr& /*place*/, const Expr& cost) {
    own_total.Set(own_total.Get() + larger(cost, 0.0F));
    own_longest.Set(larger(own_longest.Get(), cost));
  });
  const auto pool = [&](int list, const Expr& value, const auto& combine) {
    target.InOneLane(target.AcrossLanes(value, combine),
                     [&](const Expr& all) { Store(all, Word(list + warp)); });
  };
  pool(kTotals, own_total.Get(), std::plus<Expr>());
  pool(kLongests, own_longest.Get(), larger);

  target.SyncBlock();
  Expr total = 1.0F;  // It is a divisor.
  Expr longest = 0.0F;
  for (int other = 0; other < warps; ++other) {
    total = total + Load(kF32, Word(kTotals + other));
    longest = larger(longest, Load(kF32, Word(kLongests + other)));
  }
  const Expr share_of_a_family = target.Divide(total * real(members_), real(workers));
  If(ThreadIndex() == 0, [&] {
    const Expr wanted = target.Divide(longest * kSortedWork, share_of_a_family);
    const Expr sorted = Min(Cast(Min(wanted, real(families_)), Scalar::kI32) + 1, families_);
    Store(Select(sorted_places_ > 0, sorted, 0), Word(kSortedFamilies));
    Store(Expr(0), Word(kNextTicket));
  });
  const Expr width = larger(longest, share_of_a_family * real(families_)) * kClassWidth;
  const Expr least = real(lanes - 1 - lane) * width;
  const Expr limit = Select(lane == 0, tile::kInfinity, real(lanes - lane) * width);
  const auto is_mine = [&](const Expr& cost) { return (cost >= least) & (cost < limit); };
  const Variable count(0);
  for_each_cost(0, 1, [&](const Expr& /*place*/, const Expr& cost) {
    count.Set(count.Get() + Select(is_mine(cost), 1, 0));
  });
  Store(count.Get(), Word(kCounts + ThreadIndex()));

  target.SyncBlock();
  Expr size = 0;
  Expr in_earlier_runs = 0;
  for (int other = 0; other < warps; ++other) {
    const Expr its = Load(kI32, Word(lane + (kCounts + other * lanes)));
    size = size + its;
    in_earlier_runs = in_earlier_runs + Select(other < warp, its, 0);
  }
  const Expr start = SumBefore(size);
  const Variable row(start + in_earlier_runs);
  for_each_cost(0, 1, [&](const Expr& place, const Expr& cost) {
    If(is_mine(cost), [&] {
      Store(place, FieldOf(row.Get(), Field::kPlace));
      Store(start, FieldOf(row.Get(), Field::kClassStart));
      Store(size, FieldOf(row.Get(), Field::kClassSize));
      row.Set(row.Get() + 1);
    });
  });
}

Expr WorkQueue::Draw() const { return Primitives::Current().Increment(Word(kNextTicket)); }

Expr WorkQueue::ItemOf(const Expr& ticket) const {
  const Expr sorted_families = LoadConstant(kI32, Word(kSortedFamilies));
  const Expr plain_families = families_ - sorted_families;
  const Expr turn = ticket / members_;
  const Expr sorted_turn = turn - plain_families * places_;
  const Variable family(turn / places_);
  const Variable place(turn % places_);
  If(sorted_turn >= 0, [&] {
    // A class has this many turns for each of its rows, so this row is one of them.
    const Expr some_row = sorted_turn / sorted_families;
    const Expr start = LoadConstant(kI32, FieldOf(some_row, Field::kClassStart));
    const Expr size = LoadConstant(kI32, FieldOf(some_row, Field::kClassSize));
    const Expr within = sorted_turn - start * sorted_families;
    family.Set(plain_families + within / size);
    place.Set(LoadConstant(kI32, FieldOf(start + within % size, Field::kPlace)));
  });
  return ItemAt(place.Get(), family.Get() * members_ + ticket % members_);
}

}  // namespace jitattn
