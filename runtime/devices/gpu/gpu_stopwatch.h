#pragma once

#include "runtime/devices/device.h"
#include "runtime/devices/gpu/gpu.h"

namespace jitattn::gpu {

class GpuStopwatch final : public Stopwatch {
 public:
  GpuStopwatch(Gpu& gpu, CUstream stream) : gpu_(gpu), stream_(stream) {}

  void Mark() override;
  std::optional<std::vector<double>> Laps() override;
  void WaitForLastMark() const;

 private:
  Gpu& gpu_;
  CUstream stream_;
  std::vector<std::shared_ptr<CUevent_st>> marks_;
};

}  // namespace jitattn::gpu
