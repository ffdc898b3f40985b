#pragma once

#include "compiler/targets/amd/lds/lds_image.h"
#include "compiler/tile/tile_kind.h"

namespace jitattn::amd {

// A channel that passes through registers into LDS.
//
// With two stages, one block is in use, the next is being stored in the other stage, and the one
// after is on its way from memory. One barrier a block says both that this block is stored and that
// the last one is finished with. One stage needs two barriers, and half the LDS. Decoding takes one
// more.
class LdsRing final : public tile::Channel {
 public:
  // Starts fetching the first blocks.
  LdsRing(tile::Stream stream, const MatrixPlan& plan, const Team& team);

  // Each matrix's `data` is where its plain LdsImage would be. A transposed one comes after that.
  std::vector<tile::Matrix> Acquire(const tile::Expr& first_row) override;

 private:
  void Fetch(const tile::Expr& first_row);
  void Commit(const tile::Expr& stage) const;

  struct Copy {
    int source;
    LdsImage image;
    int offset;  // Within a stage.
    std::vector<tile::Variable> in_flight;
    std::optional<StoredRows> stored;  // If the image is decoded from these.
  };

  // Calls `visit` with each of this thread's pieces of a copy's StoredRows, and its size.
  void ForEachPiece(const Copy& copy, const tile::Matrix& block,
                    const std::function<void(const StoredRows::Piece&, int)>& visit) const;

  tile::Stream stream_;
  const MatrixPlan& plan_;
  Team team_;
  std::vector<Copy> copies_;
  std::array<int, 2> starts_{};
  tile::Variable next_;  // The offset of the stage that the next Acquire returns.
};

}  // namespace jitattn::amd
