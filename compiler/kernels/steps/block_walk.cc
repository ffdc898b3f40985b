#include "compiler/kernels/steps/block_walk.h"

#include "compiler/kernels/steps/phases.h"

namespace jitattn::kernels {

using tile::Expr;
using tile::Variable;

tile::Range BlocksOver(const tile::Range& keys, int size) {
  return {Select(keys.begin < keys.end, keys.begin / size * size, keys.end), keys.end};
}

Expr AnyAmong(const tile::Range& range, const std::function<Expr(const Expr&)>& test) {
  const Variable next(range.begin);
  const Variable found(tile::Bool(false));
  tile::While([&] { return (next.Get() < range.end) & Not(found.Get()); },
              [&] {
                const auto [misses, tried] =
                    tile::Primitives::Current().CountMisses([&](const Expr& index) {
                      return test(Min(next.Get() + index, range.end - 1));
                    });
                found.Set(misses < tried);
                next.Set(next.Get() + tried);
              });
  return found.Get();
}

BlockWalk::BlockWalk(const tile::Range& blocks, int size, Test wanted, int foresight)
    : range_(blocks), size_(size), wanted_(std::move(wanted)) {
  if (!wanted_) return;
  queue_ = tile::MakeVariables(foresight + 1, blocks.begin - size);
  tile::For({0, foresight + 1}, 1, [&](const Expr&) { Advance(); });
  range_.begin = queue_[0].Get();
}

void BlockWalk::Advance() const {
  Mark(phases::kNextBlock);
  for (size_t i = 0; i + 1 < queue_.size(); ++i) queue_[i].Set(queue_[i + 1].Get());
  const Variable& next = queue_.back();
  next.Set(next.Get() + size_);
  const Variable searching(next.Get() < range_.end);
  tile::While([&] { return searching.Get(); },
              [&] {
                const Expr from = next.Get();
                const auto [misses, tried] =
                    tile::Primitives::Current().CountMisses([&](const Expr& index) {
                      const Expr first = from + index * size_;
                      return (first >= range_.end) |
                             wanted_({first, Min(first + size_, range_.end)});
                    });
                next.Set(from + misses * size_);
                searching.Set(misses == tried);
              });
}

tile::Stream BlockWalk::StreamOf(std::vector<tile::Matrix> sources, bool nested) const {
  tile::Stream stream{std::move(sources), range_, size_, nested};
  if (wanted_) stream.upcoming = [this](int count) { return queue_.at(count).Get(); };
  return stream;
}

Expr BlockWalk::After(const Expr& current) const {
  return wanted_ ? queue_[1].Get() : current + size_;
}

void BlockWalk::ForEach(const std::function<void(const Expr&)>& body) const {
  if (!wanted_) return For(range_, size_, body);
  tile::While([&] { return queue_[0].Get() < range_.end; },
              [&] {
                body(queue_[0].Get());
                Advance();
              });
}

Expr BlockWalk::ForEachButFirst(const std::function<void(const Expr&, const Expr&)>& body) const {
  if (!wanted_) {
    tile::For({range_.begin + size_, range_.end}, size_,
              [&](const Expr& key) { body(key, key - size_); });
    return (range_.end - 1) / size_ * size_;
  }
  tile::While([&] { return queue_[1].Get() < range_.end; },
              [&] {
                body(queue_[1].Get(), queue_[0].Get());
                Advance();
              });
  return queue_[0].Get();
}

}  // namespace jitattn::kernels
