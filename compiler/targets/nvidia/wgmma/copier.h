#pragma once

#include "compiler/targets/nvidia/wgmma/wgmma_thread.h"

namespace jitattn::nvidia {

// How the producer brings one ring's blocks from global memory, and tells an mbarrier that they
// have landed.
class Copier {
 public:
  Copier(const WgmmaPlan::Ring& ring, const WgmmaPlan& plan, const WgmmaThread& thread)
      : ring_(ring), plan_(plan), thread_(thread) {}

  // That one Copy makes on its mbarrier.
  int arrivals() const { return ring_.copy == WgmmaPlan::Copy::kTma ? 1 : plan_.copiers; }
  // The leader has seen that the buffer is free. A held operand goes to a buffer for each strip.
  void Copy(const tile::Matrix& block, const tile::Expr& buffer, const tile::Expr& mbarrier) const;

  Team team() const { return {thread_.team.member, plan_.copiers}; }
  void IfLeader(const std::function<void()>& body) const { If(thread_.team.member == 0, body); }
  void Sync() const;
  // Hands what the team wrote to whoever waits on `mbarrier`, with one arrival.
  void Publish(const tile::Expr& mbarrier) const;

 private:
  const WgmmaPlan::Ring& ring_;
  const WgmmaPlan& plan_;
  const WgmmaThread thread_;
};

}  // namespace jitattn::nvidia
