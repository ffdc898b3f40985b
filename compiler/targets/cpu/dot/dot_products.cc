#include "compiler/targets/cpu/dot/dot_products.h"

#include <bit>

#include "compiler/targets/cpu/dot/unpacked_rows.h"
#include "compiler/targets/cpu/packing.h"
#include "compiler/tile/emitter.h"
#include "support/integers.h"

namespace jitattn {
namespace {

using tile::Emitter;
using tile::Expr;
using tile::For;
using tile::Matrix;
using tile::Primitives;
using tile::Registers;
using tile::Step;
using tile::Tile;

constexpr int kMostRowsAtOnce = 4;
constexpr int kMostUnrolled = 16;

// Lane i of the result is the sum of all the lanes of vectors[i]. Only the last steps move anything
// between a vector's 128-bit parts, which is slow.
Expr SumEach(Registers vectors) {
  const int lanes = vectors[0].type().lanes;
  for (int bit = 1; bit < lanes; bit *= 2) {
    const auto half = [&](const Expr& a, const Expr& b, int which) {
      std::vector<int> sources(lanes);
      for (int lane = 0; lane < lanes; ++lane) {
        const int element =
            bit == 1 ? lane / 4 * 4 + lane / 2 % 2 + 2 * which : (lane & ~bit) + bit * which;
        sources[lane] = ((lane & bit) != 0 ? lanes : 0) + element;
      }
      return Emitter::Current().Shuffle(a, b, sources);
    };
    Registers halved;
    for (size_t i = 0; i < vectors.size(); i += 2) {
      const Expr& a = vectors[i];
      const Expr& b = vectors[std::min(i + 1, vectors.size() - 1)];
      const Expr first = half(a, b, 0);
      halved.push_back(first + half(a, b, 1));
    }
    vectors = halved;
  }
  return vectors[0];
}

Expr EveryOther(const Registers& two, int first) {
  std::vector<int> sources(Lanes());
  for (int i = 0; i < Lanes(); ++i) sources[i] = first + 2 * i;
  return Emitter::Current().Shuffle(two[0], two[1], sources);
}

class Products {
 public:
  Products(const DotPlan& plan, const Tile& held, const Matrix& block,
           const AddressChannel& channel)
      : plan_(plan),
        held_(held),
        range_(block.rows),
        width_(block.MostColumns()),
        as_words_(plan.ReadsWords(block.format(), width_)),
        block_(OwnPlane(block), size_),
        channel_(channel) {}

  // Each lane sums its own columns, and the lanes are added last.
  tile::Storage AcrossLanes() const {
    const int at_once =
        std::min<int>(lanes_ / std::bit_ceil<unsigned>(plan_.strip()), kMostRowsAtOnce);
    For({range_.begin / at_once * at_once, range_.end}, at_once, [&](const Expr& place) {
      const Expr first = plan_.Visited({place, at_once}, range_);
      channel_.Progress(2 * size_ / at_once);
      ForEachStrip([&](int top, int height) {
        const Expr totals = SumEach(LaneSums(top, height, first, at_once));
        for (int i = 0; i < height; ++i) {
          Store(at_once == 1 ? Lane(totals, i) : LanesOf(totals, i * at_once, at_once),
                ResultAt(top + i, first));
        }
      });
    });
    return results_;
  }

  // The block's rows are turned to lie along the lanes, so each sum runs through the columns.
  tile::Storage InOrder() const {
    int vectors = std::clamp((lanes_ > 8 ? 24 : 8) / plan_.strip(), 1, 4);
    while (size_ / lanes_ % vectors != 0) --vectors;
    const int chunk = vectors * lanes_;
    const tile::Storage turned =
        Primitives::Current().Allocate(words() * vectors, tile::Lifetime::kTurn);
    For({range_.begin / chunk * chunk, range_.end}, chunk, [&](const Expr& first) {
      For({0, vectors}, 1,
          [&](const Expr& vector) { Turn(first + vector * lanes_, turned.From(vector), vectors); });
      ForEachStrip([&](int top, int height) {
        const OuterSums sums = OrderedSums(top, height, turned, vectors);
        for (int i = 0; i < height; ++i) {
          for (int j = 0; j < vectors; ++j)
            Store(sums.Get(j, i), ResultAt(top + i, first + j * lanes_));
        }
      });
    });
    return results_;
  }

 private:
  int words() const { return as_words_ ? width_ / 2 : width_; }

  Expr ResultAt(int held_row, const Expr& row) const {
    return Advance(results_.Address(held_row * size_ / lanes_), row * tile::kWordBytes);
  }

  void ForEachStrip(const std::function<void(int top, int height)>& body) const {
    for (int top = 0; top < rows_; top += plan_.strip())
      body(top, std::min(plan_.strip(), rows_ - top));
  }

  Registers LaneSums(int top, int height, const Expr& first, int at_once) const {
    const int depth = width_ / lanes_;
    const int in_a_word = as_words_ ? 2 : 1;
    const auto sums = MakeVariables(height * at_once, tile::Splat(0.0F, lanes_));
    const tile::Sweep sweep{{0, depth}, {depth <= kMostUnrolled ? depth : kMostUnrolled / 2}};
    sweep.ForEachStep([&](const Step& step) {
      const UnpackedRows some = block_.At(first, step.first * lanes_, sweep.widths[0] * lanes_);
      const tile::Storage held = held_.Keep().From(step.first * rows_ + top);
      for (int n = 0; n < step.count; n += in_a_word) {
        std::vector<Registers> rights(at_once);
        for (int j = 0; j < at_once; ++j) {
          rights[j] = as_words_ ? Parted(some.ReadWords(j, n * lanes_))
                                : Registers{some.Read(j, n * lanes_, lanes_)};
        }
        for (int half = 0; half < in_a_word; ++half) {
          for (int i = 0; i < height; ++i) {
            const Expr left = held.Read((n + half) * rows_ + i);
            for (int j = 0; j < at_once; ++j) {
              const tile::Variable& sum = sums[i * at_once + j];
              sum.Set(Fma(left, rights[j][half], sum.Get()));
            }
          }
        }
      }
    });
    return ValuesOf(sums);
  }

  // Word w of a vector's worth of rows goes to `to[w * spacing]`.
  void Turn(const Expr& first, const tile::Storage& to, int spacing) const {
    For({0, words()}, lanes_, [&](const Expr& word) {
      channel_.Progress(4 * size_ / lanes_ * words() / lanes_);
      const UnpackedRows some = block_.At(first, as_words_ ? word * 2 : word, lanes_);
      Registers square(lanes_);
      for (int i = 0; i < lanes_; ++i)
        square[i] = as_words_ ? some.ReadWords(i, 0) : some.Read(i, 0, lanes_);
      Transpose(square);
      const tile::Storage window = to.From(word * spacing);
      for (int i = 0; i < lanes_; ++i) window.Write(i * spacing, square[i]);
    });
  }

  OuterSums OrderedSums(int top, int height, const tile::Storage& turned, int vectors) const {
    constexpr int kHeldAtOnce = 4;
    const int parts = as_words_ && plan_.blueprint.pairs == 0 ? 2 : 1;
    const int steps = words() * parts / kHeldAtOnce;
    OuterSums sums(vectors, height, plan_.multiply_add);
    For({0, words() * parts}, kHeldAtOnce, [&](const Expr& place) {
      channel_.Progress(4 * size_ / lanes_ / vectors * CeilDiv(rows_, plan_.strip()) * steps);
      const Expr held = Advance(held_.Keep().Address(place / lanes_ * rows_ + top),
                                place % lanes_ * tile::kWordBytes);
      const tile::Storage window = turned.From(place / parts * vectors);
      for (int n = 0; n < kHeldAtOnce; ++n) {
        Registers across(vectors);
        for (int j = 0; j < vectors; ++j) {
          const Expr words = window.Read(n / parts * vectors + j);
          across[j] = parts == 2 ? Parted(words)[n % 2] : words;
        }
        sums.Add(across, [&](int i) {
          return Load(tile::kF32, Advance(held, (i * lanes_ + n) * tile::kWordBytes));
        });
      }
    });
    return sums;
  }

  const DotPlan& plan_;
  const int lanes_ = plan_.blueprint.lanes;
  const int rows_ = plan_.blueprint.warp_rows();
  const int size_ = plan_.blueprint.block_k;
  const Tile& held_;
  const tile::Range range_;
  const int width_;
  const bool as_words_;
  const UnpackedRows block_;
  const AddressChannel& channel_;
  const tile::Storage results_ =
      Primitives::Current().Allocate(rows_ * size_ / lanes_, tile::Lifetime::kTurn);
};

}  // namespace

Tile HoldRows(const DotPlan& plan, const Matrix& matrix, const tile::Layout& layout,
              const ElementFormat& streamed) {
  const Blueprint& blueprint = plan.blueprint;
  const int lanes = blueprint.lanes;
  const int rows = blueprint.warp_rows();
  const bool pairs = blueprint.pairs != 0;
  const bool parted =
      pairs || (blueprint.ordered == 0 && plan.ReadsWords(streamed, matrix.MostColumns()));
  const int vectors = matrix.MostColumns() / lanes;
  const tile::Storage storage =
      Primitives::Current().Allocate(vectors * rows, tile::Lifetime::kWarp);
  For({0, rows}, 1, [&](const Expr& index) {
    const Matrix row = matrix.Row(Min(index, matrix.rows.end - 1));
    const auto read = [&](const Expr& vector) {
      return row.contiguous_rows()
                 ? row.Read(0, vector * lanes, lanes)
                 : row.Read(0, vector * lanes + Primitives::Current().LaneIndex());
    };
    For({0, vectors}, parted ? 2 : 1, [&](const Expr& vector) {
      if (!parted) return storage.Write(vector * rows + index, read(vector));
      const Registers two = {read(vector), read(vector + 1)};
      if (pairs)
        return storage.Write(vector / 2 * rows + index,
                             Joined(EveryOther(two, 0), EveryOther(two, 1)));
      for (int half = 0; half < 2; ++half)
        storage.Write((vector + half) * rows + index, EveryOther(two, half));
    });
  });
  return Tile::InStorage(layout, {0, vectors}, storage);
}

tile::Storage DotProducts(const DotPlan& plan, const Tile& held, const Matrix& block,
                          const AddressChannel& channel) {
  const Products products(plan, held, block, channel);
  return plan.blueprint.ordered != 0 ? products.InOrder() : products.AcrossLanes();
}

}  // namespace jitattn
