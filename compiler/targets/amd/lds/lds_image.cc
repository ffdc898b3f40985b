#include "compiler/targets/amd/lds/lds_image.h"

#include "compiler/targets/amd/packing.h"
#include "support/integers.h"

namespace jitattn::amd {

using tile::Expr;
using tile::Registers;

Registers TransposeQuads(std::span<const Expr> rows) {
  constexpr std::array kLowHalves = {0, 1, 4, 5};
  constexpr std::array kHighHalves = {2, 3, 6, 7};
  Registers columns;
  if (rows.size() == kQuad) {
    for (const std::array<int, 4>& bytes : {std::array{0, 4, 1, 5}, {2, 6, 3, 7}}) {
      const Expr upper = gcn::PermuteBytes(rows[0], rows[1], bytes);
      const Expr lower = gcn::PermuteBytes(rows[2], rows[3], bytes);
      for (const auto& halves : {kLowHalves, kHighHalves}) {
        columns.push_back(gcn::PermuteBytes(upper, lower, halves));
      }
    }
    return columns;
  }
  for (int column = 0; column < kQuad; ++column) {
    for (const int word : {column / 2, 4 + column / 2}) {
      columns.push_back(gcn::PermuteBytes(rows[word], rows[word + 2],
                                          column % 2 == 0 ? kLowHalves : kHighHalves));
    }
  }
  return columns;
}

Registers Side::Read(const Expr& start, int square, int round) const {
  const Registers all = arrange(load(start, square / fan * fan, round));
  const int each = std::ssize(all) / fan;
  return {all.begin() + square % fan * each, all.begin() + (square % fan + 1) * each};
}

Expr LdsImage::SlotOf(const Expr& element) const {
  const int run = shape_.run;
  const int rows = plan_.fragments.adjacent_rows;
  if (run == rows) return element;
  const int round = run * plan_.groups;
  return element / round * round + element % run / rows * (rows * plan_.groups) +
         element % round / run * rows + element % rows;
}

int LdsImage::ColumnOf(int square) const {
  const int column = square * plan_.blueprint.square;
  return column / plan_.granule * plan_.granule * plan_.blueprint.slices + column % plan_.granule;
}

Registers LdsImage::ForEachGroup(const std::function<Registers(const Expr&, int)>& read) const {
  if (!plan_.fragments.repeated)
    return read(tile::Primitives::Current().LaneIndex() / plan_.blueprint.square, 0);
  Registers words;
  for (int group = 0; group < plan_.groups; ++group)
    std::ranges::copy(read(0, group), std::back_inserter(words));
  return words;
}

Registers LdsImage::Fetch(const tile::Matrix& block, const Crew& crew) const {
  const RowReader reader(block.AsStaged(), plan_.aligned);
  const int pieces = PiecesIn(crew.rows);
  Registers share;
  for (int first = 0; first < pieces; first += crew.team.size) {
    Piece piece = PieceAt(crew.team.member + first, crew.rows);
    // A piece past the last lies outside the block, so it reads nothing.
    if (first + crew.team.size > pieces)
      piece.column = Select(crew.team.member < pieces - first, piece.column, shape_.columns);
    for (int row = 0; row < piece_rows(); ++row) {
      std::ranges::copy(
          reader.Read(crew.first_row + piece.row + row, piece.column, piece_columns()),
          std::back_inserter(share));
    }
  }
  return share;
}

void LdsImage::Commit(const Registers& share, DType stored, const Expr& start,
                      const Crew& crew) const {
  const auto& [member, size] = crew.team;
  const int pieces = PiecesIn(crew.rows);
  const int words = share.size() / CeilDiv(pieces, size);
  for (int first = 0; first < pieces; first += size) {
    const auto next = share.begin() + first / size * words;
    Piece piece = PieceAt(member + first, crew.rows);
    piece.row = crew.first_row + piece.row;
    If(first + size <= pieces ? tile::Bool(true) : crew.team.member < pieces - first, [&] {
      StorePiece(piece, Repack(plan_.chip, Registers(next, next + words), stored, shape_.dtype),
                 start);
    });
  }
}

void LdsImage::Decode(const StoredRows& from, const Expr& start, const Team& team) const {
  tile::For({team.member, PiecesIn(shape_.rows)}, team.size, [&](const Expr& index) {
    const Piece piece = PieceAt(index, shape_.rows);
    Registers values;
    for (int row = 0; row < piece_rows(); ++row) {
      std::ranges::copy(from.Run(piece.row + row, piece.column, piece_columns()),
                        std::back_inserter(values));
    }
    StorePiece(piece, Pack(plan_.chip, values, shape_.dtype, Values::kAny), start);
  });
}

}  // namespace jitattn::amd
