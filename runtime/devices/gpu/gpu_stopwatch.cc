#include "runtime/devices/gpu/gpu_stopwatch.h"

namespace jitattn::gpu {

void GpuStopwatch::Mark() {
  const InContext context(gpu_);
  const OutsideCapture relaxed(gpu_.driver);
  CUevent event = nullptr;
  gpu_.driver.EventCreate(&event, CU_EVENT_DEFAULT);
  marks_.push_back(Own(event, gpu_.driver.EventDestroy));
  gpu_.driver.EventRecord(event, stream_);
}

void GpuStopwatch::WaitForLastMark() const { gpu_.driver.EventSynchronize(marks_.back().get()); }

std::optional<std::vector<double>> GpuStopwatch::Laps() {
  const InContext context(gpu_);
  const OutsideCapture relaxed(gpu_.driver);
  std::vector<double> laps;
  for (size_t i = 1; i < marks_.size(); ++i) {
    float milliseconds = 0;
    if (!gpu_.driver.EventElapsedTime.IfReady(&milliseconds, marks_[i - 1].get(), marks_[i].get()))
      return std::nullopt;
    laps.push_back(milliseconds / 1e3);
  }
  return laps;
}

}  // namespace jitattn::gpu
