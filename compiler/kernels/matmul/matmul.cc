// A block holds bq x bn of one submatrix of the output, and walks one pair of factors after
// another.
#include "compiler/kernels/matmul/matmul.h"

#include "compiler/kernels/matmul/directory.h"
#include "compiler/kernels/steps/phases.h"
#include "compiler/launch/matmul_grid.h"
#include "compiler/launch/scheduler.h"
#include "compiler/tile/tile_kind.h"
#include "support/match.h"

namespace jitattn::kernels {
namespace {

using tile::Axis;
using tile::Expr;
using tile::Matrix;
using tile::Range;
using tile::Stream;

class OutputBlock {
 public:
  OutputBlock(const Directory& directory, const Blueprint& blueprint, const Expr& item)
      : directory_(directory), blueprint_(blueprint), item_(item) {
    const auto [row, column] = PlaceOfMatmulItem(
        directory.blocks, item, [](const Expr& a, const Expr& b) { return Min(a, b); });
    rows_ = Locate(Dim::kM, row, blueprint.block_q);
    columns_ = Locate(Dim::kN, column, blueprint.block_n);
  }

  Expr BusyWarps() const {
    return (rows_.count + (blueprint_.warp_rows() - 1)) / blueprint_.warp_rows();
  }

  // Each stream is of A transposed and of B, within these blocks of the whole depth.
  void ForEachPair(const Range& blocks, const std::function<void(const Stream&)>& body) const {
    tile::For({0, directory_.counts[Dim::kK]}, 1, [&](const Expr& index) {
      Mark(phases::kSetUp);
      const Directory::Span depth = directory_.SpanOf(Dim::kK, index);
      const int step = blueprint_.block_k;
      const Range own =
          blocks.RelativeTo(depth.first_block).Intersect({0, (depth.size + (step - 1)) / step});
      If(own.begin < own.end, [&] {
        const Matrix a = directory_.Find(kFactorA, rows_.span, depth);
        const Matrix b = directory_.Find(kFactorB, depth, columns_.span);
        body({.sources = {Cut(a.Transposed(), rows_, Axis::kRow), Cut(b, columns_, Axis::kColumn)},
              .rows = {own.begin * step, own.end * step},
              .block = step});
      });
    });
  }

  Matrix Output() const {
    Matrix out = Cut(directory_.Find(kProduct, rows_.span, columns_.span), columns_, Axis::kColumn);
    out.row_axis = Axis::kRow;
    return out.At(rows_.first, 0).WithRows({0, rows_.count});
  }

  // Where one part of a split leaves its sums.
  Matrix Partial(const Expr& part) const {
    const Matrix all{.data = directory_.partials,
                     .column_axis = Axis::kColumn,
                     .rows = {0, rows_.count},
                     .columns = {0, blueprint_.block_n},
                     .row_stride = blueprint_.block_n,
                     .column_stride = 1};
    return all.At((item_ * directory_.parts + part) * blueprint_.block_q, 0);
  }

 private:
  // The block's part of one submatrix, along one dim.
  struct Cutout {
    Directory::Span span;
    Expr first;
    Expr count;
    int most = 0;
  };

  Cutout Locate(Dim dim, const Expr& block, int size) const {
    const Directory::Span span = directory_.SpanAround(dim, block);
    const Expr first = (block - span.first_block) * size;
    return {span, first, Min(span.size - first, size), size};
  }

  static Matrix Cut(const Matrix& whole, const Cutout& cutout, Axis axis) {
    Matrix cut = whole.At(0, cutout.first);
    cut.row_axis = Axis::kStream;
    cut.column_axis = axis;
    cut.columns = {0, cutout.count};
    cut.width = cutout.most;
    cut.place.column = cutout.first;
    return cut;
  }

  const Directory& directory_;
  const Blueprint& blueprint_;
  Expr item_;
  Cutout rows_;
  Cutout columns_;
};

void ForEachShare(const Directory& directory, const Blueprint& blueprint,
                  const std::function<void(const Share&)>& body) {
  Mark(phases::kSetUp);
  Scheduler::Of(blueprint).ForEachShare({.items = [&] { return MatmulItems(directory.blocks); },
                                         .parts = directory.parts,
                                         .joining = [&] { return directory.joining; },
                                         .joiners = [] { return 1; }},
                                        body);
}

void RunShare(const Directory& directory, const Blueprint& blueprint, tile::SequentialTiles& tiles,
              const Share& share) {
  tile::Primitives& target = tile::Primitives::Current();
  const Expr parts = blueprint.split != 0 ? directory.parts : 1;
  const Expr& part = share.rank;
  const OutputBlock block(directory, blueprint, share.item);
  const tile::Layout layout = tiles.ProductLayout(Axis::kColumn, blueprint.block_n);
  const tile::Accumulator sums = tiles.NewAccumulator(Axis::kColumn, blueprint.block_n);
  const auto for_each_warp = [&](const std::function<void()>& body) {
    target.ForEachWarp(block.BusyWarps(), body);
  };

  const auto join = [&](const Expr& other) {
    Mark(phases::kJoin);
    for_each_warp([&] { sums.Add(tiles.Load(block.Partial(other), layout)); });
  };
  const auto multiply = [&](const Stream& stream) {
    Mark(phases::kLoadAB);
    tiles.Settle();
    const std::unique_ptr<tile::Channel> channel = tiles.Open(stream);
    For(stream.rows, stream.block, [&](const Expr& first) {
      Mark(phases::kLoadAB);
      const std::vector<Matrix> factors = channel->Acquire(first);
      Mark(phases::kAB);
      for_each_warp([&] { tiles.MultiplyInto(sums, factors[0], factors[1]).Await(); });
    });
  };
  const auto store = [&](const Matrix& to) {
    for_each_warp([&] { tiles.Store(sums.Read(), to); });
  };

  for_each_warp([&] { sums.Fill(0.0F); });
  const Expr each = (directory.blocks[Dim::kK] + parts - 1) / parts;
  If(
      share.joins, [&] { tile::For({0, parts}, 1, join); },
      [&] { block.ForEachPair({part * each, part * each + each}, multiply); });
  Mark(phases::kEpilogue);
  If(share.sharers > 1, [&] { store(block.Partial(part)); }, [&] { store(block.Output()); });
}

void Run(const Directory& directory, const Blueprint& blueprint, tile::SequentialTiles& tiles) {
  ForEachShare(directory, blueprint,
               [&](const Share& share) { RunShare(directory, blueprint, tiles, share); });
}

// What the loops with a producer have in common.
class PipedFactors {
 public:
  using Role = tile::SpecializedTiles::Role;

  PipedFactors(const Directory& directory, const Blueprint& blueprint,
               tile::SpecializedTiles& tiles)
      : directory_(directory),
        blueprint_(blueprint),
        a_(tiles.PipeFor(kFactorA.name)),
        b_(tiles.PipeFor(kFactorB.name)) {}

  Role RoleOf(Role::Kind kind, const std::function<void(const OutputBlock&)>& work) const {
    return {kind, [this, work] {
              ForEachShare(directory_, blueprint_,
                           [&](const Share& share) { work({directory_, blueprint_, share.item}); });
            }};
  }

  Role Producer() const {
    return RoleOf(Role::Kind::kProducer, [this](const OutputBlock& block) {
      block.ForEachPair(depth_, [&](const Stream& stream) {
        Mark(phases::kLoadAB);
        a_.Expect(stream.sources[0]);
        b_.Expect(stream.sources[1]);
        For(stream.rows, stream.block, [&](const Expr& first) {
          a_.Send(BlockOf(stream.sources[0], first, stream.block));
          b_.Send(BlockOf(stream.sources[1], first, stream.block));
        });
      });
    });
  }

  void ForEachStep(const OutputBlock& block,
                   const std::function<void(const Matrix&, const Matrix&)>& multiply) const {
    block.ForEachPair(depth_, [&](const Stream& stream) {
      For(stream.rows, stream.block, [&](const Expr& first) {
        Mark(phases::kLoadAB);
        const Matrix left = a_.Acquire(BlockOf(stream.sources[0], first, stream.block));
        const Matrix right = b_.Acquire(BlockOf(stream.sources[1], first, stream.block));
        Mark(phases::kAB);
        multiply(left, right);
        a_.Release();
        b_.Release();
      });
    });
  }

 private:
  const Directory& directory_;
  const Blueprint& blueprint_;
  tile::Pipe& a_;
  tile::Pipe& b_;
  const Range depth_{0, directory_.blocks[Dim::kK]};
};

// While one consumer waits for its product, the other's keeps the tensor cores busy.
void Run(const Directory& directory, const Blueprint& blueprint, tile::PipelinedTiles& tiles) {
  using enum PipedFactors::Role::Kind;
  const PipedFactors factors(directory, blueprint, tiles);
  const auto consume = [&](const OutputBlock& block) {
    const tile::Accumulator sums = tiles.NewAccumulator(Axis::kColumn, blueprint.block_n);
    sums.Fill(0.0F);
    factors.ForEachStep(block, [&](const Matrix& left, const Matrix& right) {
      tiles.MultiplyInto(sums, left, right).Await();
    });
    Mark(phases::kEpilogue);
    tiles.Store(sums.Read(), block.Output());
  };
  tiles.Specialize(std::array{factors.Producer(), factors.RoleOf(kConsumer, consume)});
}

// The consumers only store a block, while the multiplier goes on with the next.
void Run(const Directory& directory, const Blueprint& blueprint, tile::DelegatedTiles& tiles) {
  using enum PipedFactors::Role::Kind;
  const PipedFactors factors(directory, blueprint, tiles);
  tile::Exchange& sums = tiles.exchange(0);
  const Expr has_depth = directory.blocks[Dim::kK] > 0;
  const auto multiply = [&](const OutputBlock& block) {
    If(has_depth, [&] {
      tiles.ForEachStrip([&] { sums.Open(); });
      factors.ForEachStep(block, [&](const Matrix& left, const Matrix& right) {
        tiles.ForEachStrip([&] { sums.Add(left, right); });
      });
      tiles.ForEachStrip([&] { sums.Send(); });
    });
  };
  const auto consume = [&](const OutputBlock& block) {
    Mark(phases::kEpilogue);
    const auto store_sums = [&] {
      tiles.Store(sums.Take(), block.Output());
      sums.Give(std::nullopt);
    };
    If(has_depth, store_sums, [&] {
      tiles.Store(tile::Tile::Map(tiles.ProductLayout(Axis::kColumn, blueprint.block_n),
                                  {{0, blueprint.block_n}}, {}, [](auto) { return 0.0F; }),
                  block.Output());
    });
  };
  tiles.Specialize(std::array{factors.Producer(), factors.RoleOf(kMultiplier, multiply),
                              factors.RoleOf(kConsumer, consume)});
}

}  // namespace

Needs MatmulNeeds(const MatmulSignature& signature, const Blueprint& blueprint) {
  const auto need = [&](const MatmulOperand& operand, int width, LayoutClass layout) {
    return MatrixNeed{.name = operand.name,
                      .format = signature[operand].dtype,
                      .layout = layout,
                      .width = width,
                      .home = MatrixNeed::Home::kDirectory,
                      .summed = kOverRows};
  };
  // A is streamed transposed, so that the rows of both run along the depth.
  return {
      .operation = "a matmul",
      .streams = {need(kFactorA, blueprint.block_q, Transposed(signature[kFactorA].layout)),
                  need(kFactorB, blueprint.block_n, signature[kFactorB].layout)},
      .results = {need(kProduct, blueprint.block_n, signature[kProduct].layout)},
      .aligned = signature.aligned,
      .sums = {blueprint.block_n},
      .argument_bytes = sizeof(MatmulKernelArgs),
      .indexes_arguments = true,
      .knobs = {&Blueprint::block_n, &Blueprint::split, &Blueprint::persistent, &Blueprint::xcd}};
}

void EmitMatmul(const MatmulSignature& signature, const Blueprint& blueprint,
                tile::Primitives& target) {
  const Directory directory(signature, target);
  If(
      directory.copies_piece, [&] { directory.WritePiece(); },
      [&] {
        Match(target.tiles().loop(), [&](auto* tiles) { Run(directory, blueprint, *tiles); });
      });
}

}  // namespace jitattn::kernels
