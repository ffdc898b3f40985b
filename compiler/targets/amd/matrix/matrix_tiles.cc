#include "compiler/targets/amd/matrix/matrix_tiles.h"

#include "compiler/targets/amd/matrix/multiplier.h"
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
void ForEachRun(const Layout& layout, int run,
                const std::function<void(int, const Expr&, const Expr&)>& visit) {
  const Axis axis = layout.registers[0].axis;
  tile::Primitives& target = tile::Primitives::Current();
  // Or what a load has made of it would be kept through the loop, for a store.
  const Expr lane = gcn::Opaque(target.LaneIndex());
  const Expr row = layout.Origin(Axis::kRow, target.WarpIndex(), lane);
  const Expr column = layout.Origin(axis, target.WarpIndex(), lane);
  for (int i = 0; i < layout.RegisterCount(); i += run) {
    const tile::Position offset = layout.OffsetOf(i);
    visit(i, row + offset[Axis::kRow], column + offset[axis]);
  }
}

int SumsInASquare(const MatrixPlan& plan) { return plan.blueprint.square / plan.groups; }

// Where several products start from zero, LLVM 21 holds a square of zeros in scalar registers, and
// copies it in each turn of the loop. These take no scalar register, and may outlast the loop.
Registers HiddenZeros(const MatrixPlan& plan) {
  Registers zeros(SumsInASquare(plan), 0.0F);
  if (plan.chip.cdna == 0 || plan.blueprint.waves == 1 || plan.in_f32()) return zeros;
  for (size_t i = 0; i < zeros.size(); i += 2)
    std::ranges::copy(gcn::Parted(Bitcast(gcn::Opaque(int64_t{0}), {tile::Scalar::kF32, 2})),
                      &zeros[i]);
  return zeros;
}

}  // namespace

bool MatrixTiles::in_lockstep() const {
  return plan_.blueprint.slices > 1 || plan_.blueprint.stagger != 0;
}

Layout MatrixTiles::LayoutOf(Axis axis, int extent, int run, int turn) const {
  const Blueprint& blueprint = plan_.blueprint;
  const int round = plan_.groups * run;
  const int own = turn > 0 ? turn : RoundUp(extent, round);
  const int all = turn > 0 ? turn * blueprint.slices : own;
  return {.registers = {{axis, run, 1},
                        {axis, own / round, round},
                        {axis, CeilDiv(extent, all), all},
                        {Axis::kRow, plan_.strips(), blueprint.square}},
          .lanes = {{Axis::kRow, blueprint.square, 1}, {axis, plan_.groups, run}},
          .warps = {{axis, blueprint.slices, blueprint.slices > 1 ? turn : 0},
                    {Axis::kRow, blueprint.warps / blueprint.slices, blueprint.warp_rows()}}};
}

Layout MatrixTiles::ProductLayout(Axis axis, int extent) const {
  if (axis == Axis::kStream) return LayoutOf(axis, extent, plan_.run, 0);
  return LayoutOf(axis, plan_.Columns(axis), plan_.column_run, plan_.granule);
}

std::vector<Registers> MatrixTiles::FromEachSlice(const Registers& values) {
  const int slices = plan_.blueprint.slices;
  const int wave_bytes = plan_.chip.lanes() * kChunkBytes;
  const Expr own = plan_.exchange_start() + block_.member * kChunkBytes;
  const Expr first_slice = own - plan_.Slice() * wave_bytes;
  Registers padded = values;
  padded.resize(RoundUp<size_t>(values.size(), gcn::kChunkWords), 0.0F);
  std::vector<Registers> all(slices);
  for (int first = 0; first < std::ssize(padded); first += plan_.exchanged_words) {
    const int words = std::min<int>(plan_.exchanged_words, std::ssize(padded) - first);
    const int stride = block_.size * gcn::kWordBytes;
    // Another slice may still be reading the last exchange.
    gcn::SyncBlock();
    for (int i = 0; i < words; i += gcn::kChunkWords)
      gcn::StoreLds(own + i * stride, std::span(padded).subspan(first + i, gcn::kChunkWords));
    gcn::SyncBlock();
    for (int i = 0; i < words; i += gcn::kChunkWords) {
      for (int slice = 0; slice < slices; ++slice) {
        const Expr address = first_slice + (i * stride + slice * wave_bytes);
        for (const Expr& word : gcn::LoadLds(address, gcn::kChunkWords))
          all[slice].push_back(Bitcast(word, tile::kF32));
      }
    }
  }
  for (Registers& each : all) each.resize(values.size());
  return all;
}

Registers MatrixTiles::SumOfSlices(const Registers& values) {
  return plan_.blueprint.slices == 1 ? values : SumByHalves(FromEachSlice(values));
}

Tile MatrixTiles::LoadOperand(const Matrix& matrix) {
  const Axis axis = matrix.column_axis;
  Layout layout = LayoutOf(axis, plan_.Columns(axis), plan_.run, plan_.round());
  const RowReader reader(matrix, /*near=*/false);
  Registers words;
  ForEachRun(layout, plan_.run, [&](int, const Expr& row, const Expr& column) {
    const Registers run =
        Repack(plan_.chip, reader.Read(row, column, plan_.run), matrix.dtype, plan_.held_dtype);
    words.insert(words.end(), run.begin(), run.end());
  });
  layout.registers[0].size = plan_.fragments.words();
  return {layout, plan_.fragments.AsOperand(words)};
}

// Where all the rows share one, each lane reads one element of it, for the others to ask.
Tile MatrixTiles::Load(const Matrix& matrix, const Layout& layout) {
  if (matrix.column_axis != Axis::kStream || layout.Has(matrix.row_axis))
    return Gather(matrix, layout);
  const int lanes = plan_.chip.lanes();
  const Layout spread{
      .registers = {{Axis::kStream, CeilDiv(layout.Extent(Axis::kStream), lanes), lanes}},
      .lanes = {{Axis::kStream, lanes, 1}}};
  const Registers elements = Gather(matrix, spread).At();
  const Expr own = Tile::Origin(layout, Axis::kStream) * gcn::kWordBytes;
  return Tile::Map({Tile::Offsets(layout, Axis::kStream)}, [&](std::span<const Expr> offset) {
    const int on = static_cast<int>(*offset[0].known());
    const Expr word = Bitcast(elements[on / lanes], tile::kI32);
    return Bitcast(gcn::Call("ds.bpermute", tile::kI32, {own + on % lanes * gcn::kWordBytes, word}),
                   tile::kF32);
  });
}

void MatrixTiles::Store(const Tile& tile, const Matrix& matrix) {
  const int run = std::min(plan_.column_run, kChunkBytes / 2);
  const bool whole_runs =
      matrix.width > 0 ? plan_.aligned : matrix.columns.end.known().value_or(1) % run == 0;
  if (!tile.layout().Has(matrix.column_axis) || !matrix.contiguous_rows() ||
      matrix.column_axis == Axis::kStream || !whole_runs) {
    return Scatter(tile, matrix);
  }
  const Registers values = tile.At();
  ForEachRun(tile.layout(), run, [&](int first, const Expr& row, const Expr& column) {
    If((row < matrix.rows.end) & (column < matrix.columns.end), [&] {
      const Registers words =
          Pack(plan_.chip, std::span(values).subspan(first, run), matrix.dtype, Values::kAny);
      tile::Store(gcn::Joined(words), matrix.Address(row, column), SizeOf(matrix.dtype));
    });
  });
}

// In f32, the diagonal of each strip's product with itself, which Multiplier would round alike.
Tile MatrixTiles::RowDots(const Matrix& left, const Matrix& right) {
  if (!plan_.in_f32()) return TileKind::RowDots(left, right);
  const Registers a = LoadOperand(left).At();
  const Registers b = LoadOperand(right).At();
  const MatrixInstruction instruction = plan_.fragments.Instruction(DType::kF32, DType::kF32, 1);
  const int square = plan_.blueprint.square;
  const int rows = plan_.fragments.adjacent_rows;
  const Expr lane = tile::Primitives::Current().LaneIndex();
  const size_t depth = a.size() / plan_.strips();
  Registers dots;
  for (size_t first = 0; first < a.size(); first += depth) {
    std::vector<Registers> chains(kChains / plan_.blueprint.slices,
                                  Registers(instruction.sums, 0.0F));
    for (size_t word = 0; word < depth; ++word) {
      instruction.Accumulate(chains[word / gcn::kChunkWords % chains.size()],
                             std::span(a).subspan(first + word, 1),
                             std::span(b).subspan(first + word, 1));
    }
    const Registers sums = SumByHalves(chains);
    Expr dot = 0.0F;
    for (int i = 0; i < rows; ++i)
      dot = Select(lane % square == lane / square * rows + i, sums[i], dot);
    dots.push_back(dot);
  }
  Layout layout = ProductLayout(Axis::kColumn, plan_.width).Folded(Axis::kColumn);
  layout.warps[0].stride = 0;
  return Tile(layout, SumOfSlices(dots)).Reduce(Axis::kColumn, tile::Reduction::kSum);
}

Expr MatrixTiles::is_behind() const { return tile::Primitives::Current().WarpIndex() >= kSimds; }

std::unique_ptr<tile::Channel> MatrixTiles::Open(const tile::Stream& stream) {
  auto ring = std::make_unique<LdsRing>(stream, plan_, block_);
  gain_ = gcn::OpaqueScalar(weight_gain());
  const int spare = plan_.chip.simd.RegistersFor(plan_.blueprint.waves) - plan_.registers;
  if (!plan_.streams_left_side && spare >= SumsInASquare(plan_)) zeros_ = HiddenZeros(plan_);
  if (plan_.blueprint.stagger != 0) {
    gcn::SyncBlock();
    If(is_behind(), [] { gcn::SyncBlock(); });
  }
  return ring;
}

void MatrixTiles::Settle() {
  if (plan_.blueprint.direct != 0) gcn::AwaitLoads();
  If(plan_.blueprint.stagger != 0 ? Not(is_behind()) : tile::Bool(true), [] { gcn::SyncBlock(); });
}

tile::SequentialRelay& MatrixTiles::relay() {
  return relay_ ? *relay_ : relay_.emplace(plan_, block_);
}

Registers MatrixTiles::Zeros(int count) const {
  if (count == SumsInASquare(plan_)) return Registers(count, 0.0F);
  const Registers square = zeros_.empty() ? HiddenZeros(plan_) : zeros_;
  Registers zeros(count);
  for (int i = 0; i < count; ++i) zeros[i] = square[i % square.size()];
  return zeros;
}

Registers MatrixTiles::RoundedWeights(const Tile& weights) const {
  // A multiply-add can round to either half of a word, which saves the instruction that packs them.
  const bool by_halves = plan_.weights() == DType::kF16 && plan_.chip.cdna < 4;
  const Tile scaled = by_halves ? Fma(weights, gain_, 0.0F) : weights;
  return plan_.fragments.AsOperand(Pack(plan_.chip, scaled.At(), plan_.weights(), Values::kTame));
}

tile::PendingTile MatrixTiles::Mma(const Tile& left, const Matrix& right,
                                   const std::optional<Tile>& addend) {
  const bool staggers = plan_.blueprint.stagger != 0;
  const DType dtype = plan_.StreamDType(right.column_axis);
  if (left.layout().Has(right.row_axis)) {
    const Layout layout = ProductLayout(right.column_axis, plan_.Columns(right.column_axis));
    const Registers weights = RoundedWeights(left);
    if (staggers) gcn::TakeTurn(/*priority=*/1);
    const Staged staged(plan_, right, kOverRows);
    return Tile(layout,
                Multiplier(plan_, staged.side, staged.start, dtype, weights, plan_.weights())
                    .AddTo(addend ? addend->At() : Zeros(layout.RegisterCount()), kOverRows));
  }
  const Layout layout = ProductLayout(right.row_axis, plan_.blueprint.block_k);
  const Staged staged(plan_, right, kOverColumns);
  const Registers part =
      Multiplier(plan_, staged.side, staged.start, dtype, left.At(), plan_.held_dtype)
          .AddTo(Zeros(layout.RegisterCount()), kOverColumns);
  if (staggers) gcn::TakeTurn(/*priority=*/0);
  const Tile product(layout, SumOfSlices(part));
  return addend ? *addend + product : product;
}

tile::PendingTile MatrixTiles::Product(const Matrix& left, const Matrix& right,
                                       const Tile& addend) {
  const Staged rows(plan_, left, kOverRows);
  Registers b;
  for (int strip = 0; strip < rows.side.squares; ++strip) {
    for (int round = 0; round < rows.side.rounds; ++round)
      std::ranges::copy(rows.side.Read(rows.start, strip, round), std::back_inserter(b));
  }
  const Staged columns(plan_, right, kOverRows);
  const DType dtype = plan_.held_dtype;
  return Tile(addend.layout(), Multiplier(plan_, columns.side, columns.start, dtype, b, dtype)
                                   .AddTo(addend.At(), kOverRows));
}

}  // namespace jitattn::amd
