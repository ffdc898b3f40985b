#include "compiler/targets/amd/lds/lds_image.h"

#include <numeric>

#include "compiler/targets/amd/packing.h"
#include "support/integers.h"

namespace jitattn::amd {
namespace {

using tile::Expr;
using tile::Registers;

constexpr int kChunksInALine = 8;  // Together they cover the 32 banks.
constexpr int kSquare = 4;

// Four rows of four elements, each row one word or two, into four columns likewise.
Registers TransposeSquare(const Registers& rows) {
  constexpr std::array kLowHalves = {0, 1, 4, 5};
  constexpr std::array kHighHalves = {2, 3, 6, 7};
  Registers columns;
  if (rows.size() == kSquare) {
    for (const std::array<int, 4>& bytes : {std::array{0, 4, 1, 5}, {2, 6, 3, 7}}) {
      const Expr upper = gcn::PermuteBytes(rows[0], rows[1], bytes);
      const Expr lower = gcn::PermuteBytes(rows[2], rows[3], bytes);
      for (const auto& halves : {kLowHalves, kHighHalves}) {
        columns.push_back(gcn::PermuteBytes(upper, lower, halves));
      }
    }
    return columns;
  }
  for (int column = 0; column < kSquare; ++column) {
    for (const int word : {column / 2, 4 + column / 2}) {
      columns.push_back(gcn::PermuteBytes(rows[word], rows[word + 2],
                                          column % 2 == 0 ? kLowHalves : kHighHalves));
    }
  }
  return columns;
}

}  // namespace

LdsImage::LdsImage(const MatrixPlan& plan, bool transposed)
    : plan_(plan),
      transposed_(transposed),
      dtype_(transposed ? plan.transposed_dtype : plan.plain_dtype),
      slots_(transposed ? plan.width : plan.blueprint.block_k),
      chunks_((transposed ? plan.blueprint.block_k : plan.depth) / plan.run),
      panel_(std::gcd(chunks_, kChunksInALine)) {}

LdsImage::LdsImage(const MatrixPlan& plan, const tile::Matrix& factor)
    : plan_(plan),
      transposed_(!factor.staged_transposed()),
      dealt_(factor.column_axis != tile::Axis::kRow),
      dtype_(factor.dtype),
      slots_(factor.width),
      chunks_(plan.blueprint.block_k / plan.run),
      panel_(std::gcd(chunks_, kChunksInALine)) {}

Expr LdsImage::SlotOf(const Expr& element) const {
  if (!dealt_) return element;
  const int run = transposed_ ? MatrixPlan::kColumnRun : plan_.run;
  const int round = run * plan_.groups;
  const int rows = plan_.fragments.adjacent_rows;
  return element / round * round + element % run / rows * (rows * plan_.groups) +
         element % round / run * rows + element % rows;
}

Expr LdsImage::Offset(const Expr& slot, const Expr& chunk, int slots_on, int chunks_on) const {
  // The bits in which the slots of neighbouring squares do not differ already.
  const int free_bits = dealt_ && plan_.fragments.adjacent_rows == 1 ? 2 : 1;
  const Expr swizzle = transposed_
                           ? (slot + slots_on % 32) / 8 % 4 * free_bits
                           : (chunk + chunks_on % panel_) % panel_ * (kChunksInALine / panel_);
  return (chunk * slots_ + (slot ^ swizzle)) * kChunkBytes;
}

Registers LdsImage::Read(const Expr& start, int slot, int chunk) const {
  const Expr lane = tile::Primitives::Current().LaneIndex();
  const int square = plan_.blueprint.square;
  const auto read = [&](const Expr& group, int first) {
    return gcn::LoadLdsChunk(start + Offset(lane % square, group, slot, first) +
                             (first * slots_ + slot) * kChunkBytes);
  };
  if (!plan_.fragments.repeated) return read(lane / square, chunk);
  Registers words;
  for (int group = 0; group < plan_.groups; ++group)
    std::ranges::copy(read(0, chunk + group), std::back_inserter(words));
  return words;
}

int LdsImage::pieces() const {
  return slots_ * chunks_ * (transposed_ ? plan_.run : 1) / (transposed_ ? kSquare * kSquare : 1);
}

LdsImage::Piece LdsImage::PieceAt(const Expr& index) const {
  if (!transposed_) {
    return {index / panel_ % slots_,
            (index / (panel_ * slots_) * panel_ + index % panel_) * plan_.run};
  }
  // The lanes that LDS serves together fill a line: 32 columns, and the rows of one chunk.
  const int in_a_line = 8 * plan_.run / kSquare;
  const int lines = slots_ / 32;
  return {index / (in_a_line * lines) * plan_.run + index % in_a_line / 8 * kSquare,
          index / in_a_line % lines * 32 + index % 8 * kSquare};
}

int LdsImage::RowsOfAWave() const {
  const int lanes = plan_.chip.lanes();
  if (!transposed_) return lanes / panel_;
  const int pieces_in_a_run = plan_.run * slots_ / (kSquare * kSquare);
  return lanes % pieces_in_a_run == 0 ? lanes / pieces_in_a_run * plan_.run : 0;
}

// Each lane finds where one row of a mapped block lies, for the others to ask. A wave finds only
// its own rows if they are the same in both streams, since one search serves both.
tile::Matrix LdsImage::LookedUp(tile::Matrix block, const Team& team) const {
  if (!block.mapped()) return block;
  GpuPrimitives& target = GpuPrimitives::Current();
  const int lanes = plan_.chip.lanes();
  const int rows = plan_.blueprint.block_k;
  const int turn = RowsOfAWave();
  const bool shared_out =
      turn == LdsImage(plan_, !transposed_).RowsOfAWave() && rows % (turn * team.size / lanes) == 0;
  const int run = shared_out ? turn : rows;
  const int waves = shared_out ? team.size / lanes : 1;
  const Expr wave = team.member / lanes % waves;
  Registers offsets;
  for (int first = 0; first < rows / waves; first += lanes) {
    const Expr rank = (target.LaneIndex() + first) % (rows / waves);
    offsets.push_back(block.RowOffset((rank / run * waves + wave) * run + rank % run));
  }
  block.place.row = 0;
  block.row_offset = [offsets, run, waves, lanes, &target](const Expr& row) {
    const Expr rank = waves == 1 ? row : row / (run * waves) * run + row % run;
    Expr offset = target.FromLane(offsets[0], rank % lanes);
    for (int i = 1; i < std::ssize(offsets); ++i) {
      offset = Select(rank >= i * lanes, target.FromLane(offsets[i], rank % lanes), offset);
    }
    return offset;
  };
  return block;
}

Registers LdsImage::Fetch(const tile::Matrix& block, const Team& team) const {
  const RowReader reader(LookedUp(block.AsStaged(), team), plan_.aligned);
  Registers share;
  // A piece past the last lies outside the block, so it reads nothing.
  for (int first = 0; first < pieces(); first += team.size) {
    const Piece piece = PieceAt(team.member + first);
    for (int row = 0; row < (transposed_ ? kSquare : 1); ++row) {
      const Registers words =
          reader.Read(piece.row + row, piece.column, transposed_ ? kSquare : plan_.run);
      share.insert(share.end(), words.begin(), words.end());
    }
  }
  return share;
}

void LdsImage::StorePiece(const Piece& piece, const Registers& words, const Expr& start) const {
  if (!transposed_) {
    return gcn::StoreLds(start + Offset(SlotOf(piece.row), piece.column / plan_.run), words);
  }
  const Registers columns = TransposeSquare(words);
  const size_t each = columns.size() / kSquare;
  const Expr within = piece.row % plan_.run * SizeOf(dtype_);
  for (int i = 0; i < kSquare; ++i) {
    gcn::StoreLds(
        start + (Offset(SlotOf(piece.column) + SlotOf(i), piece.row / plan_.run) + within),
        std::span(columns).subspan(i * each, each));
  }
}

void LdsImage::Decode(const StoredRows& from, const Expr& start, const Team& team) const {
  tile::For({team.member, pieces()}, team.size, [&](const Expr& index) {
    const Piece piece = PieceAt(index);
    Registers values;
    for (int row = 0; row < (transposed_ ? kSquare : 1); ++row) {
      std::ranges::copy(from.Run(piece.row + row, piece.column, transposed_ ? kSquare : plan_.run),
                        std::back_inserter(values));
    }
    StorePiece(piece, Pack(plan_.chip, values, dtype_, Values::kAny), start);
  });
}

void LdsImage::Commit(const Registers& share, DType stored, const Expr& start,
                      const Team& team) const {
  const int words = share.size() / CeilDiv(pieces(), team.size);
  auto next = share.begin();
  for (int first = 0; first < pieces(); first += team.size, next += words) {
    If(first + team.size <= pieces() ? tile::Bool(true) : team.member < pieces() - first, [&] {
      StorePiece(PieceAt(team.member + first),
                 Repack(plan_.chip, Registers(next, next + words), stored, dtype_), start);
    });
  }
}

}  // namespace jitattn::amd
