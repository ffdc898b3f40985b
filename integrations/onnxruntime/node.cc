#include "integrations/onnxruntime/node.h"

#include <algorithm>

#include "integrations/onnxruntime/attend.h"

namespace jitattn::ort {
namespace {

template <typename T, typename Count, typename Fill>
std::vector<const T*> ListOf(const OrtNode* node, Count count, Fill fill) {
  std::vector<const T*> list(Get<size_t>(count, node));
  if (!list.empty()) Check(fill(node, list.data(), list.size()));
  return list;
}

const char* NameOf(const OrtValueInfo* value) {
  return Get<const char*>(api->GetValueInfoName, value);
}

const char* NameOf(const OrtOpAttr* attribute) {
  return Get<const char*>(api->OpAttr_GetName, attribute);
}

}  // namespace

Node::Node(const OrtNode* node)
    : inputs_(ListOf<OrtValueInfo>(node, api->Node_GetNumInputs, api->Node_GetInputs)),
      outputs_(ListOf<OrtValueInfo>(node, api->Node_GetNumOutputs, api->Node_GetOutputs)),
      attributes_(ListOf<OrtOpAttr>(node, api->Node_GetNumAttributes, api->Node_GetAttributes)) {}

const OrtTensorTypeAndShapeInfo* Node::InputInfo(size_t index) const {
  Require(HasInput(index), "it lacks input ", index);
  const auto* type = Get<const OrtTypeInfo*>(api->GetValueInfoTypeInfo, inputs_[index]);
  Require(type != nullptr, NameOf(inputs_[index]), " has no type");
  const auto* info = Get<const OrtTensorTypeAndShapeInfo*>(api->CastTypeInfoToTensorInfo, type);
  Require(info != nullptr, NameOf(inputs_[index]), " is not a tensor");
  return info;
}

ElementType Node::InputType(size_t index) const {
  return Get<ElementType>(api->GetTensorElementType, InputInfo(index));
}

const OrtOpAttr* Node::Attribute(std::string_view name) const {
  for (const OrtOpAttr* attribute : attributes_) {
    if (NameOf(attribute) == name) return attribute;
  }
  return nullptr;
}

int64_t Node::Integer(const char* attribute, int64_t otherwise) const {
  int64_t value = otherwise;
  if (const OrtOpAttr* found = Attribute(attribute)) {
    Get<size_t>(api->ReadOpAttr, found, ORT_OP_ATTR_INT, &value, sizeof value);
  }
  return value;
}

std::string Node::String(const char* attribute, const char* otherwise) const {
  const OrtOpAttr* found = Attribute(attribute);
  if (found == nullptr) return otherwise;
  char text[64] = {};
  Get<size_t>(api->ReadOpAttr, found, ORT_OP_ATTR_STRING, text, sizeof text - 1);
  return text;
}

void Node::RequireOnly(size_t inputs, size_t outputs,
                       std::initializer_list<std::string_view> attributes) const {
  for (size_t i = inputs; i < inputs_.size(); ++i) {
    if (inputs_[i] != nullptr) Reject("it has input ", i, ", ", NameOf(inputs_[i]));
  }
  for (size_t i = outputs; i < outputs_.size(); ++i) {
    if (outputs_[i] != nullptr) Reject("it has output ", i, ", ", NameOf(outputs_[i]));
  }
  Require(!outputs_.empty() && outputs_[0] != nullptr, "it lacks its first output");
  for (const OrtOpAttr* attribute : attributes_) {
    const char* name = NameOf(attribute);
    Require(std::ranges::count(attributes, name) != 0, "it has the attribute ", name);
  }
}

void Node::RequireOneFloatType(std::initializer_list<size_t> inputs) const {
  const size_t first = *inputs.begin();
  const ElementType type = InputType(first);
  Require(IsFloat(type), NameOf(inputs_[first]), " is not float, float16 or bfloat16");
  for (const size_t input : inputs) {
    if (HasInput(input) && InputType(input) != type) {
      Reject(NameOf(inputs_[input]), " has another type than ", NameOf(inputs_[first]));
    }
  }
}

void Node::RequireNarrowHeads(size_t input, int64_t heads) const {
  if (!HasInput(input)) return;
  const OrtTensorTypeAndShapeInfo* info = InputInfo(input);
  std::vector<int64_t> shape(Get<size_t>(api->GetDimensionsCount, info));
  if (shape.empty()) return;
  Check(api->GetDimensions(info, shape.data(), shape.size()));
  const int64_t columns = shape.back() / (shape.size() == 3 ? std::max<int64_t>(heads, 1) : 1);
  Require(columns <= kMostColumns, "its head size of ", columns, " is over ", kMostColumns);
}

int64_t Attributes::Integer(const char* name, int64_t otherwise) const {
  int64_t value = 0;
  return Succeeded(api->KernelInfoGetAttribute_int64(info_, name, &value)) ? value : otherwise;
}

int Attributes::Opset() const { return Get<int>(api->KernelInfo_GetOperatorSinceVersion, info_); }

std::optional<float> Attributes::Float(const char* name) const {
  float value = 0;
  if (!Succeeded(api->KernelInfoGetAttribute_float(info_, name, &value))) return std::nullopt;
  return value;
}

}  // namespace jitattn::ort
