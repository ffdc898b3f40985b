#pragma once

#include "compiler/targets/amd/lds/row_finder.h"
#include "compiler/targets/amd/lds/row_image.h"

namespace jitattn::amd {

// What a product that sums over its rows or its columns reads of a block that a ring has given.
struct Staged {
  Staged(const MatrixPlan& plan, const tile::Matrix& block, Summed summed);

  Side side;
  tile::Expr start;
};

// A channel into LDS.
//
// With two stages, one block is in use, the next is being stored in the other stage, and the one
// after is on its way to registers. One barrier a block says both that this block is stored and
// that the last one is finished with. One stage needs two barriers, and half the LDS. Decoding
// takes one more. With `direct`, what needs no conversion goes straight to the other stage.
//
// With `stagger`, the products' barriers are the only ones, and half the waves are one behind. They
// may still be multiplying by the second source's last block, so that is stored a block later.
class LdsRing final : public tile::Channel {
 public:
  // Starts fetching the first blocks.
  LdsRing(tile::Stream stream, const MatrixPlan& plan, const Team& team);

  // Each matrix's `data` is where its RowImage would be. A TransposedImage comes after that.
  std::vector<tile::Matrix> Acquire(const tile::Expr& first_row) override;

 private:
  struct Copy {
    int source;
    std::unique_ptr<LdsImage> image;
    int offset;  // Within a stage.
    bool straight = false;
    bool late = false;
    std::vector<tile::Variable> in_flight;
    std::optional<StoredRows> stored;  // If the image is decoded from these.
  };

  void AddCopy(int source, Summed summed, int& offset);
  Crew CrewOf(const Copy& copy) const;
  // A late copy takes the second of each pair, if there is one.
  void Fetch(const tile::Expr& first_row, const std::optional<tile::Expr>& late_row);
  void Commit(const tile::Expr& stage, const std::optional<tile::Expr>& late_stage) const;
  void FetchStraight(const tile::Expr& first_row, const tile::Expr& stage) const;
  // Calls `visit` with each of this thread's pieces of a copy's StoredRows, and its size.
  void ForEachPiece(const Copy& copy, const tile::Matrix& block,
                    const std::function<void(const StoredRows::Piece&, int)>& visit) const;

  tile::Stream stream_;
  const MatrixPlan& plan_;
  Team team_;
  std::optional<RowFinder> finder_;
  std::vector<Copy> copies_;
  std::array<int, 2> starts_{};
  tile::Variable next_;  // The offset of the stage that the next Acquire returns.
};

}  // namespace jitattn::amd
