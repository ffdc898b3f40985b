#include "runtime/devices/gpu/gpu.h"

#include <array>

#include "support/error.h"
#include "support/stack.h"

namespace jitattn::gpu {

Gpu::Gpu(const Driver& api, int index) : driver(api), ordinal(index) {
  OnLargeStack([&] { driver.Init(0); });
  int count = 0;
  driver.DeviceGetCount(&count);
  if (ordinal < 0 || ordinal >= count) {
    Fail(Fault::kUnavailable, "there is no {} device {}; the driver has {}", driver.api(), ordinal,
         count);
  }
  driver.DeviceGet(&device, ordinal);
}

std::string Gpu::Name() const {
  std::array<char, 256> name{};
  driver.DeviceGetName(name.data(), name.size(), device);
  return name.data();
}

OutsideCapture::OutsideCapture(const Driver& driver) : driver_(driver) {
  driver_.ExchangeCaptureMode(&mode_);
}

OutsideCapture::~OutsideCapture() { driver_.ExchangeCaptureMode.Try(&mode_); }

}  // namespace jitattn::gpu
