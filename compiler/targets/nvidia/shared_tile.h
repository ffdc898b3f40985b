// A matrix in shared memory, swizzled so that neither a row nor a column has bank conflicts.
//
// It is cut into panels of 128, 64 or 32 bytes a row, the widest that divides a row, and the panels
// follow one another. Within a panel, the index of each 16-byte chunk is XORed with the index of
// its 128-byte line. With 128-byte panels, the chunks of the first rows lie in this order:
//
//   row 0   0 1 2 3 4 5 6 7
//   row 1   1 0 3 2 5 4 7 6
//   row 2   2 3 0 1 6 7 4 5
//
// The pattern repeats every 8 rows. It is also the one that TMA writes and wgmma reads.
#pragma once

#include "compiler/targets/gpu/gpu_primitives.h"
#include "compiler/targets/gpu/stored_rows.h"
#include "compiler/tile/matrix.h"

namespace jitattn::nvidia {

struct SharedTile {
  // Rows are padded to 32 bytes, the depth of one matrix instruction. If warps share out the
  // columns, each of their `slices` is padded so, and is made of whole panels.
  SharedTile(const tile::Expr& start, int row_count, int columns, DType held, int slices = 1);
  // For `block` rows of a stream's source.
  static SharedTile Staging(const tile::Expr& start, const tile::Matrix& source, int block,
                            DType held);
  static int Bytes(int rows, int columns, DType dtype, int slices = 1);

  int bytes() const { return rows * row_bytes; }
  int panel_bytes() const { return swizzle; }
  // One of `count` equal parts of its columns, each of whole panels.
  SharedTile Slice(const tile::Expr& index, int count) const;

  // Of the byte at (row + rows_on, byte + bytes_on). The static parts are kept apart so that few
  // addresses need a register: `rows_on` is a multiple of 8, and `byte` shares no bit with
  // `bytes_on`.
  tile::Expr Address(const tile::Expr& row, const tile::Expr& byte, int rows_on = 0,
                     int bytes_on = 0) const;

  // Copies in the matrix, converting, with zeros past its last row and column. It uses cp.async if
  // it can, so the caller must commit and wait. `aligned` promises 16-byte rows.
  void Fill(const tile::Matrix& from, bool aligned, const Team& team) const;
  // The same by cp.async alone, in few registers.
  void FillInALoop(const tile::Matrix& from, const Team& team) const;
  void Decode(const StoredRows& from, const Team& team) const;
  // Copies out the rows and columns that the matrix has. Its rows are aligned and contiguous.
  void Drain(const tile::Matrix& to, const Team& team) const;

  tile::Expr address;
  int rows;
  int row_bytes;
  int swizzle;
  DType dtype;
};

// It uses cp.async where the rows allow, so the caller must commit and wait.
void Fill(const StoredRows& to, const tile::Matrix& from, bool aligned, const Team& team);

}  // namespace jitattn::nvidia
