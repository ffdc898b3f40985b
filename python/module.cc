#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <optional>

#include "append_invocation.h"
#include "attention_invocation.h"
#include "contexts.h"
#include "interpreter_lock.h"
#include "matmul_invocation.h"
#include "runtime/options/options.h"
#include "support/error.h"

namespace jitattn::python {
namespace {

nb::object Run(const AttentionInvocation& invocation) {
  const Context& context = ContextFor(invocation.follows_torch(), invocation.gpu_allocator(),
                                      invocation.is_deterministic());
  {
    const Unlocked unlocked;
    context.Attention(invocation.args());
  }
  invocation.MarkWritten();
  return invocation.Result();
}

nb::object Attention(nb::handle q, nb::handle k, nb::handle v, const nb::dict& options) {
  return Run(AttentionInvocation(q, k, v, options));
}

nb::object AttentionForTorch(nb::handle q, nb::handle k, nb::handle v, const nb::dict& options,
                             nb::handle out) {
  return Run(AttentionInvocation(q, k, v, options, out));
}

void MarkWritten(nb::handle array) {
  if (TorchTypeOf(array) != TorchType::kNone) MarkTensorWritten(array);
}

nb::object BlockMap(nb::handle q, nb::handle k, nb::handle v, const nb::dict& options) {
  AttentionInvocation invocation(q, k, v, options);
  nb::object map = invocation.AddBlockMap();
  const Context& context = ContextFor(invocation.follows_torch(), invocation.gpu_allocator());
  if (!map.is_none()) {
    const Unlocked unlocked;
    context.BlockMap(invocation.args());
  }
  return map;
}

// `parts` holds each part's output and then its LSE.
void Merge(const nb::list& parts, nb::handle out, nb::handle lse, bool follow_torch) {
  std::array<Array, 2 * JITATTN_MOST_MERGED_PARTS + 2> arrays;
  std::array<std::array<const DLTensor*, JITATTN_MOST_MERGED_PARTS>, 2> tensors{};
  for (size_t i = 0; i < parts.size(); ++i) {
    tensors[i % 2].at(i / 2) = arrays[i + 2].Borrow(i % 2 == 0 ? "one of outs" : "one of lses",
                                                    parts[i], out, /*output=*/false);
  }
  MergeArgs args;
  args.count = parts.size() / 2;
  args.outs = tensors[0].data();
  args.lses = tensors[1].data();
  args.out = arrays[0].Borrow("out", out, out, /*output=*/true);
  args.lse = arrays[1].Borrow("lse", lse, out, /*output=*/true);
  args.stream = arrays[0].CurrentStream(out);
  const Context& context = ContextFor(follow_torch, arrays[0].gpu_allocator());
  const Unlocked unlocked;
  context.Merge(args);
}

void TiledMatmul(const nb::tuple& grids, nb::handle blueprint, bool follow_torch) {
  const MatmulInvocation invocation(grids, blueprint, follow_torch);
  const Context& context = ContextFor(follow_torch, invocation.gpu_allocator());
  const Unlocked unlocked;
  context.TiledMatmul(invocation.args());
}

// With no v, q and k are the grids of a matmul.
template <std::string (Context::*kQuery)(const jitattn_request&) const>
std::string Ask(nb::handle q, nb::handle k, nb::handle v, const nb::dict& options, double budget,
                bool exhaustive) {
  std::optional<AttentionInvocation> attention;
  std::optional<MatmulInvocation> matmul;
  Request request;
  const bool follow_torch = static_cast<bool>(nb::bool_(options.attr("get")("follow_torch")));
  if (v.is_none() && (nb::isinstance<nb::list>(q) || nb::isinstance<nb::tuple>(q))) {
    const nb::object grids =
        nb::module_::import_("jitattn._arguments.matmul_grids").attr("grids")(q, k, **options);
    request.matmul =
        &matmul.emplace(nb::tuple(grids), options.attr("get")("blueprint"), follow_torch).args();
  } else {
    request.args = &attention.emplace(q, k, v, options).args();
  }
  request.budget_seconds = budget;
  request.exhaustive = exhaustive ? 1 : 0;
  const Context& context =
      matmul ? ContextFor(follow_torch, matmul->gpu_allocator())
             : ContextFor(follow_torch, attention->gpu_allocator(), attention->is_deterministic());
  const Unlocked unlocked;
  return (context.*kQuery)(request);
}

// Each is the fields of a jitattn._arguments.option_table.Option.
nb::list DeclaredOptions() {
  nb::list all;
  for (const options::Option& option : options::kAll) {
    const auto* choice = std::get_if<options::Choice>(&option.form);
    const auto* tensor = std::get_if<options::Tensor>(&option.form);
    nb::dict fields;
    fields["name"] = option.name;
    fields["form"] =
        std::visit([]<typename Form>(const Form&) { return Form::kName; }, option.form);
    fields["choices"] = choice != nullptr ? std::vector(choice->names.begin(), choice->names.end())
                                          : std::vector<std::string_view>();
    fields["holds_floats"] = tensor != nullptr
                                 ? tensor->holds == options::Tensor::kFloats
                                 : std::holds_alternative<options::Factor>(option.form);
    fields["is_keyword"] = option.IsFor(options::kPython);
    fields["is_in_operator"] = option.IsFor(options::kOperator);
    fields["key"] = std::string(option.key);
    fields["help"] = option.help;
    all.append(fields);
  }
  return all;
}

void Raise(bool invalid_argument, const char* message) {
  const nb::object type =
      nb::module_::import_("jitattn._errors").attr(invalid_argument ? "InvalidArgument" : "Error");
  PyErr_Format(type.ptr(), "%s", message);
}

void Translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Exception& error) {
    // A signal's handler has raised its own.
    if (error.status() == JITATTN_INTERRUPTED) return;
    Raise(error.status() == JITATTN_INVALID_ARGUMENT, error.what());
  } catch (const Error& error) {
    Raise(error.fault() == Fault::kInvalidArgument, error.what());
  }
}

template <typename Function, typename... More>
void Define(nb::module_& module, const char* name, Function function, const More&... more) {
  module.def(name, function, nb::arg("q").none(), nb::arg("k").none(), nb::arg("v").none(),
             nb::arg("options"), more...);
}

void Populate(nb::module_& module) {
  MakeConstants();
  nb::register_exception_translator(Translate);
  const auto budget = nb::arg("budget") = 0.0;
  const auto exhaustive = nb::arg("exhaustive") = false;
  Define(module, "attention", Attention);
  Define(module, "attention_for_torch", AttentionForTorch, nb::arg("out"));
  Define(module, "block_map", BlockMap);
  Define(module, "blueprints", Ask<&Context::Blueprints>, budget, exhaustive);
  Define(module, "explain", Ask<&Context::Explain>, budget, exhaustive);
  Define(module, "tune", Ask<&Context::Tune>, budget, exhaustive);
  module.def("append", Append);
  module.def("merge", Merge);
  module.def("tiled_matmul", TiledMatmul, nb::arg("grids"), nb::arg("blueprint").none(),
             nb::arg("follow_torch"));
  module.def("mark_written", MarkWritten, nb::arg("array").none());
  module.def("dtype_name", [](nb::handle dtype) { return std::string(Name(DTypeNamed(dtype))); });
  module.attr("MOST_MERGED_PARTS") = int{JITATTN_MOST_MERGED_PARTS};
  nb::dict block_bytes;
  for (const DType format : std::span(kBlockFormats).subspan(1))
    block_bytes[nb::cast(Name(format))] = Info(format).block.bytes();
  module.attr("BLOCK_BYTES") = block_bytes;
  module.attr("BLOCK_ELEMENTS") = kBlockElements;
  module.def("declared_options", DeclaredOptions);
  module.def("stats", StatsOfAllContexts);
  module.def("version", jitattn_version);
}

}  // namespace
}  // namespace jitattn::python

// NOLINTNEXTLINE(performance-unnecessary-value-param): the macro's own signature.
NB_MODULE(_core, module) { jitattn::python::Populate(module); }
