#include "compiler/targets/cpu/cpu_relay.h"

#include "compiler/targets/cpu/lookahead.h"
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
using tile::Range;
using tile::Step;

void Pause() {
#ifdef __x86_64__
  Emitter::Current().Intrinsic("llvm.x86.sse2.pause", {}, {});
#endif
}

// The vectors across a microkernel, and the rows down it. Sixteen registers hold 2 x 6 sums, and
// the thirty-two that go with wider lanes hold 4 x 6.
int MostVectors(const Blueprint& blueprint) { return blueprint.lanes > 8 ? 4 : 2; }
constexpr int kRows = 6;

}  // namespace

Expr CpuRelay::TakeTicket(const Expr& counter) { return Emitter::Current().FetchAdd(1, counter); }

void CpuRelay::AwaitCount(const Expr& counter, const Expr& least) {
  tile::While([&] { return Emitter::Current().LoadAcquiring(counter) < least; }, Pause);
}

void CpuRelay::PublishCount(const Expr& counter, const Expr& count) {
  Emitter::Current().StoreReleasing(count, counter);
}

void CpuRelay::Hold(const Matrix& held) {
  const bool pairs = blueprint_.pairs != 0;
  held_ = ScratchLike(held, CeilDiv(blueprint_.block_q, pairs ? 2 : 1), held.MostColumns());
  const int columns = RoundUp(held.MostColumns(), Lanes());
  if (columns > held.MostColumns()) {
    For({0, CeilDiv(blueprint_.block_q, pairs ? 2 : 1)}, 1,
        [&](const Expr& row) { held_.Write(row, columns - Lanes(), tile::Splat(0.0F, Lanes())); });
  }
  if (pairs) {
    PairRows(held, held_);
  } else {
    For(held.rows, 1, [&](const Expr& row) { CopyRow(held.Row(row), held_.Row(row)); });
  }
  pool_ = ScratchLike(held, blueprint_.block_k + kRows, CeilDiv(blueprint_.block_q, pairs ? 2 : 1));
  spans_ = Primitives::Current()
               .Allocate(CeilDiv(2 * blueprint_.warps, Lanes()), tile::Lifetime::kTurn)
               .Address(0);
}

Expr CpuRelay::SpanOf(const Expr& warp, int end) const {
  return Advance(spans_, (warp * 2 + end) * tile::kWordBytes);
}

void CpuRelay::Give(const std::optional<tile::Tile>& operand) {
  const Expr warp = Primitives::Current().WarpIndex();
  const Range given = operand ? operand->sweep().range : Range{0, 0};
  Store(given.begin, SpanOf(warp, 0));
  Store(given.end, SpanOf(warp, 1));
  Matrix mine = pool_;
  if (blueprint_.pairs != 0) {
    mine.dtype = DType::kBF16;
    mine.row_stride = pool_.row_stride * 2;
  }
  mine = mine.At(0, warp * blueprint_.warp_rows());
  const int height = blueprint_.warp_rows() / Lanes();
  const auto fill = [&](const Range& rows, const tile::Tile::Producer& produce) {
    For(rows, 1, [&](const Expr& row) {
      const tile::Registers vectors = produce({row});
      for (int i = 0; i < height; ++i) mine.Write(row, i * Lanes(), vectors[i]);
    });
  };
  const auto zeros = [&](const Step&) {
    return tile::Registers(height, tile::Splat(0.0F, Lanes()));
  };
  fill({0, given.begin}, zeros);
  if (operand) fill(given, [&](const Step& step) { return operand->At(step); });
  fill({given.end, blueprint_.block_k + kRows}, zeros);
}

// From the first warp that gave any of these rows to the last.
Range CpuRelay::DepthsFor(const Range& rows) const {
  const int each = blueprint_.warp_rows();
  const tile::Variable begin(blueprint_.block_q);
  const tile::Variable end(0);
  For({0, (held_.rows.end + (each - 1)) / each}, 1, [&](const Expr& warp) {
    const Expr gave = (Load(tile::kI32, SpanOf(warp, 0)) < rows.end) &
                      (Load(tile::kI32, SpanOf(warp, 1)) > rows.begin);
    begin.Set(Select(gave, Min(begin.Get(), warp * each), begin.Get()));
    end.Set(Select(gave, warp * each + each, end.Get()));
  });
  const Range depths = held_.rows.Intersect({begin.Get(), end.Get()});
  if (blueprint_.pairs == 0) return depths;
  return PairsOver({depths.begin, Select(depths.begin < depths.end, depths.end, 0)});
}

void CpuRelay::Microkernel(const Matrix& totals, const Expr& first, const Step& vectors,
                           const Range& depths) const {
  const int lanes = Lanes();
  const Matrix to = totals.At(first, vectors.first * lanes);
  const Matrix left = pool_.At(first, 0);
  const Matrix right = held_.At(0, vectors.first * lanes);
  for (int i = 0; i < kRows; ++i) {
    for (int j = 0; j < vectors.count * lanes; j += kLineBytes / tile::kWordBytes)
      Prefetch(to.Address(i, j), CacheLevel::kSecond);
  }
  const OuterSums sums(vectors.count, kRows, multiply_add_);
  const auto step = [&](const Expr& depth) {
    tile::Registers across(vectors.count);
    for (int j = 0; j < vectors.count; ++j)
      across[j] = right.At(depth, 0).Read(0, j * lanes, lanes);
    sums.Add(across, [&](int i) { return left.At(0, depth).Read(i, 0); });
  };
  WalkInTwos({Cast(depths.begin, tile::Scalar::kI64), Cast(depths.end, tile::Scalar::kI64)}, step);
  for (int i = 0; i < kRows; ++i) {
    If(first + i < totals.rows.end, [&] {
      for (int j = 0; j < vectors.count; ++j)
        to.Write(i, j * lanes, to.Read(i, j * lanes, lanes) + sums.Get(j, i));
    });
  }
}

void CpuRelay::AddTo(const Matrix& totals, const std::function<void()>& await_turn) {
  await_turn();
  const tile::Sweep across{{0, CeilDiv(held_.MostColumns(), Lanes())}, {MostVectors(blueprint_)}};
  For(totals.rows, kRows, [&](const Expr& first) {
    const Range depths = DepthsFor({first, first + kRows});
    If(depths.begin < depths.end, [&] {
      across.ForEachStep([&](const Step& vectors) { Microkernel(totals, first, vectors, depths); });
    });
  });
}

}  // namespace jitattn
