#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "integrations/onnxruntime/tensor.h"

namespace jitattn::ort {

// What a model says about a node, before any run. The Require functions throw the reason to leave
// the node to another provider.
class Node {
 public:
  explicit Node(const OrtNode* node);

  bool HasInput(size_t index) const { return index < inputs_.size() && inputs_[index] != nullptr; }
  ElementType InputType(size_t index) const;
  int64_t Integer(const char* attribute, int64_t otherwise) const;
  std::string String(const char* attribute, const char* otherwise) const;

  // A later release may add an input, an output or an attribute that changes the result.
  void RequireOnly(size_t inputs, size_t outputs,
                   std::initializer_list<std::string_view> attributes) const;
  // Of those inputs, the ones that it has.
  void RequireOneFloatType(std::initializer_list<size_t> inputs) const;
  // An input with 3 dims has that many heads in its last. Unknown sizes pass.
  void RequireNarrowHeads(size_t input, int64_t heads) const;

 private:
  const OrtTensorTypeAndShapeInfo* InputInfo(size_t index) const;
  const OrtOpAttr* Attribute(std::string_view name) const;

  std::vector<const OrtValueInfo*> inputs_, outputs_;
  std::vector<const OrtOpAttr*> attributes_;
};

// The attributes of a node that was claimed.
class Attributes {
 public:
  explicit Attributes(const OrtKernelInfo* info) : info_(info) {}

  int64_t Integer(const char* name, int64_t otherwise) const;
  std::optional<float> Float(const char* name) const;
  // That of the definition which the node follows.
  int Opset() const;

 private:
  const OrtKernelInfo* info_;
};

}  // namespace jitattn::ort
