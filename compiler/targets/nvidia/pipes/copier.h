#pragma once

#include "compiler/targets/nvidia/pipes/pipe_thread.h"

namespace jitattn::nvidia {

// How the producer brings one ring's blocks from global memory, and tells an mbarrier that they
// have landed.
class Copier {
 public:
  Copier(const PipePlan::Ring& ring, const PipePlan& plan, const PipeThread& thread)
      : ring_(ring), plan_(plan), thread_(thread) {}

  // That one Copy makes on its mbarrier.
  int arrivals() const { return ring_.copy == PipePlan::Copy::kTma ? 1 : plan_.copiers; }
  // The leader has seen that the buffer is free. A held operand goes to a buffer for each strip.
  void Copy(const tile::Matrix& block, const tile::Expr& buffer, const tile::Expr& mbarrier) const;

  Team team() const { return {thread_.team.member, plan_.copiers}; }
  void IfLeader(const std::function<void()>& body) const { If(thread_.team.member == 0, body); }
  void Sync() const;
  // Hands what the team wrote to whoever waits on `mbarrier`, with one arrival.
  void Publish(const tile::Expr& mbarrier) const;

 private:
  const PipePlan::Ring& ring_;
  const PipePlan& plan_;
  const PipeThread thread_;
};

}  // namespace jitattn::nvidia
