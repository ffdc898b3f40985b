// The CUDA device as a caller with device memory meets it, on the simulator.
#include <cuda.h>
#include <jitattn_sim.h>

#include <array>
#include <jitattn/jitattn.hpp>
#include <nlohmann/json.hpp>

#include "gpu_call.h"
#include "ir/problem/problem_text.h"
#include "runtime/engine/engine.h"
#include "runtime/verify/rehearsal.h"
#include "testing.h"

namespace jitattn {
namespace {

CUcontext Current() {
  CUcontext context = nullptr;
  Ok(cuCtxGetCurrent(&context));
  return context;
}

class CudaTest : public SimulatedGpuTest {
 protected:
  void SetUp() override {
    Simulate("sm_80");
    for (int i = 0; i < 2; ++i) Ok(cuDevicePrimaryCtxRetain(&primary[i], i));
    Ok(cuCtxSetCurrent(primary[0]));
  }
  static GpuCall CallOn(int device) { return {{kDLCUDA, device}, cuMemAlloc}; }

  std::array<CUcontext, 2> primary{};
};

TEST_F(CudaTest, RunsOnTheTensorsDeviceAndLeavesTheContextAlone) {
  const Context context(options);
  for (const int device : {0, 1}) {
    Ok(cuCtxSetCurrent(primary[device]));
    GpuCall call = CallOn(device);
    for (CUcontext current : {CUcontext(), primary[0], primary[1]}) {
      Ok(cuCtxSetCurrent(current));
      context.Attention(call.args);
      EXPECT_EQ(Current(), current);
      Ok(cuCtxSetCurrent(primary[device]));
      EXPECT_TRUE(call.TakeRightResult());
    }
  }
}

TEST_F(CudaTest, UsesTheCallersOwnContextAndStream) {
  const Context context(options);
  context.Attention(CallOn(0).args);
  CUcontext own = nullptr;
  Ok(cuCtxCreate(&own, 0, 0));
  {
    CUstream stream = nullptr;
    Ok(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    GpuCall call = CallOn(0);
    call.args.stream = stream;
    context.Attention(call.args);
    Ok(cuStreamSynchronize(stream));
    EXPECT_TRUE(call.TakeRightResult());
  }
  Ok(cuCtxDestroy(own));
}

TEST_F(CudaTest, AnUntunedProblemSurvivesCaptureAndReplays) {
  GpuCall call = CallOn(0);
  CUstream stream = nullptr;
  Ok(cuStreamCreate(&stream, CU_STREAM_DEFAULT));
  ExpectCaptureSurvives(call, stream);
}

TEST_F(CudaTest, TensorMapsSurviveCaptureWithNoOtherDriverWork) {
  ::setenv("JITATTN_SIMULATE", "sm_90a", 1);
  Engine engine(options);
  Device& device = engine.devices().Named("sm_90a");
  const Problem problem = ParseProblem("h=2,sq=140,sk=200,d=64,dtype=bf16");
  const Blueprint blueprint = ParseBlueprint("routine=wgmma,bq=128,bk=64,warps=8,stages=2");
  const Kernel& kernel = *engine.Choose({device, problem, blueprint}, nullptr).loaded->kernel;
  const std::unique_ptr<Workbench> bench = device.OpenWorkbench(nullptr);
  const std::unique_ptr<Sample> made = Sample::Of(problem, *bench);
  const Sample& sample = *made;
  sample.outputs()[0]->Poison();

  auto* stream = static_cast<CUstream>(bench->queue().stream);
  CUgraph graph = nullptr;
  CUgraphExec replay = nullptr;
  const int64_t objects = jitattn_sim_live_objects();
  Ok(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  kernel.Launch(problem, sample.args(), {stream});
  EXPECT_EQ(jitattn_sim_live_objects(), objects);
  Ok(cuStreamEndCapture(stream, &graph));
  EXPECT_EQ(Outputs(sample).FindPoison(), "out");
  Ok(cuGraphInstantiateWithFlags(&replay, graph, 0));
  Ok(cuGraphLaunch(replay, stream));
  EXPECT_EQ(Reference(sample, 32).WhyWrong(Outputs(sample)), std::nullopt);
}

TEST_F(CudaTest, EachFailedDriverCallGivesAnErrorOrTheRightResult) {
  GpuCall call = CallOn(0);
  FailEachDriverCall(call);
}

TEST_F(CudaTest, EachFailedDriverCallOfATrialIsAnError) { FailEachDriverCallOfATrial("sm_80"); }

TEST_F(CudaTest, LeaksNothingAndNeverReportsSimulatedTime) {
  GpuCall call = CallOn(0);
  const int64_t before = jitattn_sim_live_objects();
  {
    Request request;
    request.args = &call.args;
    const auto report = nlohmann::json::parse(Context(options).Tune(request));
    EXPECT_EQ(report["source"], "predicted");
    EXPECT_EQ(report["counts"]["measured"], 0);
    EXPECT_EQ(report["peaks"]["measured"], false);
  }
  EXPECT_EQ(jitattn_sim_live_objects(), before);
}

TEST_F(CudaTest, ProbesAndTheSearchRunThroughTheDriver) { ProbeAndSearch("sm_90a"); }

}  // namespace
}  // namespace jitattn
