#include "runtime/devices/gpu/gpu_device.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "compiler/compile.h"
#include "compiler/targets/amd/chips.h"
#include "compiler/targets/gpu/probes.h"
#include "runtime/devices/gpu/gpu_kernel.h"
#include "runtime/devices/gpu/gpu_stopwatch.h"
#include "runtime/devices/gpu/gpu_workbench.h"
#include "support/error.h"
#include "support/interruption.h"

namespace jitattn::gpu {
namespace {

template <typename Signature>
Signature* SimulatorFunction(const Driver& driver, const char* name) {
  return reinterpret_cast<Signature*>(driver.Symbol(name));
}

// The simulator has no cache, and emptying a real size of one would take it long.
double L2Bytes(const Gpu& gpu) {
  return gpu.driver.simulated ? 1 << 16 : gpu.model().facts().l2_bytes;
}

// With f16 numbers of either sign, from 1/8 to 1. The same megabyte repeats.
void FillAtRandom(Workbench& bench, void* memory, size_t bytes) {
  constexpr size_t kChunkBytes = 1 << 20;
  std::mt19937 random(1);
  std::vector<uint16_t> chunk(std::min(bytes, kChunkBytes) / sizeof(uint16_t));
  for (uint16_t& bits : chunk) bits = 0x3000 + random() % 0xc00;
  for (uint16_t& bits : chunk) bits |= random() & 0x8000;
  for (size_t at = 0; at < bytes; at += kChunkBytes)
    bench.Upload(static_cast<char*>(memory) + at, chunk.data(), std::min(kChunkBytes, bytes - at));
}

}  // namespace

const Driver& DriverFor(const Settings& settings, Vendor vendor) {
  const Driver& driver = Driver::Get(vendor, !settings.simulate.empty());
  if (!driver.simulated) return driver;
  constexpr int kSimulatedDevices = 2;
  const int refused = SimulatorFunction<int(const char*, int)>(driver, "jitattn_sim_configure")(
      settings.simulate.c_str(), kSimulatedDevices);
  Check(refused == 0, "the simulator has no {}", settings.simulate);
  SimulatorFunction<void(uint64_t)>(driver, "jitattn_sim_set_seed")(settings.simulation_seed);
  return driver;
}

static const char* NameOfSms(const Target& target) {
  const amd::Chip* chip = amd::FindChip(target.name());
  return chip == nullptr ? "SMs" : chip->rdna > 0 ? "WGPs" : "CUs";
}

GpuDevice::GpuDevice(const Settings& settings, std::unique_ptr<Gpu> gpu)
    : callbacks_(settings.callbacks),
      owned_(std::move(gpu)),
      id_(Format("{}, {}, {} {}", gpu_.Name(), target().name(), model().facts().sms,
                 NameOfSms(target()))) {}

std::unique_ptr<Kernel> GpuDevice::Load(const KernelImage& image) {
  return std::make_unique<GpuKernel>(gpu_, image);
}

bool GpuDevice::IsCapturing(void* stream) {
  const InContext context(gpu_);
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  gpu_.driver.StreamIsCapturing(static_cast<CUstream>(stream), &status);
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

void GpuDevice::Synchronize(void* stream) {
  const InContext context(gpu_);
  const OutsideCapture relaxed(gpu_.driver);
  gpu_.driver.StreamSynchronize(static_cast<CUstream>(stream));
}

void GpuDevice::Drain() {
  const InContext context(gpu_);
  const OutsideCapture relaxed(gpu_.driver);
  gpu_.driver.DeviceSynchronize();
}

std::unique_ptr<Stopwatch> GpuDevice::OpenStopwatch(void* stream) {
  return std::make_unique<GpuStopwatch>(gpu_, static_cast<CUstream>(stream));
}

std::shared_ptr<void> GpuDevice::Reach(const std::vector<HostBytes>& arrays) {
  const auto map = SimulatorFunction<int(void*, size_t, int)>(gpu_.driver, "jitattn_sim_map_host");
  const auto unmap = SimulatorFunction<int(void*, size_t)>(gpu_.driver, "jitattn_sim_unmap_host");
  std::shared_ptr<void> mapped;
  for (const HostBytes& array : arrays) {
    Check(map(array.begin, array.size, array.written ? 1 : 0) == 0,
          "the simulator cannot map an array");
    mapped = {array.begin, [=](void* begin) mutable {
                unmap(begin, array.size);
                mapped.reset();
              }};
  }
  return mapped;
}

std::unique_ptr<Workbench> GpuDevice::OpenWorkbench(void* stream) {
  return std::make_unique<GpuWorkbench>(gpu_, callbacks_, L2Bytes(gpu_), stream);
}

Peaks GpuDevice::MeasurePeaks(void* stream) {
  // The simulator's figures mean nothing, but a test of this code need not take long.
  const bool simulated = gpu_.driver.simulated;
  const int sms = simulated ? 1 : model().facts().sms;
  const double l2_bytes = L2Bytes(gpu_);
  const int steps = simulated ? 2 : 2048;
  const double piece_bytes = WorkInAStep(Probe::kRead, target());
  const int pieces = std::min(8 * l2_bytes, 1e9) / piece_bytes;

  GpuWorkbench bench(gpu_, callbacks_, l2_bytes, stream);
  const DeviceMemory memory = bench.Allocate(pieces * piece_bytes);
  FillAtRandom(bench, memory.get(), pieces * piece_bytes);
  const DeviceMemory totals = bench.Allocate(piece_bytes);
  ProbeArgs args{.input = memory.get(), .totals = totals.get()};
  const auto seconds = [&](const GpuKernel& kernel, int blocks) {
    constexpr int kRuns = 5;
    LaunchPlan plan;
    plan.launches.emplace_back(args, blocks, 0);
    double best = INFINITY;
    for (int run = 0; run < kRuns; ++run) {
      best = std::min(
          best, bench.Time([&](const Queue& queue) { kernel.Run(plan, queue, InContext(gpu_)); }));
    }
    return best;
  };
  const auto build = [&](Probe probe) {
    Checkpoint();
    KernelImage image =
        CompileProbe([=](tile::Primitives&) { EmitProbe(probe, GpuPrimitives::Current()); },
                     sizeof(ProbeArgs), ProbeBlueprint(target()), target());
    image.shape.scratch_bytes = kProbeSharedBytes;
    return std::make_unique<GpuKernel>(gpu_, image);
  };
  // Four blocks on each SM, in one wave.
  const auto rate = [&](Probe probe, int step_count, int piece_count) {
    args.steps = step_count;
    args.pieces = piece_count;
    return 4.0 * sms * step_count * WorkInAStep(probe, target()) / seconds(*build(probe), 4 * sms);
  };

  Peaks peaks = model().NominalPeaks();
  peaks.flops = rate(Probe::kFma, 8 * steps, 1);
  peaks.core_flops = peaks.flops / sms;
  peaks.core_exps = rate(Probe::kExp, steps / 2, 1) / sms;
  const double fp8_gain = peaks.fp8_flops / peaks.matrix_flops;
  const double tf32_share = peaks.tf32_flops / peaks.matrix_flops;
  peaks.matrix_flops = rate(Probe::kMatrix, steps, 1);
  if (WorkInAStep(Probe::kWideMatrix, target()) > 0) {
    peaks.matrix_flops = std::max(peaks.matrix_flops, rate(Probe::kWideMatrix, steps / 2, 1));
  }
  peaks.fp8_flops = fp8_gain * peaks.matrix_flops;
  peaks.tf32_flops = tf32_share * peaks.matrix_flops;
  peaks.memory[0].bytes_per_second = rate(Probe::kRead, steps / 2, std::max(pieces / 32, 1));
  // Each piece once, so that none comes from L2.
  peaks.memory[1].bytes_per_second = rate(Probe::kRead, std::max(pieces / (4 * sms), 1), pieces);
  args.steps = 0;
  peaks.launch_seconds = seconds(*build(Probe::kFma), 1);
  return peaks;
}

}  // namespace jitattn::gpu
