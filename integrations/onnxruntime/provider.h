#pragma once

#include "integrations/onnxruntime/api.h"
#include "jitattn/jitattn.hpp"

namespace jitattn::ort {

inline constexpr const char* kProviderName = "jitattnExecutionProvider";

// A kernel for each operator. Each finds its context through the provider that it belongs to.
Owned<OrtKernelRegistry> RegisterKernels();

// One session's provider, which chooses the nodes to claim.
class Provider : public OrtEp {
 public:
  Provider(const OrtKernelRegistry* kernels, Context context, const OrtLogger* logger);

  const Context& context() const { return context_; }

 private:
  void Claim(const OrtGraph* graph, OrtEpGraphSupportInfo* claims) const;
  bool Supports(const OrtNode* node) const;

  const OrtKernelRegistry* kernels_;
  Context context_;
  const OrtLogger* logger_;
};

}  // namespace jitattn::ort
