// What the tests of the CUDA and HIP devices share. On the simulator, CUDA's copies and graphs work
// on HIP's memory and streams too.
#pragma once

#include <cuda.h>
#include <jitattn_sim.h>

#include <array>
#include <jitattn/jitattn.hpp>
#include <random>

#include "ir/problem/problem_text.h"
#include "runtime/engine/engine.h"
#include "runtime/verify/rehearsal.h"
#include "support/error.h"
#include "testing.h"

namespace jitattn {

inline void Ok(CUresult result) { ASSERT_EQ(result, CUDA_SUCCESS) << jitattn_sim_last_fault(); }

// A call on tensors in the current context, or on the current HIP device.
class GpuCall {
 public:
  GpuCall(DLDevice device, CUresult (*allocate)(CUdeviceptr*, size_t)) {
    std::mt19937 random(1);
    for (size_t i = 0; i < 4; ++i) {
      host_[i].resize(kElements);
      for (float& value : host_[i]) value = i < 3 ? std::normal_distribution<float>()(random) : 0;
      tensors_[i] = {host_[i].data(), {kDLCPU, 0}, 4, {kDLFloat, 32, 1}, shape_.data()};
    }
    args.q = &tensors_[0];
    args.k = &tensors_[1];
    args.v = &tensors_[2];
    args.out = &tensors_[3];
    Context().Attention(args);
    for (size_t i = 0; i < 4; ++i) {
      Ok(allocate(&memory_[i], kBytes));
      if (i < 3) Ok(cuMemcpyHtoD(memory_[i], host_[i].data(), kBytes));
      tensors_[i].data = reinterpret_cast<void*>(memory_[i]);
      tensors_[i].device = device;
    }
  }
  ~GpuCall() {
    for (const CUdeviceptr memory : memory_) cuMemFree(memory);
  }

  // Whether the output equals the CPU's. It is spoiled afterwards.
  bool TakeRightResult() {
    std::vector<float> got(kElements);
    Ok(cuMemcpyDtoH(got.data(), memory_[3], kBytes));
    Ok(cuMemsetD8(memory_[3], 0xff, kBytes));
    return testing::Value(got, testing::Pointwise(testing::FloatNear(1e-5F), host_[3]));
  }

  AttentionArgs args;

 private:
  static constexpr size_t kElements = 2 * 9 * 4;
  static constexpr size_t kBytes = kElements * sizeof(float);
  std::array<int64_t, 4> shape_ = {1, 2, 9, 4};
  std::array<std::vector<float>, 4> host_;
  std::array<CUdeviceptr, 4> memory_{};
  std::array<DLTensor, 4> tensors_{};
};

class SimulatedGpuTest : public testing::Test {
 protected:
  void Simulate(const char* target) {
    Context().Stats();  // The default context stays on the CPU.
    ::setenv("JITATTN_SIMULATE", target, 1);
    ASSERT_EQ(jitattn_sim_configure(target, 2), 0);
    Ok(cuInit(0));
    CUcontext context = nullptr;
    Ok(cuDevicePrimaryCtxRetain(&context, 0));
    Ok(cuCtxSetCurrent(context));
    options.user = &warnings;
    options.log = [](void* user, int32_t, const char* message) {
      // These calls are in f32, which AMD warns of. tests/nvidia/test_mma.py checks that warning.
      if (std::string_view(message).ends_with("it multiplies no f32")) return;
      static_cast<std::vector<std::string>*>(user)->emplace_back(message);
    };
  }
  void TearDown() override { ::unsetenv("JITATTN_SIMULATE"); }

  void ExpectCaptureSurvives(GpuCall& call, CUstream stream) {
    options.tune = JITATTN_TUNE_FIRST;
    const Context context(options);
    call.args.stream = stream;
    for (const char* state : {"cold", "warm"}) {
      SCOPED_TRACE(state);
      CUgraph graph = nullptr;
      CUgraphExec replay = nullptr;
      Ok(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
      context.Attention(call.args);
      Ok(cuStreamEndCapture(stream, &graph));
      EXPECT_FALSE(call.TakeRightResult());
      Ok(cuGraphInstantiateWithFlags(&replay, graph, 0));
      Ok(cuGraphLaunch(replay, stream));
      EXPECT_TRUE(call.TakeRightResult());
      context.Attention(call.args);
      EXPECT_TRUE(call.TakeRightResult());
    }
    EXPECT_TRUE(warnings.empty());
  }

  void FailEachDriverCall(GpuCall& call) {
    const TemporaryFolder folder;
    const std::string cache = folder.path() / "cache";
    options.cache_path = cache.c_str();
    int errors = 0;
    int fallbacks = 0;
    for (int64_t n = 1;; ++n) {
      warnings.clear();
      const Context context(options);
      const int64_t before = jitattn_sim_call_count();
      jitattn_sim_fail_call(n);
      const jitattn_status status = jitattn_attention(context.get(), &call.args);
      jitattn_sim_fail_call(0);
      if (jitattn_sim_call_count() - before < n) break;
      EXPECT_EQ(call.TakeRightResult(), status == JITATTN_OK) << "call " << n;
      errors += status == JITATTN_DEVICE_ERROR ? 1 : 0;
      fallbacks += warnings.size();
      context.Attention(call.args);
      EXPECT_TRUE(call.TakeRightResult()) << "after call " << n;
    }
    EXPECT_GT(errors, 0);
    EXPECT_GT(fallbacks, 0);
  }

  void FailEachDriverCallOfATrial(const char* target) {
    Simulate(target);
    Engine engine(options);
    Device& device = engine.devices().Named(target);
    const Problem problem = ParseProblem("sq=3,d=4");
    const Blueprint blueprint = engine.Choose({device, problem}, nullptr).loaded->blueprint;
    int errors = 0;
    for (int64_t n = 1; !HasFailure(); ++n) {
      const int64_t before = jitattn_sim_call_count();
      jitattn_sim_fail_call(n);
      try {
        Rehearsal rehearsal(problem, device, engine.kernels(), engine.stats());
        EXPECT_EQ(rehearsal.WhyWrong(blueprint), std::nullopt) << "call " << n;
        EXPECT_GT(rehearsal.Time(blueprint), 0) << "call " << n;
        EXPECT_GT(rehearsal.TimeReplayed(blueprint), 0) << "call " << n;
      } catch (const Error& error) {
        EXPECT_EQ(error.fault(), Fault::kDevice) << error.what();
        ++errors;
      }
      jitattn_sim_fail_call(0);
      if (jitattn_sim_call_count() - before < n) break;
    }
    EXPECT_GT(errors, 20);
  }

  // The engine never times a simulated device, so this drives the code that a real one would run.
  void ProbeAndSearch(const char* target) {
    Simulate(target);
    Engine engine(options);
    Device& device = engine.devices().Named(target);
    const Peaks peaks = device.MeasurePeaks(nullptr);
    for (const double peak :
         {peaks.flops, peaks.matrix_flops, peaks.core_exps, peaks.launch_seconds,
          peaks.memory[0].bytes_per_second, peaks.memory[1].bytes_per_second}) {
      EXPECT_TRUE(std::isfinite(peak) && peak > 0) << peak;
    }
    Cache cache("", {});
    Stats stats;
    const Log log;
    KernelStore kernels(cache, stats, log);
    const Problem problem = ParseProblem("sq=40,d=16,dtype=f16");
    std::vector<Candidate> candidates =
        Assess(problem, device.model(), Ranked(problem, device.model(), device.target()), peaks);
    candidates.resize(1);
    Rehearsal rehearsal(problem, device, kernels, stats);
    Search(candidates, rehearsal, {});
    EXPECT_EQ(candidates[0].verdict, Verdict::kWinner) << candidates[0].reason;
    EXPECT_GT(rehearsal.TimeReplayed(candidates[0].blueprint), 0);
  }

  std::vector<std::string> warnings;
  ContextOptions options;
};

}  // namespace jitattn
