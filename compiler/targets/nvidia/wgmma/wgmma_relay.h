#pragma once

#include "compiler/targets/nvidia/wgmma/products.h"
#include "compiler/tile/tile_kind.h"

namespace jitattn::nvidia {

// Consumers add from their registers. The usher does all the polling and the fences, which take as
// long as a whole step, and two mbarriers keep it in step with them.
class WgmmaRelay final : public tile::PipelinedRelay {
 public:
  WgmmaRelay(const WgmmaPlan& plan, const PipeThread& thread, Products& products);

  tile::Expr TakeTicket(const tile::Expr& counter) override;

  tile::PendingTile Multiply(const tile::Tile& operand, const tile::Matrix& held) override;
  void Add(const tile::Tile& product) override;
  tile::Tile Read(const tile::Matrix& totals, const tile::Layout& layout) override;

  void AwaitCount(const tile::Expr& counter, const tile::Expr& least) override;
  void Admit(const tile::Matrix& totals) override;
  void PublishCount(const tile::Expr& counter, const tile::Expr& count) override;

 private:
  tile::Expr Admitted() const { return thread_.Mbarrier(plan_, plan_.spare_mbarrier); }
  tile::Expr Added() const { return thread_.Mbarrier(plan_, plan_.spare_mbarrier + 1); }
  // Where to add, and how many rows. Working that out would take the consumers' registers.
  tile::Expr Note() const { return thread_.Mbarrier(plan_, plan_.spare_mbarrier + 2); }

  const WgmmaPlan& plan_;
  const PipeThread& thread_;
  Products& products_;
  const Cursor turn_{1};
};

}  // namespace jitattn::nvidia
