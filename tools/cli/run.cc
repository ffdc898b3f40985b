#include "tools/cli/run.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>

#include <cstdlib>
#include <list>
#include <nlohmann/json.hpp>

#include "runtime/options/options.h"
#include "support/clock.h"
#include "support/dlpack.h"
#include "support/error.h"
#include "support/paths.h"
#include "tools/cli/files.h"
#include "tools/cli/tensors/tensor.h"

namespace jitattn::cli {
namespace {

using Tensors = std::map<std::string, Tensor>;

// By its content, whatever its name. The one tensor of a .npy file has an empty name.
Tensors ReadTensors(const std::string& path) {
  const std::string file = ReadFile(path);
  try {
    Require(!file.empty(), "it is empty");
    Require(!file.starts_with("PK\3\4"),
            "it is a zip archive, as .npz and .pt files are; use numpy.save or safetensors");
    if (!file.starts_with(kNpyMagic)) return ParseSafetensors(file);
    Tensors one;
    one.emplace("", ParseNpy(file));
    return one;
  } catch (const Error& error) {
    Refuse("{}: {}", path, error.what());
  }
}

std::string NamesOf(const Tensors& tensors) {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : tensors) names.push_back("'" + name + "'");
  return names.empty() ? "nothing" : absl::StrJoin(names, ", ");
}

std::optional<Tensor> Take(Tensors& tensors, std::string_view wanted) {
  for (auto& [name, tensor] : tensors) {
    const std::string lower = absl::AsciiStrToLower(name);
    const bool spelled_out = lower == "query" || lower == "key" || lower == "value";
    if ((spelled_out ? lower.substr(0, 1) : lower) == wanted) {
      return std::move(tensors.extract(name).mapped());
    }
  }
  return std::nullopt;
}

Tensor ReadOne(const std::string& path, std::string_view name) {
  Tensors tensors = ReadTensors(path);
  if (tensors.size() == 1) return std::move(tensors.begin()->second);
  if (std::optional<Tensor> tensor = Take(tensors, name)) return std::move(*tensor);
  Refuse("{} has no tensor named {}; it holds {}", path, name, NamesOf(tensors));
}

// What `args` points into.
struct Inputs {
  void AddTable(std::string_view name, Tensor tensor) {
    AddTable(name).tensor = tensors.emplace_back(std::move(tensor)).View();
  }
  Table& AddTable(std::string_view name) {
    tables.emplace_back().name = names.emplace_back(name).c_str();
    return tables.back();
  }

  std::list<Tensor> tensors;
  std::list<std::string> names;
  std::vector<Table> tables;
};

std::optional<double> NumberIn(const std::string& text) {
  char* end = nullptr;
  const double number = std::strtod(text.c_str(), &end);
  return !text.empty() && *end == '\0' ? std::optional(number) : std::nullopt;
}

// Takes from the bundle whatever a modifier names.
void ReadTables(const RunOptions& options, Tensors& bundle, Inputs& inputs) {
  for (const std::string& given : options.tables) {
    const std::string name = given.substr(0, given.find('='));
    const std::string value = given.substr(name.size() + 1);
    bundle.erase(name);
    if (const std::optional<double> number = NumberIn(value)) {
      Table& table = inputs.AddTable(name);
      table.number = *number;
      table.is_integer = ParseInteger(value) ? 1 : 0;
    } else {
      inputs.AddTable(name, ReadOne(value, absl::AsciiStrToLower(name)));
    }
  }
  const AttentionArgs& args = options.args;
  for (const char* text : {args.score_mod, args.mask_mod, args.score_code, args.mask_code}) {
    for (const std::string_view word : Words(text != nullptr ? text : "")) {
      if (auto found = bundle.extract(std::string(word)))
        inputs.AddTable(word, std::move(found.mapped()));
    }
  }
}

Inputs ReadInputs(const RunOptions& options, AttentionArgs& args) {
  Tensors bundle = options.bundle.empty() ? Tensors() : ReadTensors(options.bundle);
  Require(!bundle.contains(""), "{} is a .npy file; --inputs takes safetensors", options.bundle);
  const std::string held = NamesOf(bundle);
  Inputs inputs;
  for (const options::Option& input : options::kAll) {
    if (!options.inputs.contains(input.name)) continue;
    std::optional<Tensor> tensor = Take(bundle, input.name);
    if (const std::string& given = options.inputs.at(input.name); !given.empty()) {
      const auto* factor = std::get_if<options::Factor>(&input.form);
      if (const std::optional<double> number = NumberIn(given); number && factor != nullptr) {
        Require(number != 0, "{} is 0; use a nonzero number", FlagOf(input.name));
        args.*factor->number = *number;
        continue;
      }
      const auto* position = std::get_if<options::Position>(&input.form);
      if (const std::optional<int64_t> number = ParseInteger(given);
          number && position != nullptr) {
        args.*position->number = *number;
        args.*position->is_given = 1;
        continue;
      }
      tensor = ReadOne(given, input.name);
    }
    if (tensor) args.*input.tensor() = inputs.tensors.emplace_back(std::move(*tensor)).View();
    Require(tensor || input.name.size() > 1, "{} has no tensor named {}; it holds {}",
            options.bundle, input.name, held);
  }
  ReadTables(options, bundle, inputs);
  args.tables = inputs.tables.data();
  args.table_count = inputs.tables.size();
  if (!bundle.empty()) {
    const std::string warning = Format("ignoring {} in {}", NamesOf(bundle), options.bundle);
    jitattn_log_to_stderr(nullptr, JITATTN_LOG_WARNING, warning.c_str());
  }
  return inputs;
}

struct Output {
  Output(const std::string& name, const std::string& path, Tensor& result)
      : header(absl::EndsWithIgnoreCase(path, ".safetensors") ? SafetensorsHeader(name, result)
                                                              : NpyHeader(result)),
        tensor(result),
        file(path) {
    tensor.bytes.resize(tensor.ExpectedBytes());
    tensor.View();
  }

  std::string header;
  Tensor& tensor;
  OutputFile file;
};

}  // namespace

std::string FlagOf(std::string_view option) {
  return "--" + absl::StrReplaceAll(option, {{"_", "-"}});
}

std::string Run(const Context& context, const RunOptions& options) {
  AttentionArgs args = options.args;
  const Inputs inputs = ReadInputs(options, args);
  Tensor out{options.out_dtype.empty() ? args.q->dtype : ToDLPack(*ParseDType(options.out_dtype))};
  Tensor lse{ToDLPack(DType::kF32)};
  const bool ragged = args.cu_seqlens_q != nullptr;
  if (args.q->ndim == (ragged ? 3 : 4) && args.v->ndim > 0) {
    lse.shape.assign(args.q->shape, args.q->shape + args.q->ndim - 1);
    out.shape = lse.shape;
    out.shape.push_back(
        ColumnsIn(kBlockFormats.at(args.v_format), args.v->shape[args.v->ndim - 1]));
    if (ragged) std::ranges::reverse(lse.shape);
  }
  out.ExpectedBytes();
  args.out = out.View();
  if (!options.lse.empty()) args.lse = lse.View();

  // Bad shapes and options are refused before anything is allocated or opened.
  Request request;
  request.args = &args;
  context.Blueprints(request);
  std::list<Output> outputs;
  outputs.emplace_back("out", options.out, out);
  if (!options.lse.empty()) {
    Require(FollowLinks(options.lse) != FollowLinks(options.out), "--out and --lse both name {}",
            options.out);
    outputs.emplace_back("lse", options.lse, lse);
  }

  const double start = NowSeconds();
  context.Attention(args);
  const double seconds = NowSeconds() - start;
  for (Output& output : outputs) output.file.Write({output.header, output.tensor.bytes});
  for (Output& output : outputs) output.file.Commit();

  const auto report = nlohmann::json::parse(context.Explain(request));
  const nlohmann::ordered_json summary = {{"out", options.out},
                                          {"shape", out.shape},
                                          {"dtype", Name(FromDLPack(out.dtype))},
                                          {"problem", report["problem"]},
                                          {"blueprint", report["blueprint"]},
                                          {"source", report["source"]},
                                          {"seconds", seconds},
                                          {"stats", nlohmann::json::parse(context.Stats())}};
  return summary.dump(2, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace jitattn::cli
