#pragma once

#include "compiler/targets/nvidia/pipes/mailbox.h"
#include "compiler/targets/nvidia/pipes/pipes.h"

namespace jitattn::nvidia {

// All that a routine with a producer sends in and out: its pipes, its items and its results.
class Traffic {
 public:
  // Thread 0 sets up mbarriers in these two, so the block must synchronise before any use.
  Traffic(const PipePlan& plan, const PipeThread& thread, const Releaser& release)
      : plan_(plan), thread_(thread), pipes_(OpenPipes(plan, thread, release)) {}
  void OpenAnyMailbox(int takers);

  tile::Pipe& PipeFor(std::string_view name) const { return *pipes_.at(*plan_.BoxOf(name)); }
  // Runs a producer's role on as many of its warpgroup's threads as that needs.
  void Produce(const tile::SpecializedTiles::Role& role);
  tile::Expr Agree(const std::function<tile::Expr()>& choose) const;

  // The buffer in which a consumer's strip of a result waits.
  SharedTile StripOf(const MatrixNeed& result) const;
  // Copies it to the strip's rows of `to`, once all of it has been written and fenced.
  void SendOut(const SharedTile& strip, const MatrixNeed& result, const tile::Matrix& to) const;

 private:
  void StoreByTma(const SharedTile& from, const tile::Matrix& to) const;

  const PipePlan& plan_;
  const PipeThread thread_;
  const std::vector<std::unique_ptr<tile::Pipe>> pipes_;
  std::optional<Mailbox> mailbox_;
  int producer_threads_ = 0;  // Of the role that is being emitted, and zero for any other.
};

}  // namespace jitattn::nvidia
