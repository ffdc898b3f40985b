#include "compiler/targets/amd/matrix/matrix_tiles.h"

#include "compiler/targets/amd/lds/lds_ring.h"
#include "compiler/targets/amd/packing.h"
#include "support/integers.h"

namespace jitattn::amd {
namespace {

using tile::Axis;
using tile::Expr;
using tile::Layout;
using tile::Matrix;
using tile::Registers;
using tile::Tile;

// Calls `visit` with the first register, the row and the column of each of this lane's runs.
void ForEachRun(const Layout& layout,
                const std::function<void(int, const Expr&, const Expr&)>& visit) {
  tile::Primitives& target = tile::Primitives::Current();
  const auto [axis, run, stride] = layout.registers[0];
  const Expr row = layout.Origin(Axis::kRow, target.WarpIndex(), target.LaneIndex());
  const Expr column = layout.Origin(axis, target.WarpIndex(), target.LaneIndex());
  for (int i = 0; i < layout.RegisterCount(); i += run) {
    const tile::Position offset = layout.OffsetOf(i);
    visit(i, row + offset[Axis::kRow], column + offset[axis]);
  }
}

// Keeps a few reads of LDS ahead of the products that use them: enough to hide their latency, and
// no more, since each takes four registers.
void InterleaveReads(int reads, int products, int id) {
  constexpr int kReadsAhead = 3;
  gcn::ScheduleNext(gcn::Unit::kLdsRead, std::min(kReadsAhead, reads), id);
  for (int read = 0; read < reads; ++read) {
    const int due = (read + 1) * products / reads - read * products / reads;
    if (due > 0) gcn::ScheduleNext(gcn::Unit::kMatrix, due, id);
    if (read + kReadsAhead < reads) gcn::ScheduleNext(gcn::Unit::kLdsRead, 1, id);
  }
}

// Keeps what `change` does to the registers only if the condition holds.
void ChangeIf(const Expr& condition, Registers& registers, const std::function<void()>& change) {
  const std::vector<tile::Variable> results(registers.begin(), registers.end());
  If(condition, [&] {
    change();
    for (size_t i = 0; i < results.size(); ++i) results[i].Set(registers[i]);
  });
  registers = ValuesOf(results);
}

}  // namespace

Layout MatrixTiles::ProductLayout(Axis axis, int extent) const {
  const Blueprint& blueprint = plan_.blueprint;
  const int run = axis == Axis::kColumn ? MatrixPlan::kColumnRun : plan_.run;
  const int round = plan_.groups * run;
  return {.registers = {{axis, run, 1},
                        {axis,
                         CeilDiv(axis == Axis::kColumn  ? plan_.width
                                 : axis == Axis::kDepth ? plan_.depth
                                                        : extent,
                                 round),
                         round},
                        {Axis::kRow, blueprint.warp_rows() / blueprint.square, blueprint.square}},
          .lanes = {{Axis::kRow, blueprint.square, 1}, {axis, plan_.groups, run}},
          .warps = {{Axis::kRow, blueprint.warps, blueprint.warp_rows()}}};
}

Tile MatrixTiles::LoadOperand(const Matrix& matrix) {
  Layout layout = ProductLayout(matrix.column_axis, plan_.depth);
  const RowReader reader(matrix, /*near=*/false);
  Registers words;
  ForEachRun(layout, [&](int, const Expr& row, const Expr& column) {
    const Registers run =
        Repack(plan_.chip, reader.Read(row, column, plan_.run), matrix.dtype, plan_.held_dtype);
    words.insert(words.end(), run.begin(), run.end());
  });
  layout.registers[0].size = plan_.fragments.words();
  return {layout, plan_.fragments.AsOperand(words)};
}

void MatrixTiles::Store(const Tile& tile, const Matrix& matrix) {
  constexpr int kRun = MatrixPlan::kColumnRun;
  const bool whole_runs =
      matrix.width > 0 ? plan_.aligned : matrix.columns.end.known().value_or(1) % kRun == 0;
  if (!tile.layout().Has(matrix.column_axis) || !matrix.contiguous_rows() ||
      matrix.column_axis == Axis::kStream || !whole_runs) {
    return Scatter(tile, matrix);
  }
  const Registers values = tile.At();
  ForEachRun(tile.layout(), [&](int first, const Expr& row, const Expr& column) {
    If((row < matrix.rows.end) & (column < matrix.columns.end), [&] {
      const Registers words =
          Pack(plan_.chip, std::span(values).subspan(first, kRun), matrix.dtype, Values::kAny);
      tile::Store(gcn::Joined(words), matrix.Address(row, column), SizeOf(matrix.dtype));
    });
  });
}

std::unique_ptr<tile::Channel> MatrixTiles::Open(const tile::Stream& stream) {
  return std::make_unique<LdsRing>(stream, plan_, block_);
}

void MatrixTiles::Settle() { gcn::SyncBlock(); }

tile::PendingTile MatrixTiles::Mma(const Tile& left, const Matrix& right,
                                   const std::optional<Tile>& addend) {
  const bool weights = left.layout().Has(right.row_axis);
  const LdsImage image(plan_, /*transposed=*/weights);
  const Layout layout = ProductLayout(weights ? right.column_axis : right.row_axis, image.slots());
  const Registers b = weights
                          ? plan_.fragments.AsOperand(Pack(plan_.chip, (left * weight_gain()).At(),
                                                           plan_.weights(), Values::kTame))
                          : left.At();
  Registers c = addend ? addend->At() : Registers(layout.RegisterCount(), 0.0F);
  MultiplyImage(image, right.data + (weights ? plan_.ImageBytes(plan_.depth) : 0), b, c, weights);
  return Tile(layout, c);
}

tile::PendingTile MatrixTiles::Product(const Matrix& left, const Matrix& right,
                                       const Tile& addend) {
  const Blueprint& blueprint = plan_.blueprint;
  const LdsImage rows(plan_, left);
  const Expr mine =
      left.data + tile::Primitives::Current().WarpIndex() * (blueprint.warp_rows() * kChunkBytes);
  Registers b;
  for (int slot = 0; slot < blueprint.warp_rows(); slot += blueprint.square) {
    for (int chunk = 0; chunk < rows.chunks(); chunk += plan_.groups) {
      std::ranges::copy(rows.Read(mine, slot, chunk), std::back_inserter(b));
    }
  }
  gcn::ScheduleNext(gcn::Unit::kLdsRead, b.size() / gcn::kChunkWords, 0);
  Registers c = addend.At();
  MultiplyImage(LdsImage(plan_, right), right.data, b, c, /*weights=*/false);
  return Tile(addend.layout(), c);
}

void MatrixTiles::MultiplyImage(const LdsImage& image, const Expr& start, const Registers& b,
                                Registers& c, bool weights) const {
  const int side = plan_.blueprint.square;
  const int strips = plan_.blueprint.warp_rows() / side;
  const int squares = image.slots() / side;
  const int round = plan_.fragments.words();
  const int depth = image.chunks() / plan_.groups * round;  // In a lane's words.
  const MatrixInstruction instruction =
      plan_.fragments.Instruction(weights ? plan_.transposed_dtype : plan_.plain_dtype,
                                  weights ? plan_.weights() : plan_.held_dtype, depth);
  const int step = std::max(instruction.words, round);
  std::vector<SubnormalWatch> watches;
  if (plan_.flushes()) watches.assign(squares, SubnormalWatch());
  for (int k = 0; k < depth; k += step) {
    for (int n = 0; n < squares; ++n) {
      Registers a;
      for (int word = k; word < k + step; word += round) {
        const Registers chunk = image.Read(start, n * side, word / round * plan_.groups);
        a.insert(a.end(), chunk.begin(), chunk.end());
      }
      if (plan_.flushes()) watches[n].See(a);
      for (int m = 0; m < strips; ++m) {
        for (int word = 0; word < step; word += instruction.words) {
          instruction.Accumulate(
              std::span(c).subspan((m * squares + n) * instruction.sums, instruction.sums),
              std::span(a).subspan(word, instruction.words),
              std::span(b).subspan(m * depth + k + word, instruction.words));
        }
      }
    }
  }
  InterleaveReads(squares * depth / gcn::kChunkWords, strips * squares * depth / instruction.words,
                  weights ? 1 : 0);
  if (plan_.flushes()) RestoreFlushed(instruction, image, start, watches, b, c, weights);
}

void MatrixTiles::RestoreFlushed(const MatrixInstruction& mfma, const LdsImage& image,
                                 const Expr& start, const std::vector<SubnormalWatch>& squares,
                                 const Registers& b, Registers& c, bool weights) const {
  const size_t strips = plan_.blueprint.warp_rows() / mfma.square;
  const size_t depth = b.size() / strips;
  const auto strip = [&](size_t m) { return std::span(b).subspan(m * depth, depth); };
  const auto square = [&](size_t n) {
    // Read anew, so that the usual path keeps none of it in registers.
    const Expr from = gcn::Opaque(start);
    Registers a;
    for (int chunk = 0; chunk < image.chunks(); chunk += plan_.groups) {
      std::ranges::copy(image.Read(from, n * mfma.square, chunk), std::back_inserter(a));
    }
    return a;
  };
  const auto add = [&](size_t m, size_t n, const Registers& a, Part of_a, Part of_b) {
    const auto sums = std::span(c).subspan((m * squares.size() + n) * mfma.sums, mfma.sums);
    AddPartialProduct(mfma, sums, a, of_a, strip(m), of_b);
  };
  // All before the first branch, or LLVM would keep the words and watch them after it.
  Registers seen;
  std::ranges::transform(squares, std::back_inserter(seen), &SubnormalWatch::SawAny);
  for (size_t n = 0; n < squares.size(); ++n) {
    ChangeIf(seen[n], c, [&] {
      const Registers a = square(n);
      for (size_t m = 0; m < strips; ++m) add(m, n, a, Part::kSubnormal, Part::kNormal);
    });
  }
  // With their gain, weights that are still subnormal are too small for plain f16 to hold.
  if (weights) return;
  for (size_t m = 0; m < strips; ++m) {
    SubnormalWatch watch;
    watch.See(strip(m));
    ChangeIf(watch.SawAny(), c, [&] {
      for (size_t n = 0; n < squares.size(); ++n) {
        const Registers a = square(n);
        for (const Part of_a : {Part::kNormal, Part::kSubnormal})
          add(m, n, a, of_a, Part::kSubnormal);
      }
    });
  }
}

}  // namespace jitattn::amd
