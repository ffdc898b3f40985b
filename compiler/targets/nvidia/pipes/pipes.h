// The pipes from the producer to the consumers. Each stage has two mbarriers: `full`, which the
// copy completes, and `empty`, on which its readers arrive.
#pragma once

#include <memory>
#include <vector>

#include "compiler/targets/nvidia/pipes/pipe_thread.h"
#include "compiler/tile/tile_kind.h"

namespace jitattn::nvidia {

// Makes one of the arrivals that free a buffer.
using Releaser = std::function<void(const tile::Expr& mbarrier)>;

// One for each of the plan's rings. Thread 0 sets up their mbarriers, so the block must synchronise
// before any use.
std::vector<std::unique_ptr<tile::Pipe>> OpenPipes(const PipePlan& plan, const PipeThread& thread,
                                                   const Releaser& release);

}  // namespace jitattn::nvidia
