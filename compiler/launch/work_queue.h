// The order in which blocks take uneven work items: the longest first, but with those that share
// their streams close together. It lies in the call's workspace, and a launch before the main one
// writes all of it, so no call and no replay of a graph depends on another.
//
// A *place* is a slot of a batch entry, which costs the same in every head. A *family* is the heads
// that share their streams, and a *ticket* is an item's turn. Only the end of a launch needs order,
// so the first families keep the plain one, by (family, place, member). For the last few, the
// places are put in classes by cost, and the tickets run by (class, family, place, member).
#pragma once

#include <functional>

#include "compiler/launch/row_blocks.h"
#include "compiler/tile/expr.h"

namespace jitattn {

class WorkQueue {
 public:
  template <typename Int>
  static Int PlacesOf(const RowBlocks<Int>& items) {
    return items.slots * items.entries;
  }
  // With more, they keep the plain order. So a plan's workspace serves a call of any size.
  static constexpr int kMostSortedPlaces = 1 << 16;
  static size_t Bytes(int64_t places);

  WorkQueue(const tile::Expr& memory, const RowBlocks<tile::Expr>& items,
            const tile::Expr& families, const tile::Expr& members);

  // These two write the queue. A cost is an f32 that is not negative, and each thread asks for that
  // of another item. Whatever the costs are, each item gets one ticket.
  void Measure(const tile::Expr& blocks,
               const std::function<tile::Expr(const tile::Expr& item)>& cost) const;
  // One block does it. `workers` is how many blocks of the main launch run at once.
  void Sort(const tile::Expr& workers) const;

  // The next ticket that nobody has, which may be past the last.
  tile::Expr Draw() const;
  tile::Expr ItemOf(const tile::Expr& ticket) const;

 private:
  enum class Field : uint8_t;
  tile::Expr Word(const tile::Expr& index) const;
  tile::Expr FieldOf(const tile::Expr& row, Field field) const;
  tile::Expr ItemAt(const tile::Expr& place, const tile::Expr& head) const;

  tile::Expr memory_;
  RowBlocks<tile::Expr> items_;
  tile::Expr families_;
  tile::Expr members_;
  tile::Expr places_;
  tile::Expr sorted_places_;
};

}  // namespace jitattn
