#include "append_invocation.h"

#include <list>

#include "attention_invocation.h"
#include "contexts.h"
#include "interpreter_lock.h"
#include "support/error.h"
#include "torch_tensors.h"

namespace jitattn::python {

void Append(const nb::dict& arguments) {
  const nb::object k = arguments["k"];
  std::list<Array> arrays;
  std::vector<nb::object> written;
  const auto borrow = [&](const char* name, bool output = false) -> const DLTensor* {
    const nb::object value = arguments[name];
    if (value.is_none()) return nullptr;
    if (output) written.push_back(value);
    return arrays.emplace_back().Borrow(name, value, k, output);
  };
  const auto format = [&](const char* name) {
    return arguments[name].is_none() ? 0 : Choice(name, arguments[name], options::kFormats);
  };
  const auto scale = [&](const char* name, double& number, const DLTensor*& tensor) {
    const nb::object value = arguments[name];
    if (value.is_none() || !IsNumber(value)) {
      tensor = borrow(name);
      return;
    }
    number = Number(name, value);
    Require(number != 0, "{} is 0; the values are divided by it", name);
  };

  AppendArgs args;
  args.k = borrow("k");
  Require(args.k != nullptr, "k is required");
  args.v = borrow("v");
  args.k_pages = borrow("k_pages", /*output=*/true);
  args.v_pages = borrow("v_pages", /*output=*/true);
  args.page_table = borrow("page_table");
  args.kv_lengths = borrow("kv_lengths");
  args.cu_seqlens = borrow("cu_seqlens");
  args.k_format = format("k_format");
  args.v_format = format("v_format");
  args.k_token_scales = borrow("k_token_scales", /*output=*/true);
  args.v_token_scales = borrow("v_token_scales", /*output=*/true);
  scale("k_scale", args.k_scale, args.k_scales);
  scale("v_scale", args.v_scale, args.v_scales);
  args.rotary_cos = borrow("rotary_cos");
  args.rotary_sin = borrow("rotary_sin");
  args.rotary_interleaved = Flag("rotary_interleaved", arguments["rotary_interleaved"]) ? 1 : 0;
  args.stream = arrays.front().CurrentStream(k);
  const Context& context =
      ContextFor(Flag("follow_torch", arguments["follow_torch"]), arrays.front().gpu_allocator());
  {
    const Unlocked unlocked;
    context.Append(args);
  }
  for (const nb::object& array : written) {
    if (TorchTypeOf(array) != TorchType::kNone) MarkTensorWritten(array);
  }
}

}  // namespace jitattn::python
