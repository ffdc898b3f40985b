#pragma once

#include <functional>

#include "compiler/targets/nvidia/pipes/descriptors.h"
#include "compiler/targets/nvidia/pipes/pipe_thread.h"
#include "compiler/targets/nvidia/wgmma/wgmma_plan.h"

namespace jitattn::nvidia {

// Stores packed 16 x 16 squares side by side in this warp's rows, from `first_row` and
// `first_byte`.
void StoreSquares(const tile::Registers& packed, const SharedTile& to, const tile::Expr& first_row,
                  const tile::Expr& first_byte);

// A consumer's products that are running, and the left sides that consumers pool.
class Products {
 public:
  Products(const WgmmaPlan& plan, const PipeThread& thread);

  // Of one step of the depth.
  struct Sides {
    ptx::LeftSide left;
    ptx::Descriptor right;
  };
  using Wait = std::function<tile::Registers()>;
  // Starts a product, plus the sums if there are any.
  Wait Issue(const ptx::Wgmma& shape, int steps, const std::function<Sides(int)>& sides,
             tile::Registers sums);

  // Puts every consumer's packed registers in one buffer, and returns its address.
  tile::Expr Pool(const tile::Registers& packed) const;

 private:
  void EndBasicBlock() const;
  tile::Expr IdleMbarrier() const;

  const WgmmaPlan& plan_;
  const PipeThread& thread_;
  const Cursor exchange_{plan_.exchanges};
  int committed_ = 0;
};

}  // namespace jitattn::nvidia
