#include "compiler/targets/nvidia/pipes/pipe_thread.h"

#include "compiler/targets/nvidia/nvidia_primitives.h"
#include "compiler/tile/emitter.h"

namespace jitattn::nvidia {

PipeThread PipeThread::Current(int barrier_timeout_ms) {
  NvidiaPrimitives& target = NvidiaPrimitives::Current();
  // A descriptor has room for only these bits, and a block that is in no cluster has no others.
  const tile::Expr shared = tile::Emitter::Current().DynamicMemory(kSharedSpace) & 0x3ffff;
  const Team warpgroup{target.block().member % ptx::kWarpgroupThreads, ptx::kWarpgroupThreads};
  return {shared, target.tensor_maps(), target.WarpIndex() / ptx::kWarpgroupWarps, warpgroup,
          barrier_timeout_ms};
}

tile::Expr MemberAfresh() {
  return ptx::Emit("mov.u32 $0, %tid.x;", {tile::kI32}, {})[0] % ptx::kWarpgroupThreads;
}

}  // namespace jitattn::nvidia
