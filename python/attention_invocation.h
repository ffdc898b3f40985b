#pragma once

#include <jitattn/jitattn.hpp>

#include <array>
#include <list>
#include <vector>

#include "array.h"
#include "runtime/options/options.h"
#include "support/dtype.h"

namespace jitattn::python {

// These three refuse any other kind of value.
double Number(std::string_view name, nb::handle value);
bool Flag(std::string_view name, nb::handle value, std::string_view wanted = "True or False");
int32_t Choice(std::string_view name, nb::handle value, std::span<const std::string_view> names);
// Arrays have a length, and NumPy's scalars do not.
inline bool IsNumber(nb::handle value) {
  return PyFloat_Check(value.ptr()) || !nb::hasattr(value, "__len__");
}
// From an out_dtype.
DType DTypeNamed(nb::handle value);

// Python's arguments as the C API's, with the outputs allocated.
class AttentionInvocation {
 public:
  // jitattn.torch gives `torch_out`, which it has just allocated. The call then follows PyTorch.
  AttentionInvocation(nb::handle q, nb::handle k, nb::handle v, const nb::dict& options,
                      nb::handle torch_out = {});

  const jitattn_attention_args& args() const { return args_; }
  const DLPackExchangeAPI* gpu_allocator() const { return arrays_[0].gpu_allocator(); }
  bool follows_torch() const { return follows_torch_; }
  bool is_deterministic() const { return deterministic_; }
  // Tells PyTorch that an `out` of the caller's has changed.
  void MarkWritten() const;
  // `out`, `(out, lse)` or `(dq, dk, dv)`.
  nb::object Result() const;
  // Allocates it and adds it to the arguments. None if the mask needs none.
  nb::object AddBlockMap();

 private:
  void SetOption(std::string_view name, nb::handle value);
  // One for each form of option.
  void Set(const options::Tensor& form, std::string_view name, nb::handle value);
  void Set(const options::Factor& form, std::string_view name, nb::handle value);
  void Set(const options::Number& form, std::string_view name, nb::handle value);
  void Set(const options::Count& form, std::string_view name, nb::handle value);
  void Set(const options::Flag& form, std::string_view name, nb::handle value);
  void Set(const options::Choice& form, std::string_view name, nb::handle value);
  void Set(const options::Diagonal& form, std::string_view name, nb::handle value);
  void Set(const options::Window& form, std::string_view name, nb::handle value);
  void Set(const options::Seed& form, std::string_view name, nb::handle value);
  void Set(const options::Position& form, std::string_view name, nb::handle value);
  void Set(const options::Modifier& form, std::string_view name, nb::handle value);
  void Set(const options::Tables& form, std::string_view name, nb::handle value);
  void Set(const options::BlueprintText& form, std::string_view name, nb::handle value);
  void Set(const options::Output& form, std::string_view name, nb::handle value);
  void Set(const options::OutputDType& form, std::string_view name, nb::handle value);
  void Set(const options::PythonFlag& form, std::string_view name, nb::handle value);
  void AddModifiers(const nb::dict& options);
  void AddGradients(nb::handle k, nb::handle v);
  void AddOutputs();
  const DLTensor* Borrow(std::string_view name, nb::handle object, bool output = false);
  const DLTensor* BorrowNew(std::string_view name, nb::handle object);

  nb::handle q_;
  AttentionArgs args_;
  std::array<Array, options::kTensorCount + 1> arrays_;  // AddBlockMap may replace a given map.
  size_t borrowed_ = 0;
  bool modified_ = false;
  bool seeded_ = false;
  bool follows_torch_ = false;
  bool deterministic_ = false;
  bool out_is_given_ = false;
  nb::object modifiers_;  // Owns their texts and names.
  std::list<Array> table_arrays_;
  std::vector<Table> tables_;
  nb::object out_;
  nb::object lse_;
  nb::handle out_dtype_;
  bool return_lse_ = false;
};

}  // namespace jitattn::python
