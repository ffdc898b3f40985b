// The pipes from the producer to the consumers. Each stage has two mbarriers: `full`, which the
// copy completes, and `empty`, on which each consumer warp arrives.
#pragma once

#include <memory>
#include <vector>

#include "compiler/targets/nvidia/wgmma/wgmma_thread.h"
#include "compiler/tile/tile_kind.h"

namespace jitattn::nvidia {

// One for each of the plan's rings. Thread 0 sets up their mbarriers, so the block must synchronise
// before any use.
std::vector<std::unique_ptr<tile::Pipe>> OpenPipes(const WgmmaPlan& plan,
                                                   const WgmmaThread& thread);

}  // namespace jitattn::nvidia
