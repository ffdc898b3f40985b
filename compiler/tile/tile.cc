#include "compiler/tile/tile.h"

#include <algorithm>

#include "compiler/tile/marks.h"
#include "compiler/tile/math.h"
#include "compiler/tile/tile_kind.h"
#include "support/error.h"

namespace jitattn::tile {
namespace {

int Capacity(const Layout& layout) {
  return layout.RegisterCount() * (layout.swept ? layout.swept->size : 1);
}

Range WholeAxis(const Layout& layout) { return {0, layout.swept ? layout.swept->size : 1}; }

Storage Window(const Storage& storage, const Layout& layout, const Step& step) {
  return storage.From(Cast(step.first, Scalar::kI64) * layout.RegisterCount());
}

void WriteStep(const Storage& storage, const Layout& layout, const Step& step,
               const Registers& registers) {
  const Storage window = Window(storage, layout, step);
  for (int i = 0; i < std::ssize(registers); ++i) window.Write(i, registers[i]);
}

Tile::Producer Reader(const Storage& storage, const Layout& layout) {
  return [=](const Step& step) {
    const Storage window = Window(storage, layout, step);
    Registers registers(step.count * layout.RegisterCount());
    for (int i = 0; i < std::ssize(registers); ++i) registers[i] = window.Read(i);
    return registers;
  };
}

Expr Combine(Reduction reduction, const Expr& a, const Expr& b) {
  switch (reduction) {
    case Reduction::kMax:
      return Primitives::Current().Maximum(a, b);
    case Reduction::kSum:
      return a + b;
  }
  Fail(Fault::kInternal, "unknown reduction");
}

float IdentityOf(Reduction reduction) {
  switch (reduction) {
    case Reduction::kMax:
      return -kInfinity;
    case Reduction::kSum:
      return 0;
  }
  Fail(Fault::kInternal, "unknown reduction");
}

bool CanPair(const Registers& values) {
  return values.size() % 2 == 0 && values[0].type() == kF32 && Primitives::Current().pairs_floats();
}

// In a few chains, so that few sums are live at once.
Expr SumInPairs(const Registers& values) {
  constexpr size_t kChains = 2;
  Registers chains;
  for (size_t i = 0; i < values.size() / 2; ++i) {
    const Expr pair = MakeVector({values[2 * i], values[2 * i + 1]});
    i < kChains ? chains.emplace_back(pair) : chains[i % kChains] = chains[i % kChains] + pair;
  }
  for (size_t i = 1; i < chains.size(); ++i) chains[0] = chains[0] + chains[i];
  return Lane(chains[0], 0) + Lane(chains[0], 1);
}

// Combines the registers that `to` holds as one.
Registers FoldRegisters(const Layout& from, const Registers& registers, const Layout& to,
                        Reduction reduction) {
  std::vector<Registers> groups(to.RegisterCount());
  for (int i = 0; i < std::ssize(registers); ++i) {
    groups[to.RegisterAt(from.OffsetOf(i))].push_back(registers[i]);
  }
  Registers folded;
  for (Registers& group : groups) {
    if (reduction == Reduction::kSum && CanPair(group)) group = {SumInPairs(group)};
    // As a tree, for a short chain of dependencies. Some chips have a maximum of three.
    for (size_t i = 0; i + 1 < group.size(); i += 2) {
      Expr node = Combine(reduction, group[i], group[i + 1]);
      if (reduction == Reduction::kMax && i + 2 < group.size())
        node = Combine(reduction, node, group[++i + 1]);
      group.push_back(node);
    }
    folded.push_back(group.back());
  }
  return folded;
}

template <typename Function>
Tile Map2(const Tile& a, const Tile& b, Function function) {
  return Tile::Map({a, b}, [=](std::span<const Expr> x) { return function(x[0], x[1]); });
}

}  // namespace

void Sweep::ForEachStep(const std::function<void(const Step&)>& body) const {
  Expr next = range.begin;
  for (const int width : widths) {
    const Expr end = next + (range.end - next) / width * width;
    For({next, end}, width, [&](const Expr& first) { body({first, width}); });
    next = end;
    if (next.known() && range.end.known()) {
      const int rest = *(range.end - next).known();
      if (rest > 0) body({next, rest});
      return;
    }
  }
}

struct Tile::Node {
  Layout layout;
  Sweep sweep;
  Producer produce;
  std::optional<Storage> storage;
  bool stored = false;
  int mark = Marks::CurrentLine();  // A lazy tile's code belongs where the tile was made.
};

Tile::Tile(const Expr& value) : Tile(Layout{}, {value}) {}

Tile::Tile(Layout layout, Sweep sweep, Producer produce)
    : node_(std::make_shared<Node>(Node{std::move(layout), std::move(sweep), std::move(produce)})) {
  if (node_->layout.swept) return;
  node_->sweep = {{0, 1}};
  node_->produce = [registers = At()](const Step&) { return registers; };
}

Tile::Tile(Layout layout, Registers registers)
    : Tile(std::move(layout), {}, [&](const Step&) { return std::move(registers); }) {
  Check(!node_->layout.swept, "a swept tile is not held in registers");
}

Tile Tile::InStorage(const Layout& layout, const Range& range, const Storage& storage) {
  Tile tile(layout, {range}, Reader(storage, layout));
  if (layout.swept) {
    tile.node_->storage = storage;
    tile.node_->stored = true;
  }
  return tile;
}

Tile Tile::Coordinates(const Layout& layout, Axis axis) {
  return Offsets(layout, axis) + Origin(layout, axis);
}

Expr Tile::Origin(const Layout& layout, Axis axis) {
  Primitives& target = Primitives::Current();
  const Expr warp = target.WarpIndex();
  return layout.Origin(axis, warp, target.LaneIndex());
}

Tile Tile::Offsets(const Layout& layout, Axis axis) {
  const Layout along = layout.Only(axis);
  return {along, {WholeAxis(along)}, [=](const Step& step) {
            const Layout unrolled = along.Unrolled(step.count);
            Registers registers(unrolled.RegisterCount());
            for (int i = 0; i < std::ssize(registers); ++i) {
              registers[i] =
                  step.first * (along.swept ? along.swept->stride : 0) + unrolled.OffsetOf(i)[axis];
            }
            return registers;
          }};
}

Tile Tile::Map(const std::vector<Tile>& operands, Function function) {
  const Tile* widest = &operands[0];
  for (const Tile& operand : operands) {
    if (!widest->layout().Covers(operand.layout())) widest = &operand;
  }
  return Map(widest->layout(), widest->sweep(), operands, std::move(function));
}

Tile Tile::Map(const Layout& layout, const Sweep& sweep, std::vector<Tile> operands,
               Function function) {
  for (const Tile& operand : operands) {
    if (layout.Covers(operand.layout())) continue;
    Fail(Fault::kInternal, "a tile of {} does not broadcast to {}", operand.layout().ToText(),
         layout.ToText());
  }
  auto produce = [layout, operands = std::move(operands),
                  function = std::move(function)](const Step& step) {
    std::vector<std::pair<Layout, Registers>> inputs;
    inputs.reserve(operands.size());
    for (const Tile& operand : operands) {
      inputs.emplace_back(operand.layout().Unrolled(step.count), operand.At(step));
    }
    const Layout unrolled = layout.Unrolled(step.count);
    Registers results(unrolled.RegisterCount());
    for (int i = 0; i < std::ssize(results); ++i) {
      Registers arguments;
      for (const auto& [held, registers] : inputs) {
        arguments.push_back(registers[held.RegisterAt(unrolled.OffsetOf(i))]);
      }
      results[i] = function(arguments);
    }
    return results;
  };
  return {layout, sweep, std::move(produce)};
}

Tile Tile::MapInPairs(const std::vector<Tile>& operands, Function function) {
  if (!Primitives::Current().pairs_floats()) return Map(operands, std::move(function));
  // Each operand, spread over the whole layout. That emits nothing.
  const Tile whole = Map(operands, [](std::span<const Expr> x) { return x[0]; });
  std::vector<Tile> spread;
  spread.reserve(operands.size());
  for (const Tile& operand : operands) {
    spread.push_back(Map(whole.layout(), whole.sweep(), {operand},
                         [](std::span<const Expr> x) { return x[0]; }));
  }
  return {whole.layout(), whole.sweep(), [spread, function](const Step& step) {
            std::vector<Registers> inputs;
            inputs.reserve(spread.size());
            for (const Tile& operand : spread) inputs.push_back(operand.At(step));
            const size_t lanes = std::ranges::all_of(inputs, CanPair) ? 2 : 1;
            Registers results;
            for (size_t i = 0; i < inputs[0].size(); i += lanes) {
              Registers arguments;
              for (const Registers& x : inputs)
                arguments.push_back(lanes == 1 ? x[i] : MakeVector({x[i], x[i + 1]}));
              const Expr result = function(arguments);
              for (size_t lane = 0; lane < lanes; ++lane)
                results.push_back(LanesOf(result, lane, 1));
            }
            return results;
          }};
}

const Layout& Tile::layout() const { return node_->layout; }
const Sweep& Tile::sweep() const { return node_->sweep; }

Registers Tile::At(const Step& step) const {
  const int consumer = Marks::Resume(node_->stored ? Marks::CurrentLine() : node_->mark);
  Registers registers = node_->produce(step);
  Marks::Resume(consumer);
  const int expected = layout().Unrolled(step.count).RegisterCount();
  Check(std::ssize(registers) == expected, "a tile gave {} registers, not {}", registers.size(),
        expected);
  return registers;
}

void Tile::Visit(Lifetime lifetime,
                 const std::function<void(const Step&, const Registers&)>& visit) const {
  Node& node = *node_;
  if (!node.storage) node.storage = Primitives::Current().Allocate(Capacity(layout()), lifetime);
  sweep().ForEachStep([&](const Step& step) {
    const Registers registers = At(step);
    if (!node.stored) WriteStep(*node.storage, layout(), step, registers);
    if (visit) visit(step, registers);
  });
  node.stored = true;
  if (!layout().swept) return;
  node.produce = Reader(*node.storage, layout());
  node.sweep.widths = {1};
}

Storage Tile::Keep(Lifetime lifetime) const {
  if (!node_->stored) Visit(lifetime, nullptr);
  return *node_->storage;
}

Tile Tile::Replacing(const Tile& dead) const {
  if (!node_->stored && dead.node_->stored && dead.layout() == layout()) {
    node_->storage = dead.node_->storage;
  }
  return *this;
}

Tile Tile::Fold(Axis axis, Reduction reduction) const {
  const Layout folded = layout().Folded(axis);
  if (!layout().swept) return {folded, FoldRegisters(layout(), At(), folded, reduction)};
  Check(!folded.swept, "a swept tile folds only along its swept axis");
  const int lanes = Primitives::Current().lanes_per_value();
  const Expr identity = Splat(IdentityOf(reduction), lanes);
  std::vector<Variable> totals;
  totals.reserve(folded.RegisterCount());
  for (int i = 0; i < folded.RegisterCount(); ++i) totals.emplace_back(identity);
  Visit(Lifetime::kTurn, [&](const Step& step, const Registers& registers) {
    const Registers part =
        FoldRegisters(layout().Unrolled(step.count), registers, folded, reduction);
    for (size_t i = 0; i < part.size(); ++i) {
      totals[i].Set(Combine(reduction, totals[i].Get(), part[i]));
    }
  });
  return {folded, ValuesOf(totals)};
}

Tile Tile::Reduce(Axis axis, Reduction reduction) const {
  Registers registers = Fold(axis, reduction).At();
  int place = 1;
  for (const Digit& digit : layout().lanes) {
    const int end = place * digit.size;
    for (int mask = place; digit.axis == axis && digit.stride != 0 && mask < end; mask *= 2) {
      for (Expr& value : registers) {
        value = Combine(reduction, value, Primitives::Current().ExchangeLanes(value, mask));
      }
    }
    place = end;
  }
  const auto is_sliced = [&](const Digit& digit) {
    return digit.axis == axis && digit.stride != 0 && digit.size > 1;
  };
  if (std::ranges::any_of(layout().warps, is_sliced)) {
    const std::vector<Registers> slices = Primitives::Current().tiles().FromEachSlice(registers);
    Check(slices.size() > 1, "this routine cannot reduce across warps");
    registers = slices[0];
    for (size_t slice = 1; slice < slices.size(); ++slice) {
      for (size_t i = 0; i < registers.size(); ++i)
        registers[i] = Combine(reduction, registers[i], slices[slice][i]);
    }
  }
  return {layout().Without(axis), std::move(registers)};
}

Tile Tile::When(const Expr& condition, std::function<Tile(const Tile&)> change) const {
  if (condition.known()) return *condition.known() != 0 ? change(*this) : *this;
  return {layout(), sweep(),
          [self = *this, condition, change = std::move(change)](const Step& step) {
            const Registers before = self.At(step);
            const std::vector<Variable> results(before.begin(), before.end());
            If(condition, [&] {
              const Tile computed(self.layout(), self.sweep(),
                                  [&](const Step&) { return Registers(before); });
              const Registers after = change(computed).At(step);
              for (size_t i = 0; i < after.size(); ++i) results[i].Set(after[i]);
            });
            return ValuesOf(results);
          }};
}

Tile operator+(const Tile& a, const Tile& b) { return Map2(a, b, std::plus<Expr>()); }
Tile operator-(const Tile& a, const Tile& b) { return Map2(a, b, std::minus<Expr>()); }
Tile operator/(const Tile& a, const Tile& b) { return Map2(a, b, std::divides<Expr>()); }

Tile operator*(const Tile& a, const Tile& b) {
  return Tile::MapInPairs({a, b}, [](std::span<const Expr> x) { return x[0] * x[1]; });
}

Tile Max(const Tile& a, const Tile& b) {
  return Map2(a, b, [](const Expr& x, const Expr& y) { return Combine(Reduction::kMax, x, y); });
}

Tile Fma(const Tile& a, const Tile& b, const Tile& c) {
  return Tile::MapInPairs({a, b, c}, [](std::span<const Expr> x) { return Fma(x[0], x[1], x[2]); });
}

Tile Exp(const Tile& x, bool coarse) {
  return Tile::Map(
      {x}, [=](std::span<const Expr> e) { return Primitives::Current().Exp(e[0], coarse); });
}

Tile Log(const Tile& x) {
  return Tile::Map({x}, [](std::span<const Expr> e) { return Log(e[0]); });
}

Tile Replace(const Tile& x, float from, float to) {
  return Tile::Map({x}, [=](std::span<const Expr> e) { return Select(e[0] == from, to, e[0]); });
}

TileVariable::TileVariable(Layout layout)
    : layout_(std::move(layout)),
      storage_(Primitives::Current().Allocate(Capacity(layout_), Lifetime::kWarp)) {}

TileVariable::TileVariable(const Tile& initial) : TileVariable(initial.layout()) {
  storage_.type = initial.At()[0].type();
  Set(initial);
}

Tile TileVariable::Get() const { return Tile::InStorage(layout_, WholeAxis(layout_), storage_); }

void TileVariable::Set(const Tile& value) const {
  const Sweep sweep = value.layout().swept ? value.sweep() : Sweep{WholeAxis(layout_)};
  const Tile whole =
      Tile::Map(layout_, sweep, {value}, [](std::span<const Expr> x) { return x[0]; });
  whole.sweep().ForEachStep(
      [&](const Step& step) { WriteStep(storage_, layout_, step, whole.At(step)); });
}

}  // namespace jitattn::tile
