#pragma once

#include <jitattn/jitattn.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "autotune/models/model.h"
#include "compiler/contract/kernel_image.h"
#include "compiler/launch/launches.h"
#include "support/error.h"

namespace jitattn {

struct Queue {
  void* stream = nullptr;
  void* workspace = nullptr;  // Kernel::workspace_bytes of it; if null, the kernel finds its own.
  bool timed = false;         // It waits for the whole device, and does not make do with a part.
  jitattn_lend_workspace lend = nullptr;
  void* lender = nullptr;
  bool crowded = false;    // Each block of a persistent grid takes several items, even of a few.
  bool stoppable = false;  // Its result is of no use once this thread is interrupted.

  // The caller's workspace, or null if it has none to give.
  void* Workspace(size_t bytes) const {
    if (workspace != nullptr || lend == nullptr) return workspace;
    void* lent = lend(lender, bytes);
    if (lent == nullptr) Fail(Fault::kOutOfMemory, "cannot get a workspace of {} bytes", bytes);
    return lent;
  }
};

// Code that is loaded on a device.
class Kernel {
 public:
  virtual ~Kernel() = default;
  // Enough for this call, and for one of attention with no longer lengths.
  virtual size_t WorkspaceBytes(const Problem& problem, const KernelArgs& args) const = 0;
  // The problem is not empty, and the kernel's blueprint is legal for it.
  virtual void Launch(const Problem& problem, const KernelArgs& args, const Queue& queue) const = 0;
};

using DeviceMemory = std::shared_ptr<void>;

// Where the tuner works, apart from the caller's memory and streams. It belongs to one thread.
class Workbench {
 public:
  virtual ~Workbench() = default;

  virtual Queue queue() = 0;
  // To be released before the workbench.
  virtual DeviceMemory Allocate(size_t bytes) = 0;
  virtual void Upload(void* to, const void* from, size_t bytes) = 0;
  // For earlier launches, whose faults come to light here. Download does so too.
  virtual void Wait() {}
  virtual void Download(void* to, const void* from, size_t bytes) = 0;
  // The seconds that one launch takes.
  virtual double Time(const std::function<void(const Queue&)>& launch) = 0;
  // The same with no work on the host between launches, if the device can replay them.
  virtual double TimeReplayed(const std::function<void(const Queue&)>& launch) {
    return Time(launch);
  }
};

// Times the work on a stream from one mark to the next, without waiting for it.
class Stopwatch {
 public:
  virtual ~Stopwatch() = default;
  virtual void Mark() = 0;
  // In seconds. There are none until the work is done.
  virtual std::optional<std::vector<double>> Laps() = 0;
};

struct HostBytes {
  void* begin;
  size_t size;
  bool written;
};

// Something that runs kernels.
class Device {
 public:
  struct Traits {
    bool measures = true;  // A simulated device's times mean nothing.
    // A launch returns before its kernel ends. Such a device's driver also stands between our code
    // and the chip, so each kernel is checked on its first use.
    bool asynchronous = false;
    bool present = true;  // If not, it can only explain and compile.
  };

  virtual ~Device() = default;

  // Devices with the same id share measurements.
  virtual std::string id() const = 0;
  virtual const Target& target() const = 0;
  virtual const Model& model() const = 0;
  virtual Traits traits() const = 0;
  // What `jitattn tune` needs in its environment to find a device like this, as "NAME=VALUE ".
  virtual std::string tuning_variables() const { return ""; }
  // The forms of code that a prediction is stored in.
  virtual std::vector<const Target*> targets_to_warm() const { return {&target()}; }

  virtual std::unique_ptr<Kernel> Load(const KernelImage& image) = 0;
  // Whether the stream is recording a graph, so that nothing but a launch may happen.
  virtual bool IsCapturing(void* /*stream*/) { return false; }
  virtual void Synchronize(void* /*stream*/) {}
  // Waits for every stream, so that no kernel is unloaded while it runs.
  virtual void Drain() {}
  virtual std::unique_ptr<Stopwatch> OpenStopwatch(void* stream) = 0;
  // Working memory for launches on this stream, which may be released as soon as they are queued.
  virtual DeviceMemory Workspace(size_t bytes, void* stream) = 0;

  // Lets a simulated device address host arrays, for as long as the result lives.
  virtual std::shared_ptr<void> Reach(const std::vector<HostBytes>& /*arrays*/) { return nullptr; }

  // Both wait for the caller's stream, whose work would slow theirs, and whose faults are its own.
  virtual std::unique_ptr<Workbench> OpenWorkbench(void* stream) = 0;
  virtual Peaks MeasurePeaks(void* stream) = 0;
};

}  // namespace jitattn
