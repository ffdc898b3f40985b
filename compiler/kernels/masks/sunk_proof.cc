#include "compiler/kernels/masks/sunk_proof.h"

#include "compiler/kernels/masks/mask_row.h"
#include "compiler/kernels/masks/surveyor.h"
#include "compiler/tile/emitter.h"
#include "compiler/tile/math.h"
#include "support/integers.h"

namespace jitattn::kernels {
namespace {

using tile::Expr;
using tile::Matrix;
using tile::Range;
using tile::Variable;

constexpr float kLowestWitness = -1024;

// The reach is kOfQueries x kOfKeys + kAdded. Each is kept as SizeBits.
enum Magnitude : uint8_t { kOfQueries, kOfKeys, kAdded };

Expr AsFloat(const Expr& bits) { return Bitcast(bits, bits.type().With(tile::Scalar::kF32)); }

Expr MagnitudeAddress(const Surveyor& surveyor, const Expr& measurer, int which) {
  return Advance(surveyor.map().magnitudes, (measurer * kMagnitudes + which) * tile::kWordBytes);
}

// No row is longer than this. Each lane keeps the most that its columns add to any row.
Expr LongestRow(const Surveyor& surveyor, const Matrix& matrix) {
  // More than all the squares that underflow.
  constexpr float kLost = 1e-30F;
  const int rows_at_once = surveyor.is_simd() ? 1 : 4;
  const int lanes = surveyor.lanes();
  const Variable most = surveyor.ForEachLane(0);
  For(matrix.rows, rows_at_once, [&](const Expr& first) {
    std::vector<std::pair<Matrix, Variable>> rows;
    rows.reserve(rows_at_once);
    for (int i = 0; i < rows_at_once; ++i)
      rows.emplace_back(matrix.Row(Min(first + i, matrix.rows.end - 1)),
                        surveyor.ForEachLane(0.0F));
    const tile::Sweep columns{{0, CeilDiv(matrix.MostColumns(), lanes)}, {4, 1}};
    columns.ForEachStep([&](const tile::Step& step) {
      for (const auto& [row, squares] : rows) {
        for (int i = 0; i < step.count; ++i) {
          const Expr value = surveyor.Read(row, 0, (step.first + i) * lanes, matrix.columns.end);
          squares.Set(Fma(value, value, squares.Get()));
        }
      }
    });
    for (const auto& [row, squares] : rows) most.Set(Max(most.Get(), SizeBits(squares.Get())));
  });
  const Expr square = surveyor.Combined(AsFloat(most.Get()), std::plus<Expr>()) + kLost;
  return tile::Emitter::Current().Op("llvm.intr.sqrt", tile::kF32, {square});
}

class Magnitudes {
 public:
  Magnitudes(const Surveyor& surveyor, const Arguments& arguments)
      : surveyor_(surveyor), arguments_(arguments) {}

  void AddQueries(const WorkItem& item) const {
    const Expr head = item.HeadOf(0);
    const Sequence& sequence = item.sequence;
    Raise(kOfQueries, LongestRow(surveyor_, item.QueryRows(Operand::kQ)) * item.ScoreScale(head));
    if (arguments_.Has(Operand::kSlopes)) {
      const auto size = [](const Expr& count) { return Abs(Cast(count, tile::Scalar::kF32)); };
      Raise(kAdded, arguments_.PerHead(Operand::kSlopes, sequence.batch, head) *
                        (size(sequence.query_count) + size(sequence.key_count) +
                         size(sequence.q_offset())));
    }
    if (!arguments_.signature().backward) return;
    RequireFinite(LongestRow(surveyor_, item.QueryRows(Operand::kDOut)) * item.OutputScale(head));
    RequireFinite(LongestRow(surveyor_, item.QueryRows(Operand::kOut)));
    const auto is_bad = [&](const Expr& row) {
      const Expr lse = IsNan(item.QueryRows(Operand::kLse).Read(row, 0));
      if (!arguments_.Has(Operand::kDLse)) return lse;
      return lse | IsNan(item.QueryRows(Operand::kDLse).Read(row, 0) * 0.0F);
    };
    RequireFinite(Select(AnyAmong({0, item.rows.size()}, is_bad), NAN, 0.0F));
  }

  void AddKeys(const WorkItem& item) const {
    Raise(kOfKeys, LongestRow(surveyor_, item.KeyRows(Operand::kK, item.rows)));
    RequireFinite(LongestRow(surveyor_, item.KeyRows(Operand::kV, item.rows)));
  }

  void Write() const {
    InOneLane([&] {
      for (int i = 0; i < kMagnitudes; ++i)
        Store(sizes_[i].Get(), MagnitudeAddress(surveyor_, surveyor_.index(), i));
    });
  }

 private:
  void Raise(Magnitude which, const Expr& value) const {
    sizes_[which].Set(Max(sizes_[which].Get(), SizeBits(value)));
  }
  void RequireFinite(const Expr& value) const { Raise(kAdded, value * 0.0F); }

  const Surveyor& surveyor_;
  const Arguments& arguments_;
  const std::vector<Variable> sizes_ = tile::MakeVariables(kMagnitudes, 0);
};

Expr Reach(const Surveyor& surveyor) {
  const Expr& measurers = surveyor.map().measurers;
  const auto sizes = tile::MakeVariables(kMagnitudes, 0);
  const int lanes = surveyor.is_simd() ? 1 : surveyor.lanes();
  tile::For({0, measurers}, lanes, [&](const Expr& first) {
    const Expr own =
        lanes == 1 ? first : Min(first + tile::Primitives::Current().LaneIndex(), measurers - 1);
    for (int i = 0; i < kMagnitudes; ++i)
      sizes[i].Set(Max(sizes[i].Get(), Load(tile::kI32, MagnitudeAddress(surveyor, own, i))));
  });
  const auto largest = [&](Magnitude which) {
    const Expr size = sizes[which].Get();
    return AsFloat(lanes == 1 ? size : surveyor.Greatest(size));
  };
  const Expr of_queries = largest(kOfQueries);
  const Expr of_keys = largest(kOfKeys);
  return of_queries * of_keys + largest(kAdded);
}

// No witness comes before `first_lit`.
Expr AllHaveWitnesses(const Surveyor& surveyor, const Arguments& arguments, const WorkItem& item,
                      const Expr& first_lit) {
  const Regions limits = surveyor.LimitsOf(item);
  const Variable query(item.rows.begin);
  const Variable found(tile::Bool(true));
  tile::While([&] { return found.Get() & (query.Get() < item.rows.end); },
              [&] {
                const Expr at = query.Get();
                const auto is_witness = [&](const Expr& key) {
                  const auto read = [&](Operand operand) {
                    return item.QueryRows(operand).Read(at - item.rows.begin, key);
                  };
                  const Expr high = read(Operand::kBias) - kLowestWitness >= 0.0F;
                  return arguments.Has(Operand::kMask) ? high & (read(Operand::kMask) != 0.0F)
                                                       : high;
                };
                const Range seen = limits.KeysSeenByAny({at, at + 1});
                found.Set(AnyAmong({Max(seen.begin, first_lit), seen.end}, is_witness));
                query.Set(at + 1);
              });
  return found.Get();
}

void HideInRow(const Surveyor& surveyor, const Arguments& arguments, const WorkItem& item) {
  const MaskRow row(surveyor.map(), item.sequence, item.HeadOf(0), item.rows.begin);
  const Range cells = MaskRow::CellsOver({0, item.sequence.key_count});
  const Variable sunk(0);
  const Variable first_lit(static_cast<int>(kMaxExtent));
  For(cells, 1, [&](const Expr& cell) {
    const Expr marks = Load(tile::kI32, row.MarksAddress(cell));
    sunk.Set(sunk.Get() | MaskRow::OnlySunk(marks));
    for (int square = 0; square < kKeysInACell / kMapBlock; ++square) {
      const Expr lit = (marks >> square * kBitsForASquare & kLit) != 0;
      const Expr key = cell * kKeysInACell + square * kMapBlock;
      first_lit.Set(Select(lit, Min(first_lit.Get(), key), first_lit.Get()));
    }
  });
  If(sunk.Get() != 0, [&] {
    If(AllHaveWitnesses(surveyor, arguments, item, first_lit.Get()), [&] {
      // Twice what exact arithmetic needs, which leaves room for any rounding.
      const Expr weightless = 2 * kLowestWitness - Reach(surveyor) * 4.0F;
      InOneLane([&] {
        For(cells, 1, [&](const Expr& cell) {
          const Expr marks = Load(tile::kI32, row.MarksAddress(cell));
          const Expr proved = Load(tile::kF32, row.HighestSunkAddress(cell)) < weightless;
          Store(Select(proved, marks & ~InEverySquare(kSunk), marks), row.MarksAddress(cell));
        });
      });
    });
  });
}

}  // namespace

void WriteMagnitudes(const KernelContext& context) {
  Surveyor::ForEach(context, [&](const Surveyor& surveyor) {
    If(surveyor.IsStamped(), [&] {
      const Magnitudes magnitudes(surveyor, context.arguments);
      surveyor.ForEachItem(kMeasuredRows, /*transposed=*/false, 1,
                           [&](const WorkItem& item, const Expr&) { magnitudes.AddQueries(item); });
      surveyor.ForEachItem(kMeasuredRows, /*transposed=*/true, 1,
                           [&](const WorkItem& item, const Expr&) { magnitudes.AddKeys(item); });
      magnitudes.Write();
    });
  });
}

void HideSunkSquares(const KernelContext& context) {
  Surveyor::ForEach(context, [&](const Surveyor& surveyor) {
    If(surveyor.index() == 0, [&] { surveyor.Stamp(false); });
    surveyor.ForEachItem(
        kMapBlock, /*transposed=*/false, 1,
        [&](const WorkItem& item, const Expr&) { HideInRow(surveyor, context.arguments, item); });
  });
}

}  // namespace jitattn::kernels
