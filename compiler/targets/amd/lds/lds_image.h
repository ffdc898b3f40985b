// A block of a stream in LDS, from which waves read a side of their products.
//
// A *slot* is a row of the matrix instruction. The hardware gives each group of lanes a few rows of
// the result at a time, and slots are dealt so that a group gets whole runs instead. With two
// groups, four rows and runs of 8:
//
//   slots      0-3   4-7    8-11   12-15
//   group      0     1      0      1
//   elements   0-3   8-11   4-7    12-15
#pragma once

#include "compiler/targets/amd/lds/row_reader.h"
#include "compiler/targets/amd/matrix/matrix_plan.h"
#include "compiler/targets/gpu/stored_rows.h"

namespace jitattn::amd {

// A wave's share of an image, as squares of slots by rounds of the product's depth.
struct Side {
  // This lane's Fragments::words() of one square and round, which takes no care to read ahead.
  tile::Registers Read(const tile::Expr& start, int square, int round) const;

  int squares;
  int rounds;
  // What `fan` squares take for one round, from the image at `start`.
  std::function<tile::Registers(const tile::Expr& start, int first_square, int round)> load;
  int reads;  // The instructions in that.
  // With more than one, square i has every fan-th slot from the i-th.
  int fan = 1;
  // Turns what was loaded into each of those squares' words in turn.
  std::function<tile::Registers(const tile::Registers&)> arrange = std::identity();
};

// The threads that bring in some of a block's rows.
struct Crew {
  Team team;
  tile::Expr first_row;
  int rows;
};

class LdsImage {
 public:
  // Of a matrix as it lies in memory.
  struct Shape {
    int rows;
    int columns;
    DType dtype;
    int run;  // How its slots are dealt.
  };

  LdsImage(const MatrixPlan& plan, const Shape& shape) : plan_(plan), shape_(shape) {}
  virtual ~LdsImage() = default;

  int rows() const { return shape_.rows; }
  int bytes() const { return shape_.rows * shape_.columns * SizeOf(shape_.dtype); }

  // This thread's share of a block, as it is in memory.
  tile::Registers Fetch(const tile::Matrix& block, const Crew& crew) const;
  // Converts that share and stores it in the image at `start`.
  void Commit(const tile::Registers& share, DType stored, const tile::Expr& start,
              const Crew& crew) const;
  // In place of those two, for a block that is in LDS already.
  void Decode(const StoredRows& from, const tile::Expr& start, const Team& team) const;

  // The side of a product that sums over the rows: `count` of the columns, from `first`. Slices
  // share those out.
  virtual Side OverRows(const tile::Expr& first, int count) const = 0;

 protected:
  // What a thread moves at a time.
  struct Piece {
    tile::Expr row;
    tile::Expr column;
  };

  tile::Expr SlotOf(const tile::Expr& element) const;
  // Where a square starts among a slice's columns.
  int ColumnOf(int square) const;
  // What `read` gives for each group whose chunk this lane needs. The group is in two parts, of
  // which the second is static.
  tile::Registers ForEachGroup(
      const std::function<tile::Registers(const tile::Expr&, int)>& read) const;
  int groups_read() const { return plan_.fragments.words() / gcn::kChunkWords; }

  const MatrixPlan& plan_;
  const Shape shape_;

 private:
  int PiecesIn(int rows) const { return rows * shape_.columns / (piece_rows() * piece_columns()); }
  virtual int piece_rows() const = 0;
  virtual int piece_columns() const = 0;
  // Among those of so many rows.
  virtual Piece PieceAt(const tile::Expr& index, int rows) const = 0;
  virtual void StorePiece(const Piece& piece, const tile::Registers& words,
                          const tile::Expr& start) const = 0;
};

inline constexpr int kQuad = 4;
// Four rows of four elements, each row one word or two, into four columns likewise.
tile::Registers TransposeQuads(std::span<const tile::Expr> rows);

}  // namespace jitattn::amd
