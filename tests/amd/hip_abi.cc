// Compiles only if the runtime's view of HIP agrees with HIP's own header.
#include <hip/hip_runtime_api.h>

#include <type_traits>

#include "runtime/devices/gpu/driver.h"
#include "runtime/devices/hip/hip_api.h"

namespace jitattn::gpu {

template <typename A, typename B>
constexpr bool kAlike =
    sizeof(A) == sizeof(B) && std::is_floating_point_v<A> == std::is_floating_point_v<B>;
template <typename A, typename B>
  requires(requires { sizeof(A) + sizeof(B); })
constexpr bool kAlike<A*, B*> = kAlike<A, B>;

template <typename... Ours>
struct Matches {
  template <typename... Theirs>
  static constexpr bool With(hipError_t (*)(Theirs...)) {
    return (kAlike<Ours, Theirs> && ...);
  }
};
template <typename... Ours>
Matches<Ours...> Like(CUresult (*)(Ours...));

// C++ overloads hide the C function, so this picks it out.
using MallocAsync = hipError_t(void**, size_t, hipStream_t);
static_assert(
    std::is_convertible_v<decltype(static_cast<MallocAsync*>(::hipMallocAsync)), MallocAsync*>);
MallocAsync hipMallocAsync;

// NOLINTNEXTLINE(bugprone-macro-parentheses): they are names.
#define JITATTN_CHECK(name, cuda, hip) static_assert(decltype(Like(&cuda))::With(&hip), #hip);
JITATTN_GPU_FUNCTIONS(JITATTN_CHECK)
static_assert(Matches<int*>::With(&hipGetDevice) && Matches<int>::With(&hipSetDevice));
static_assert(Matches<>::With(&hipGetLastError));
static_assert(Matches<HipProperties*, int>::With(&hipGetDevicePropertiesR0600));

static_assert(offsetof(HipProperties, shared_bytes) ==
              offsetof(hipDeviceProp_t, sharedMemPerBlock));
static_assert(offsetof(HipProperties, multiprocessors) ==
              offsetof(hipDeviceProp_t, multiProcessorCount));
static_assert(offsetof(HipProperties, threads) ==
              offsetof(hipDeviceProp_t, maxThreadsPerMultiProcessor));
static_assert(offsetof(HipProperties, architecture) == offsetof(hipDeviceProp_t, gcnArchName));

static_assert(+CUDA_SUCCESS == +hipSuccess && +CUDA_ERROR_NO_DEVICE == +hipErrorNoDevice);
static_assert(+CUDA_ERROR_OUT_OF_MEMORY == +hipErrorOutOfMemory);
static_assert(+CUDA_ERROR_ILLEGAL_ADDRESS == +hipErrorIllegalAddress);
static_assert(+CUDA_ERROR_LAUNCH_FAILED == +hipErrorLaunchFailure);
static_assert(+CUDA_ERROR_LAUNCH_TIMEOUT == +hipErrorLaunchTimeOut);
static_assert(+CUDA_ERROR_NOT_READY == +hipErrorNotReady);
static_assert(+CUDA_ERROR_ASSERT == +hipErrorAssert);
static_assert(+CU_STREAM_NON_BLOCKING == hipStreamNonBlocking);
static_assert(+CU_EVENT_DEFAULT == hipEventDefault);
static_assert(+CU_STREAM_CAPTURE_MODE_RELAXED == +hipStreamCaptureModeRelaxed);
static_assert(+CU_STREAM_CAPTURE_MODE_THREAD_LOCAL == +hipStreamCaptureModeThreadLocal);
static_assert(+CU_STREAM_CAPTURE_STATUS_NONE == +hipStreamCaptureStatusNone);

}  // namespace jitattn::gpu
