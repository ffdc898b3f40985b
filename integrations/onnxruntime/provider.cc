#include "integrations/onnxruntime/provider.h"

#include <utility>
#include <vector>

#include "integrations/onnxruntime/operators/operator.h"

namespace jitattn::ort {
namespace {

constexpr const Operator* kOperators[] = {&kAttention, &kGroupQueryAttention, &kMultiHeadAttention};

const Operator* OperatorOf(const OrtNode* node) {
  const std::string_view name = Get<const char*>(api->Node_GetOperatorType, node);
  const std::string_view domain = Get<const char*>(api->Node_GetDomain, node);
  for (const Operator* each : kOperators) {
    if (each->name == name && each->domain == domain) return each;
  }
  return nullptr;
}

class Kernel : public OrtKernelImpl {
 public:
  static OrtStatus* Create(void* which, const OrtKernelInfo* info, OrtKernelImpl** made) noexcept {
    return Guard([&] {
      *made = std::make_unique<Kernel>(*static_cast<const Operator*>(which), info).release();
    });
  }

  Kernel(const Operator& which, const OrtKernelInfo* info)
      : OrtKernelImpl{.ort_version_supported = ORT_API_VERSION},
        computation_(which.prepare(Attributes(info))),
        context_(
            static_cast<const Provider*>(Get<const OrtEp*>(api->GetEpApi()->KernelInfo_GetEp, info))
                ->context()),
        allocator_(Get<OrtAllocator*>(api->KernelInfoGetAllocator, info, OrtMemTypeDefault),
                   api->ReleaseAllocator) {
    Compute = [](OrtKernelImpl* self, OrtKernelContext* values) noexcept {
      return Guard([&] {
        const auto& kernel = *static_cast<Kernel*>(self);
        Run run(values, kernel.allocator_.get(), kernel.context_);
        kernel.computation_(run);
      });
    };
    Release = [](OrtKernelImpl* self) noexcept { delete static_cast<Kernel*>(self); };
  }

 private:
  Computation computation_;
  Context context_;
  Owned<OrtAllocator> allocator_;
};

// It names no types, since only the nodes that a provider has claimed reach its kernels.
Owned<OrtKernelDef> Define(const Operator& which) {
  const OrtEpApi& ep = *api->GetEpApi();
  const Owned<OrtKernelDefBuilder> builder(Get<OrtKernelDefBuilder*>(ep.CreateKernelDefBuilder),
                                           ep.ReleaseKernelDefBuilder);
  Check(ep.KernelDefBuilder_SetExecutionProvider(builder.get(), kProviderName));
  Check(ep.KernelDefBuilder_SetDomain(builder.get(), which.domain));
  Check(ep.KernelDefBuilder_SetOperatorType(builder.get(), which.name));
  Check(
      ep.KernelDefBuilder_SetSinceVersion(builder.get(), which.first_version, which.last_version));
  return {Get<OrtKernelDef*>(ep.KernelDefBuilder_Build, builder.get()), ep.ReleaseKernelDef};
}

}  // namespace

Owned<OrtKernelRegistry> RegisterKernels() {
  const OrtEpApi& ep = *api->GetEpApi();
  Owned<OrtKernelRegistry> kernels(Get<OrtKernelRegistry*>(ep.CreateKernelRegistry),
                                   ep.ReleaseKernelRegistry);
  for (const Operator* each : kOperators) {
    Check(ep.KernelRegistry_AddKernel(kernels.get(), Define(*each).get(), Kernel::Create,
                                      const_cast<Operator*>(each)));
  }
  return kernels;
}

Provider::Provider(const OrtKernelRegistry* kernels, Context context, const OrtLogger* logger)
    : OrtEp{.ort_version_supported = ORT_API_VERSION},
      kernels_(kernels),
      context_(std::move(context)),
      logger_(logger) {
  GetName = [](const OrtEp*) noexcept { return kProviderName; };
  GetCapability = [](OrtEp* self, const OrtGraph* graph, OrtEpGraphSupportInfo* claims) noexcept {
    return Guard([&] { static_cast<Provider*>(self)->Claim(graph, claims); });
  };
  GetKernelRegistry = [](OrtEp* self, const OrtKernelRegistry** registry) noexcept {
    return Guard([&] { *registry = static_cast<Provider*>(self)->kernels_; });
  };
}

void Provider::Claim(const OrtGraph* graph, OrtEpGraphSupportInfo* claims) const {
  std::vector<const OrtNode*> nodes(Get<size_t>(api->Graph_GetNumNodes, graph));
  if (!nodes.empty()) Check(api->Graph_GetNodes(graph, nodes.data(), nodes.size()));
  for (const OrtNode* node : nodes) {
    if (Supports(node)) Check(api->GetEpApi()->EpGraphSupportInfo_AddSingleNode(claims, node));
  }
}

bool Provider::Supports(const OrtNode* node) const {
  const Operator* which = OperatorOf(node);
  if (which == nullptr) return false;
  try {
    const int version = Get<int>(api->Node_GetSinceVersion, node);
    Require(version >= which->first_version && version <= which->last_version,
            "it follows the definition in opset ", version);
    which->require_supported(Node(node));
    return true;
  } catch (const Failure& reason) {
    const std::string message = Text("jitattn leaves the ") + which->name + " node '" +
                                Get<const char*>(api->Node_GetName, node) + "', since " +
                                reason.what();
    Check(api->Logger_LogMessage(logger_, ORT_LOGGING_LEVEL_INFO, message.c_str(), __FILE_NAME__,
                                 __LINE__, __func__));
    return false;
  }
}

}  // namespace jitattn::ort
