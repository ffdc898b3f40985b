// The HIP device as a caller with device memory meets it, on the simulator.
#include <cuda.h>
#include <jitattn_sim.h>

#include <jitattn/jitattn.hpp>

#include "gpu_call.h"
#include "ir/problem/problem_text.h"
#include "runtime/devices/hip/hip_gpu.h"
#include "runtime/engine/engine.h"
#include "support/error.h"

// In CUDA's types, as the simulator has them.
extern "C" {
CUresult hipGetDevice(int*);
CUresult hipSetDevice(int);
CUresult hipMalloc(CUdeviceptr*, size_t);
CUresult hipStreamCreateWithFlags(CUstream*, unsigned);
}

namespace jitattn {
namespace {

class HipTest : public SimulatedGpuTest {
 protected:
  void SetUp() override {
    Simulate("gfx942");
    Ok(hipSetDevice(0));
  }
  static GpuCall CallOn(int device) { return {{kDLROCM, device}, hipMalloc}; }
};

TEST_F(HipTest, RunsOnTheTensorsDeviceAndLeavesTheCurrentOneAlone) {
  const Context context(options);
  for (const int device : {0, 1}) {
    Ok(hipSetDevice(device));
    GpuCall call = CallOn(device);
    for (const int current : {0, 1}) {
      Ok(hipSetDevice(current));
      context.Attention(call.args);
      int after = -1;
      Ok(hipGetDevice(&after));
      EXPECT_EQ(after, current);
      EXPECT_TRUE(call.TakeRightResult());
    }
  }
}

TEST_F(HipTest, AnUntunedProblemSurvivesCaptureAndReplays) {
  GpuCall call = CallOn(0);
  CUstream stream = nullptr;
  Ok(hipStreamCreateWithFlags(&stream, CU_STREAM_DEFAULT));
  ExpectCaptureSurvives(call, stream);
}

TEST_F(HipTest, EachFailedDriverCallGivesAnErrorOrTheRightResult) {
  GpuCall call = CallOn(0);
  FailEachDriverCall(call);
}

TEST_F(HipTest, EachFailedDriverCallOfATrialIsAnError) { FailEachDriverCallOfATrial("gfx942"); }

TEST_F(HipTest, ProbesAndTheSearchRunThroughTheDriver) { ProbeAndSearch("gfx942"); }

TEST_F(HipTest, AnUnsupportedChipGetsTheListOfSupportedOnes) {
  const gpu::Driver& driver = gpu::Driver::Get(gpu::Vendor::kAmd, /*simulated=*/true);
  ASSERT_EQ(jitattn_sim_configure("gfx1030", 1), 0);
  EXPECT_THAT([&] { gpu::OpenHipGpu(driver, 0); },
              testing::ThrowsMessage<Error>(testing::HasSubstr(
                  "is a gfx1030; jitattn needs gfx90a, gfx942, gfx950, gfx1100")));
}

TEST_F(HipTest, AGridPastTheLimitOfOneLaunchIsCutIntoSeveral) {
  Engine engine(options);
  Device& device = engine.devices().Named("gfx942");
  Attention problem = *ParseProblem("sq=1,d=16,dtype=f16").attention();
  const Blueprint blueprint = ParseBlueprint("routine=unit,bq=1024,bk=8,warps=16");
  const Kernel& kernel = *engine.Choose({device, problem, blueprint}, nullptr).loaded->kernel;
  CUstream stream = nullptr;
  Ok(hipStreamCreateWithFlags(&stream, CU_STREAM_DEFAULT));
  // A capture checks each launch's limits without running it.
  const auto calls = [&](int64_t batch) {
    problem.batch = batch;
    AttentionKernelArgs args;
    SetDims(problem, args);
    CUgraph graph = nullptr;
    const int64_t before = jitattn_sim_call_count();
    Ok(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    kernel.Launch(problem, args, {stream});
    Ok(cuStreamEndCapture(stream, &graph));
    return jitattn_sim_call_count() - before;
  };
  EXPECT_EQ(calls(1 << 23) - calls(1), 2);
}

}  // namespace
}  // namespace jitattn
