#include "attention_invocation.h"

#include <nanobind/stl/string_view.h>

#include <algorithm>
#include <span>

#include "support/dlpack.h"
#include "support/error.h"

namespace jitattn::python {
namespace {

constexpr unsigned kKeyword = options::kPython | options::kPythonBackward;

[[noreturn]] void RefuseValue(std::string_view name, nb::handle value, std::string_view wanted) {
  PyErr_Clear();
  Refuse("{} is {}; use {}", name, nb::repr(value).c_str(), wanted);
}

// Empty if it is not a string.
std::string_view Text(nb::handle value) {
  return nb::isinstance<nb::str>(value) ? nb::cast<std::string_view>(value) : "";
}

}  // namespace

double Number(std::string_view name, nb::handle value) {
  if (!PyFloat_CheckExact(value.ptr()) && TorchTypeOf(value) != TorchType::kNone)
    PlainTensor(name, value, /*output=*/false);  // Its gradient would be lost.
  const double number = PyFloat_AsDouble(value.ptr());
  if (PyErr_Occurred() != nullptr) RefuseValue(name, value, "a number");
  return number;
}

// Takes NumPy's booleans and 0 or 1 too.
bool Flag(std::string_view name, nb::handle value, std::string_view wanted) {
  for (const bool flag : {true, false}) {
    const int equal = PyObject_RichCompareBool(value.ptr(), flag ? Py_True : Py_False, Py_EQ);
    if (equal == 1) return flag;
    if (equal < 0) break;
  }
  RefuseValue(name, value, wanted);
}

int32_t Choice(std::string_view name, nb::handle value, std::span<const std::string_view> names) {
  const auto found = std::ranges::find(names, Text(value));
  if (found == names.end()) {
    std::vector<std::string> quoted;
    for (const std::string_view each : names) quoted.push_back(Format("'{}'", each));
    RefuseValue(name, value, Alternatives(quoted));
  }
  return static_cast<int32_t>(found - names.begin());
}

DType DTypeNamed(nb::handle value) {
  const std::optional<DType> dtype = ParseDType(Text(Helper("dtype_name")(value)));
  if (!dtype) RefuseValue("out_dtype", value, "f32, f16, bf16, e4m3, e5m2, e4m3fnuz or e5m2fnuz");
  return *dtype;
}

AttentionInvocation::AttentionInvocation(nb::handle q, nb::handle k, nb::handle v,
                                         const nb::dict& options, nb::handle torch_out)
    : q_(q), follows_torch_(torch_out.is_valid()), out_(nb::borrow(torch_out)) {
  if (!torch_out && TorchTypeOf(q) != TorchType::kNone) RefuseTracers();
  args_.q = Borrow("q", q);
  args_.k = Borrow("k", k);
  args_.v = Borrow("v", v);
  args_.stream = arrays_[0].CurrentStream(q);
  for (const auto [key, value] : options) {
    const std::string_view name = Text(key);
    Require(name != "lse" || value.is_none() || !options.get("d_out", nb::none()).is_none(),
            "lse goes with d_out; use return_lse=True");
    SetOption(name, value);
  }
  arrays_[0].LendWorkspaceTo(args_, follows_torch_);
  if (modified_) AddModifiers(options);
  Require(args_.dropout_p == 0 || seeded_,
          "dropout_p needs a seed; give a new one at each step, and the same to the backward pass");
  args_.d_out != nullptr ? AddGradients(k, v) : AddOutputs();
}

const DLTensor* AttentionInvocation::Borrow(std::string_view name, nb::handle object, bool output) {
  return arrays_.at(borrowed_++).Borrow(name, object, q_, output);
}

const DLTensor* AttentionInvocation::BorrowNew(std::string_view name, nb::handle object) {
  Array& array = arrays_.at(borrowed_++);
  const DLTensor* tensor = array.BorrowNew(name, object);
  array.ExpectFirstTouch();
  return tensor;
}

void AttentionInvocation::SetOption(std::string_view name, nb::handle value) {
  const size_t index = options::IndexOf(name);
  if (index == options::kAll.size() || !options::kAll[index].IsFor(kKeyword)) {
    std::vector<std::string> known;
    for (const options::Option& each : options::kAll) {
      if (each.IsFor(options::kPython)) known.emplace_back(each.name);
    }
    Refuse("unknown option '{}'; use {}", name, Alternatives(known));
  }
  if (value.is_none()) return;
  std::visit([&](const auto& form) { Set(form, name, value); }, options::kAll[index].form);
}

void AttentionInvocation::Set(const options::Tensor& form, std::string_view name,
                              nb::handle value) {
  args_.*form.tensor = Borrow(name, value);
}

void AttentionInvocation::Set(const options::Factor& form, std::string_view name,
                              nb::handle value) {
  if (IsNumber(value)) {
    args_.*form.number = Number(name, value);
    if (args_.*form.number != 0) return;
    Require(name != "out_scale", "out_scale is 0; the result is divided by it");
    // In C a zero means the default, so this one goes as a tensor.
    args_.*form.tensor = Borrow(name, nb::float_(0.0));
  } else {
    args_.*form.tensor = Borrow(name, value);
  }
}

void AttentionInvocation::Set(const options::Number& form, std::string_view name,
                              nb::handle value) {
  args_.*form.value = Number(name, value);
  if (form.is_given != nullptr) args_.*form.is_given = 1;
}

void AttentionInvocation::Set(const options::Count& form, std::string_view name, nb::handle value) {
  args_.*form.value = PyNumber_AsSsize_t(value.ptr(), nullptr);
  if (args_.*form.value < 0) RefuseValue(name, value, "a count of tokens");
}

void AttentionInvocation::Set(const options::Flag& form, std::string_view name, nb::handle value) {
  args_.*form.value = Flag(name, value) ? 1 : 0;
}

void AttentionInvocation::Set(const options::Choice& form, std::string_view name,
                              nb::handle value) {
  args_.*form.value = Choice(name, value, form.names);
}

void AttentionInvocation::Set(const options::Diagonal& form, std::string_view name,
                              nb::handle value) {
  if (Text(value) == "top_left") {
    args_.*form.value = JITATTN_CAUSAL_TOP_LEFT;
  } else if (Text(value) == "bottom_right" ||
             Flag(name, value, "True, False, 'bottom_right' or 'top_left'")) {
    args_.*form.value = JITATTN_CAUSAL_BOTTOM_RIGHT;
  }
}

void AttentionInvocation::Set(const options::Window& form, std::string_view name,
                              nb::handle value) {
  const auto refuse = [&] {
    RefuseValue(name, value, "(left, right), each a count of keys from 0, or None for no limit");
  };
  if (PySequence_Size(value.ptr()) != 2) refuse();
  const auto side = [&](int index) -> int64_t {
    const nb::object item = value[index];
    if (item.is_none()) return JITATTN_NO_LIMIT;
    const int64_t keys = PyNumber_AsSsize_t(item.ptr(), nullptr);  // Saturates.
    if (keys < 0) refuse();
    return keys;
  };
  args_.*form.is_given = 1;
  args_.*form.left = side(0);
  args_.*form.right = side(1);
}

void AttentionInvocation::Set(const options::Seed& form, std::string_view name, nb::handle value) {
  seeded_ = true;
  const DLTensor* tensor = nb::hasattr(value, "__dlpack__") ? Borrow(name, value) : nullptr;
  if (tensor != nullptr && tensor->dtype.bits == 64 &&
      tensor->device.device_type == args_.q->device.device_type) {
    args_.*form.tensor = tensor;
    return;
  }
  const nb::object whole = nb::steal(PyNumber_Index(value.ptr()));
  if (!whole) RefuseValue(name, value, "an integer, or an int64 tensor of one element");
  args_.*form.number = PyLong_AsUnsignedLongLongMask(whole.ptr());
}

void AttentionInvocation::Set(const options::Position& form, std::string_view name,
                              nb::handle value) {
  if (!IsNumber(value)) {
    args_.*form.tensor = Borrow(name, value);
    return;
  }
  args_.*form.number = PyNumber_AsSsize_t(value.ptr(), nullptr);  // Saturates.
  if (PyErr_Occurred() != nullptr) RefuseValue(name, value, "an integer, or one for each sequence");
  args_.*form.is_given = 1;
}

// AddModifiers reads these two forms together, since tracing a modifier adds tables.
void AttentionInvocation::Set(const options::Modifier& /*form*/, std::string_view /*name*/,
                              nb::handle /*value*/) {
  modified_ = true;
}

void AttentionInvocation::Set(const options::Tables& /*form*/, std::string_view /*name*/,
                              nb::handle /*value*/) {
  modified_ = true;
}

void AttentionInvocation::Set(const options::BlueprintText& form, std::string_view name,
                              nb::handle value) {
  if (Text(value).empty()) RefuseValue(name, value, "a string from jitattn.blueprints");
  args_.*form.text = nb::borrow<nb::str>(value).c_str();
}

void AttentionInvocation::Set(const options::Output& /*form*/, std::string_view /*name*/,
                              nb::handle value) {
  out_ = nb::borrow(value);
  out_is_given_ = true;
}

void AttentionInvocation::Set(const options::OutputDType& /*form*/, std::string_view /*name*/,
                              nb::handle value) {
  out_dtype_ = value;
}

void AttentionInvocation::Set(const options::PythonFlag& form, std::string_view name,
                              nb::handle value) {
  const bool flag = Flag(name, value);
  switch (form.which) {
    case options::PythonFlag::kReturnLse:
      return_lse_ = flag;
      break;
    case options::PythonFlag::kFollowTorch:
      follows_torch_ = flag;
      break;
    case options::PythonFlag::kDeterministic:
      deterministic_ = flag;
      break;
  }
}

void AttentionInvocation::AddModifiers(const nb::dict& options) {
  modifiers_ = ModifierResolver()(options);
  size_t next = 0;
  for (const char** text :
       {&args_.score_mod, &args_.score_code, &args_.mask_mod, &args_.mask_code}) {
    const nb::object given = modifiers_[next++];
    if (!given.is_none()) *text = nb::cast<const char*>(given);
  }
  for (const auto [name, value] : nb::dict(modifiers_[next])) {
    Table& table = tables_.emplace_back();
    table.name = nb::cast<const char*>(name);
    table.is_integer = PyLong_CheckExact(value.ptr()) ? 1 : 0;
    if (table.is_integer != 0 || PyFloat_CheckExact(value.ptr())) {
      table.number = Number(table.name, value);
    } else {
      table.tensor = table_arrays_.emplace_back().Borrow(Format("the table {}", table.name), value,
                                                         q_, /*output=*/false);
    }
  }
  args_.tables = tables_.data();
  args_.table_count = tables_.size();
}

nb::object AttentionInvocation::AddBlockMap() {
  std::array<int64_t, 4> shape{};
  ThrowIfFailed(jitattn_block_map_shape(&args_, shape.data()));
  if (std::ranges::count(shape, 0) > 0) return nb::none();
  nb::object map =
      Helper("empty_block_map")(q_, nb::make_tuple(shape[0], shape[1], shape[2], shape[3]));
  args_.block_map = Borrow("block_map", map, /*output=*/true);
  return map;
}

void AttentionInvocation::AddGradients(nb::handle k, nb::handle v) {
  Require(out_.is_valid(), "the backward pass needs out");
  args_.out = Borrow("out", out_);
  const auto like = [&](const char* name, const DLTensor* primal, nb::handle object,
                        const DLTensor*& gradient) {
    nb::list shape;
    for (const int64_t extent : std::span(primal->shape, primal->ndim)) shape.append(extent);
    nb::object made = Helper("empty")(object, nb::tuple(shape), nb::none());
    gradient = BorrowNew(name, made);
    return made;
  };
  out_ = nb::make_tuple(like("d_q", args_.q, q_, args_.d_q), like("d_k", args_.k, k, args_.d_k),
                        like("d_v", args_.v, v, args_.d_v));
  return_lse_ = out_is_given_ = false;
}

void AttentionInvocation::AddOutputs() {
  const DLTensor& query = *args_.q;
  const bool ragged = args_.cu_seqlens_q != nullptr;
  // The library says what is wrong with these before it looks for the output.
  if (query.ndim != (ragged ? 3 : 4) || args_.v->ndim == 0) return;
  const int64_t* shape = query.shape;
  const int64_t value_dim =
      ColumnsIn(kBlockFormats[args_.v_format], args_.v->shape[args_.v->ndim - 1]);
  const DType dtype = out_dtype_ ? DTypeNamed(out_dtype_) : DType::kNone;
  if (!out_ && !out_dtype_ && TorchTypeOf(q_) != TorchType::kNone) {
    const std::array<int64_t, 4> extents = {shape[0], shape[1], ragged ? value_dim : shape[2],
                                            value_dim};
    out_ = NewEmpty(q_, std::span(extents).first(query.ndim));
  } else if (!out_) {
    out_ =
        Helper("empty")(q_,
                        ragged ? nb::tuple(nb::make_tuple(shape[0], shape[1], value_dim))
                               : nb::tuple(nb::make_tuple(shape[0], shape[1], shape[2], value_dim)),
                        out_dtype_ ? nb::cast(Name(dtype)) : nb::none());
  }
  args_.out = out_is_given_ ? Borrow("out", out_, /*output=*/true) : BorrowNew("out", out_);
  Require(!out_dtype_ || FromDLPack(args_.out->dtype) == dtype,
          "out is {} but out_dtype is {}; drop one, or make them agree",
          Name(FromDLPack(args_.out->dtype)), Name(dtype));
  if (!return_lse_) return;
  lse_ = Helper("empty")(q_,
                         ragged ? nb::tuple(nb::make_tuple(shape[1], shape[0]))
                                : nb::tuple(nb::make_tuple(shape[0], shape[1], shape[2])),
                         "f32");
  args_.lse = BorrowNew("lse", lse_);
}

void AttentionInvocation::MarkWritten() const {
  if (out_is_given_ && TorchTypeOf(out_) != TorchType::kNone) MarkTensorWritten(out_);
}

nb::object AttentionInvocation::Result() const {
  return return_lse_ ? nb::make_tuple(out_, lse_) : out_;
}

}  // namespace jitattn::python
