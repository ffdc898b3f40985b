// The library's entry points, and the factory that ONNX Runtime asks for each session's provider.
#include <charconv>
#include <cstdio>
#include <map>
#include <mutex>

#include "integrations/onnxruntime/provider.h"
#include "integrations/onnxruntime/run.h"

namespace jitattn::ort {
namespace {

// The provider option "threads", which ONNX Runtime stores under the provider's name in lower case.
int ThreadsOf(const OrtSessionOptions* options) {
  constexpr const char* kKey = "ep.jitattnexecutionprovider.threads";
  if (Get<int>(api->HasSessionConfigEntry, options, kKey) == 0) return 0;
  auto size = Get<size_t>(api->GetSessionConfigEntry, options, kKey, nullptr);
  std::string text(size, '\0');
  Check(api->GetSessionConfigEntry(options, kKey, text.data(), &size));
  text.pop_back();
  int threads = -1;
  const auto parsed = std::from_chars(text.data(), text.data() + text.size(), threads);
  Require(threads >= 0 && *parsed.ptr == '\0', "the option threads is '", text,
          "', but must be a number of threads, or 0");
  return threads;
}

class Factory : public OrtEpFactory {
 public:
  Factory() : OrtEpFactory{.ort_version_supported = ORT_API_VERSION} {
    GetName = [](const OrtEpFactory*) noexcept { return kProviderName; };
    GetVendor = [](const OrtEpFactory*) noexcept { return "jitattn"; };
    GetVendorId = [](const OrtEpFactory*) noexcept { return uint32_t{0}; };
    GetVersion = [](const OrtEpFactory*) noexcept { return jitattn_version(); };
    GetSupportedDevices = OfferFirstCpu;
    CreateEp = CreateProvider;
    ReleaseEp = [](OrtEpFactory*, OrtEp* ep) noexcept { delete static_cast<Provider*>(ep); };

    // Tensors stay in the CPU provider's memory, so there is nothing to allocate or transfer.
    CreateAllocator = [](OrtEpFactory*, const OrtMemoryInfo*, const OrtKeyValuePairs*,
                         OrtAllocator** allocator) noexcept { return None(allocator); };
    ReleaseAllocator = [](OrtEpFactory*, OrtAllocator*) noexcept {};
    CreateDataTransfer = [](OrtEpFactory*, OrtDataTransferImpl** transfer) noexcept {
      return None(transfer);
    };
    IsStreamAware = [](const OrtEpFactory*) noexcept { return false; };
    CreateSyncStreamForDevice = [](OrtEpFactory*, const OrtMemoryDevice*, const OrtKeyValuePairs*,
                                   OrtSyncStreamImpl** stream) noexcept { return None(stream); };
  }

 private:
  template <typename T>
  static OrtStatus* None(T** result) {
    *result = nullptr;
    return nullptr;
  }

  static OrtStatus* OfferFirstCpu(OrtEpFactory* self, const OrtHardwareDevice* const* devices,
                                  size_t count, OrtEpDevice** offered, size_t room,
                                  size_t* offered_count) noexcept {
    *offered_count = 0;
    for (size_t i = 0; i < count && room > 0; ++i) {
      if (api->HardwareDevice_Type(devices[i]) != OrtHardwareDeviceType_CPU) continue;
      return Guard([&] {
        Check(api->GetEpApi()->CreateEpDevice(self, devices[i], nullptr, nullptr, offered));
        *offered_count = 1;
      });
    }
    return nullptr;
  }

  static OrtStatus* CreateProvider(OrtEpFactory* self, const OrtHardwareDevice* const* /*devices*/,
                                   const OrtKeyValuePairs* const* /*metadata*/, size_t /*count*/,
                                   const OrtSessionOptions* options, const OrtLogger* logger,
                                   OrtEp** made) noexcept {
    return Guard([&] {
      auto& factory = *static_cast<Factory*>(self);
      const Context context = factory.ContextFor(ThreadsOf(options));
      *made = std::make_unique<Provider>(factory.kernels_.get(), context, logger).release();
    });
  }

  // Sessions share contexts, so that a kernel is loaded and tuned once.
  Context ContextFor(int threads) {
    const std::lock_guard lock(mutex_);
    if (!contexts_.contains(threads)) contexts_.emplace(threads, ContextOnCallersThreads(threads));
    return contexts_.at(threads);
  }

  Owned<OrtKernelRegistry> kernels_ = RegisterKernels();
  std::mutex mutex_;
  std::map<int, Context> contexts_;
};

OrtStatus* CreateFactory(const OrtApiBase& base, OrtEpFactory** factories, size_t room,
                         size_t* count) noexcept {
  const OrtApi* const offered = base.GetApi(ORT_API_VERSION);
  if (offered == nullptr) {
    char message[200];
    std::snprintf(message, sizeof message, "jitattn needs ONNX Runtime 1.%d or later, not %s",
                  ORT_API_VERSION, base.GetVersionString());
    return base.GetApi(1)->CreateStatus(ORT_FAIL, message);
  }
  // The same table as before, unless a second copy of ONNX Runtime is loading this library.
  if (api != nullptr && api != offered) {
    return offered->CreateStatus(ORT_FAIL, "jitattn already serves another ONNX Runtime here");
  }
  api = offered;
  return Guard([&] {
    Require(room > 0, "there is no room for a factory");
    factories[0] = std::make_unique<Factory>().release();
    *count = 1;
  });
}

}  // namespace
}  // namespace jitattn::ort

extern "C" {

JITATTN_API OrtStatus* CreateEpFactories(const char* /*name*/, const OrtApiBase* base,
                                         const OrtLogger* /*logger*/, OrtEpFactory** factories,
                                         size_t room, size_t* count) {
  return jitattn::ort::CreateFactory(*base, factories, room, count);
}

JITATTN_API OrtStatus* ReleaseEpFactory(OrtEpFactory* factory) {
  delete static_cast<jitattn::ort::Factory*>(factory);
  return nullptr;
}
}
