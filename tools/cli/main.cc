#include <absl/strings/match.h>
#include <unistd.h>

#include <absl/strings/str_replace.h>

#include <CLI/CLI.hpp>
#include <csignal>
#include <cstdio>
#include <jitattn/jitattn.hpp>
#include <list>

#include "ir/problem/problem_text.h"
#include "runtime/options/options.h"
#include "support/error.h"
#include "support/target_names.h"
#include "tools/cli/bench.h"
#include "tools/cli/check.h"
#include "tools/cli/files.h"
#include "tools/cli/output/render.h"
#include "tools/cli/output/render_cache.h"
#include "tools/cli/problems/problem_list.h"
#include "tools/cli/problems/records.h"
#include "tools/cli/run.h"
#include "tools/cli/target.h"
#include "tools/cli/tune.h"

namespace jitattn::cli {
namespace {

constexpr int kFailure = 1;
constexpr int kWrongUse = 2;
constexpr const char* kExampleProblem = "b=1,h=16,hkv=8,sq=1024,sk=1024,d=128,dtype=bf16,causal=1";

void Log(void* user, int32_t level, const char* message) {
  Progress::Erase();
  jitattn_log_to_stderr(user, level, message);
}

Outcome Rendered(const std::string& answer, std::string (*render)(const Json&)) {
  const Json json = Json::parse(answer);
  return {render(json), json};
}

void SetWindow(const std::vector<std::string>& sides, AttentionArgs& args) {
  const auto side = [](const std::string& text) -> int64_t {
    if (absl::EqualsIgnoreCase(text, "none")) return JITATTN_NO_LIMIT;
    const std::optional<int64_t> keys = ParseInteger(text);
    Require(keys >= JITATTN_NO_LIMIT, "--window has '{}'; use LEFT,RIGHT, each a count or none",
            text);
    return *keys;
  };
  args.has_window = 1;
  args.window_left = side(sides[0]);
  args.window_right = side(sides[1]);
}

// Gives `jitattn run` the flags of one option, by its form.
struct OptionFlags {
  CLI::App& command;
  const options::Option& option;
  RunOptions& run;
  std::list<std::string>& kept;  // The texts that run.args points to.
  std::string flag = FlagOf(option.name);
  std::string help{option.help};

  void operator()(const options::Tensor& /*form*/) const {
    command.add_option(flag, run.inputs[option.name], help)->type_name("FILE");
  }
  void operator()(const options::Factor& /*form*/) const {
    command.add_option(flag, run.inputs[option.name], help)->type_name("FILE|NUMBER");
  }
  void operator()(const options::Number& form) const {
    CLI::Option& added = *command.add_option(flag, run.args.*form.value, help);
    if (form.is_given == nullptr) return;
    added.each([&is_given = run.args.*form.is_given](const std::string&) { is_given = 1; });
  }
  void operator()(const options::Count& form) const {
    command.add_option(flag, run.args.*form.value, help);
  }
  void operator()(const options::Flag& form) const {
    command.add_flag(flag, run.args.*form.value, help);
  }
  void operator()(const options::Choice& form) const {
    const auto set = [&value = run.args.*form.value, names = form.names](const std::string& name) {
      value = static_cast<int32_t>(std::ranges::find(names, name) - names.begin());
    };
    command.add_option_function<std::string>(flag, set, help)
        ->check(CLI::IsMember(std::vector<std::string>(form.names.begin(), form.names.end())));
  }
  void operator()(const options::Diagonal& form) const {
    const auto set = [&value = run.args.*form.value](const std::string& side) {
      value = side == "top_left" ? JITATTN_CAUSAL_TOP_LEFT : JITATTN_CAUSAL_BOTTOM_RIGHT;
    };
    command.add_option_function<std::string>(flag, set, help)
        ->expected(0, 1)
        ->default_str("bottom_right")
        ->check(CLI::IsMember({"bottom_right", "top_left"}));
  }
  void operator()(const options::Window& /*form*/) const {
    command
        .add_option_function<std::vector<std::string>>(
            flag, [&args = run.args](const auto& sides) { SetWindow(sides, args); },
            help + " Each is a count or none.")
        ->type_name("LEFT,RIGHT")
        ->delimiter(',')
        ->expected(2);
  }
  void operator()(const options::Seed& form) const {
    command.add_option(flag, run.args.*form.number, help);
  }
  void operator()(const options::Position& /*form*/) const {
    command.add_option(flag, run.inputs[option.name], help)->type_name("FILE|INTEGER");
  }
  void operator()(const options::Modifier& form) const {
    AddText(flag, form.expression, help);
    AddText(absl::StrReplaceAll(flag, {{"-mod", "-code"}}), form.code,
            "The same for a GPU, as the body of a C++ function.");
  }
  void operator()(const options::Tables& /*form*/) const {
    command.add_option("--table", run.tables, help + " --inputs may hold the arrays instead.")
        ->type_name("NAME=FILE|NUMBER")
        ->check([](const std::string& text) {
          return text.find('=') != std::string::npos ? "" : "use NAME=FILE or NAME=NUMBER";
        });
  }
  void operator()(const options::BlueprintText& form) const { AddText(flag, form.text, help); }
  void operator()(const options::Output& /*form*/) const {
    command.add_option(flag, run.out, help + " It is a .npy or .safetensors file.")
        ->type_name("FILE")
        ->required();
  }
  void operator()(const options::OutputDType& /*form*/) const {
    command.add_option(flag, run.out_dtype, help)->check([](const std::string& text) {
      return ParseDType(text) ? "" : "use f32, f16, bf16, e4m3, e5m2, e4m3fnuz or e5m2fnuz";
    });
  }
  void operator()(const options::PythonFlag& /*form*/) const {
    throw std::logic_error(flag + " belongs to Python");
  }

  void AddText(const std::string& name, options::CField<const char*> field,
               const std::string& words) const {
    const auto set = [&value = run.args.*field, &texts = kept](const std::string& text) {
      value = text.empty() ? nullptr : texts.emplace_back(text).c_str();
    };
    command.add_option_function<std::string>(name, set, words);
  }
};

class Program {
 public:
  Program() {
    app_.set_version_flag("--version", jitattn_version());
    app_.require_subcommand(1);
    app_.footer("Example:\n  jitattn explain --problem b=1,h=16,sq=1024,d=128,dtype=bf16");
    AddRun();
    AddTune();
    AddExplain();
    AddDump();
    AddBench();
    AddCheck();
    AddCache();
    AddDoctor();
  }

  int Main(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
      // CLI11 would say only that a command is required.
      if (const auto words = app_.remaining(); !words.empty() && app_.get_subcommands().empty()) {
        return Complain(Format("'{}' is not a command; `jitattn --help` lists them", words[0]),
                        kWrongUse);
      }
      return app_.exit(error) == 0 ? 0 : kWrongUse;
    } catch (const Error& error) {
      return Complain(error.what(), kWrongUse);
    }
    // A bad problem or blueprint is wrong use; a bad file is a failure.
    const int invalid = app_.got_subcommand("run") ? kFailure : kWrongUse;
    try {
      constexpr std::string_view kShard = "{shard}";
      if (const size_t at = cache_.find(kShard); at != std::string::npos) {
        cache_.replace(at, kShard.size(), std::to_string(shard_.index));
      }
      ContextOptions options;
      options.log = Log;
      options.cache_path = cache_.c_str();
      const Outcome outcome = action_(Context(options));
      const std::string text =
          json_ && !outcome.json.is_null() ? JsonText(outcome.json) + "\n" : outcome.text;
      if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() ||
          std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
        return Complain("cannot write to standard output", kFailure);
      }
      return outcome.succeeded ? 0 : kFailure;
    } catch (const Exception& error) {
      return Complain(error.what(),
                      error.status() == JITATTN_INVALID_ARGUMENT ? invalid : kFailure);
    } catch (const std::bad_alloc&) {
      return Complain("out of memory", kFailure);
    } catch (const std::exception& error) {
      return Complain(error.what(), kFailure);
    }
  }

 private:
  using Action = std::function<Outcome(const Context&)>;

  int Complain(const std::string& message, int status) const {
    std::fprintf(stderr, "jitattn: %s\n", message.c_str());
    if (json_) std::puts(JsonText({{"error", message}}).c_str());
    return status;
  }

  CLI::App& AddCommand(CLI::App& parent, const char* name, const char* summary, const char* example,
                       const Action& action) {
    CLI::App& command = *parent.add_subcommand(name, summary);
    command.footer(Format("Example:\n  jitattn {}{} {}",
                          &parent == &app_ ? "" : parent.get_name() + " ", name, example));
    command.add_flag("--json", json_, "Print JSON");
    command.add_option("--cache", cache_, "In place of JITATTN_CACHE")->type_name("FILE");
    command.parse_complete_callback([this, action] { action_ = action; });
    return command;
  }

  void AddTarget(CLI::App& command) {
    command.add_option("--target", target_,
                       "cpu (default), best for this machine's first GPU, or a GPU's target or "
                       "product: " +
                           GpuTargetChoices());
  }

  CLI::Option& AddProblem(CLI::App& command) {
    const auto set = [this](const std::string& text) {
      problem_ = ToText(TheOnlyProblem(ParseSpec(text)));
    };
    CLI::Option& option =
        *command.add_option_function<std::string>("--problem", set, kExampleProblem)
             ->type_name("SPEC");
    AddTarget(command);
    return option;
  }

  struct ListRules {
    bool required = true;
    bool takes_ranges = true;
  };

  void AddProblemList(CLI::App& command, ListRules rules) {
    command.add_option("--suite", sources_.suites, "Built-in problems")
        ->type_name("NAME")
        ->delimiter(',')
        ->transform(CLI::IsMember(SuiteNames(), CLI::ignore_case));
    command.add_option("--problems", sources_.files, "CSV, TSV or JSON Lines; - is standard input")
        ->type_name("FILE");
    const auto add_specs = [this, rules](const std::vector<std::string>& texts) {
      for (const std::string& text : texts) {
        const ProblemRange& spec = sources_.specs.emplace_back(ParseSpec(text));
        if (!rules.takes_ranges) TheOnlyProblem(spec);
        // Too many keys are wrong use too.
        if (spec.is_range) OneOfEachKey(spec, {.fixed = IsTuningFixed()});
      }
    };
    command
        .add_option_function<std::vector<std::string>>(
            "--problem", add_specs,
            Format("{}{}", kExampleProblem,
                   rules.takes_ranges ? "; a size may be a range, as in sk=1..32768" : ""))
        ->type_name("SPEC");
    const auto name_columns = [this](const std::vector<std::string>& assignments) {
      for (const std::string& assignment : assignments) sources_.columns.Name(assignment);
    };
    command
        .add_option_function<std::vector<std::string>>(
            "--column", name_columns, "Says what a column of a file holds, as in n_kv=hkv")
        ->type_name("HEADING=KEY")
        ->needs("--problems");
    command.final_callback([this, rules] {
      Require(!rules.required || !sources_.empty(), "--suite, --problems or --problem is required");
    });
  }

  void AddBudget(CLI::App& command, const char* help) {
    command
        .add_option_function<std::string>(
            "--budget",
            [this](const std::string& text) {
              request_.budget_seconds = ParseSeconds("--budget", text);
            },
            help)
        ->type_name("TIME");
  }

  Request MakeRequest() {
    request_.problem = problem_.c_str();
    request_.target = target_.c_str();
    request_.stage = stage_.c_str();
    request_.blueprint = Blueprint();
    return request_;
  }

  const char* Blueprint() const { return blueprint_.empty() ? nullptr : blueprint_.c_str(); }

  void AddRun() {
    CLI::App& command = AddCommand(
        app_, "run", "Run attention on .npy or safetensors files",
        "--q q.npy --k k.npy --v v.npy --out out.npy --causal",
        [this](const Context& context) { return Rendered(Run(context, run_), RenderRun); });
    command
        .add_option("--inputs", run_.bundle, "A safetensors file with q, k, v and any others below")
        ->type_name("FILE");
    for (const options::Option& option : options::kAll) {
      if (!option.IsFor(options::kCommand)) continue;
      std::visit(OptionFlags{command, option, run_, kept_}, option.form);
    }
    command.add_option("--lse", run_.lse, "Also write each row's log-sum-exp.")->type_name("FILE");
    command.final_callback([this] {
      for (const char* name : {"q", "k", "v"}) {
        Require(!run_.bundle.empty() || !run_.inputs[name].empty(), "--{} or --inputs is required",
                name);
      }
    });
  }

  void AddTune() {
    CLI::App& command = AddCommand(
        app_, "tune", "Time each problem's best candidates and store the winner",
        "--suite gr00t_llm --budget 10m", [this](const Context& context) { return Tune(context); });
    AddProblemList(command, {});
    AddTarget(command);
    AddBudget(command, "The most time to spend in all: 30s, 10m, 2h");
    command.add_flag("--exhaustive", request_.exhaustive, "Time every candidate");
    command.add_flag("--again", again_, "Do not resume: replace stored results");
    command
        .add_option_function<std::string>(
            "--shard", [this](const std::string& text) { shard_ = Shard::Parse(text); },
            "Take part I, from 0, of N; auto asks torchrun or Slurm. {shard} in --cache becomes I")
        ->type_name("I/N");
  }

  Outcome Tune(const Context& context) {
    if (sources_.is_only_specs() && sources_.specs.size() == 1 && !sources_.specs[0].is_range &&
        shard_.count == 1) {
      problem_ = ToText(sources_.specs[0].most);
      Outcome outcome = Rendered(context.Tune(MakeRequest()), RenderReport);
      RequireStored(context);
      if (Json::parse(context.Stats())["cache_on"] == 0)
        outcome.text +=
            "\nNothing was stored, since the cache is off. Pass --cache FILE to keep it.\n";
      return outcome;
    }
    request_.resume = again_ ? 0 : 1;
    return TuneList(context, MakeRequest(), sources_, shard_, !json_);
  }

  void AddExplain() {
    AddProblem(AddCommand(app_, "explain", "Show the candidates and the choice, measuring nothing",
                          "--problem b=1,h=16,sq=1024,d=128,dtype=bf16",
                          [this](const Context& context) {
                            return Rendered(context.Explain(MakeRequest()), RenderReport);
                          }))
        .required();
  }

  void AddDump() {
    CLI::App& command =
        AddCommand(app_, "dump", "Print one stage of a kernel's compilation",
                   "--problem b=1,h=16,sq=1024,d=128,dtype=bf16 --target cpu --stage ir",
                   [this](const Context& context) { return Outcome{Dump(context)}; });
    AddProblem(command);
    command
        .add_option("file,--ir", ir_file_,
                    "The attn dialect's text; --problem then gives only the sizes")
        ->type_name("FILE");
    command.final_callback([this] {
      Require(!problem_.empty() || !ir_file_.empty(), "--problem or --ir is required");
    });
    command.add_option("--blueprint", blueprint_, "Default: the one that would run");
    command.add_option("--stage", stage_, "What to print")
        ->capture_default_str()
        ->check(CLI::IsMember({"ir", "lowered", "llvm", "asm", "sass", "binary", "resources"}));
    command.add_option("-o,--out", dump_file_, "Write it to a file")->type_name("FILE");
  }

  std::string Dump(const Context& context) {
    Request request = MakeRequest();
    if (!ir_file_.empty()) {
      request.ir =
          kept_.emplace_back(DecodeText(ReadFile(ir_file_ == "-" ? "/dev/stdin" : ir_file_)))
              .c_str();
      if (problem_.empty()) request.problem = nullptr;
    }
    std::string text = context.Dump(request);
    if (stage_ == "resources") {
      if (!json_) text = RenderResources(Json::parse(text));
    } else if (json_) {
      text = JsonText(StageAsJson(stage_, text)) + "\n";
    }
    if (dump_file_.empty()) {
      Require(stage_ != "binary" || json_ || ::isatty(STDOUT_FILENO) == 0,
              "a binary would garble the terminal; redirect it, or pass --out FILE");
      return text;
    }
    WriteFile(dump_file_, text);
    return "";
  }

  void AddBench() {
    CLI::App& command = AddCommand(
        app_, "bench", "Time problems, and compare them with the roofline and float64",
        "--suite gr00t_vit --csv vit.csv --plot vit.svg", [this](const Context& context) {
          return RunBench(context, MakeRequest(), ReadProblems(sources_).problems, bench_files_,
                          !json_);
        });
    AddProblemList(command, {.takes_ranges = false});
    AddTarget(command);
    AddBudget(command, "Begin no problem after this long: 30s, 10m, 2h");
    command.add_option("--blueprint", blueprint_, "Default: the one that would run");
    command.add_flag("--sweep", request_.sweep, "Also time every query and key tile size");
    command.add_flag("--slice", request_.reduce, "Cut a huge batch down to what fills the device");
    command.add_option("--csv", bench_files_.csv, "Write the results")->type_name("FILE");
    command.add_option("--plot", bench_files_.plot, "Draw the roofline")->type_name("FILE.svg");
  }

  void AddCheck() {
    CLI::App& command = AddCommand(
        app_, "check", "Run the conformance problems, or others, against float64",
        "--suite llm --target cpu", [this](const Context& context) { return CheckList(context); });
    AddProblemList(command, {.required = false});
    command.add_option("--target", target_,
                       "Default: the first GPU or the simulator, or else the CPU");
    command.add_option("--blueprint", blueprint_, "Default: the one that would run");
    command.add_flag("--list", only_list_, "Print the problems, and run nothing");
    command.add_flag("--full", full_,
                     "Run the kernels of a suite, a file or a range at their own sizes");
  }

  Outcome CheckList(const Context& context) {
    if (target_.empty()) target_ = "best";
    const ProblemList list =
        sources_.empty()
            ? ConformanceProblems()
            : ReadProblemsAndRanges(sources_, AskAboutTarget(context, MakeRequest()).keying);
    if (only_list_) return ListChecks(list);
    request_.reduce = !full_ && (!sources_.is_only_specs() || list.ranges > 0) ? 1 : 0;
    return RunChecks(context, MakeRequest(), list, !json_);
  }

  void AddCache() {
    CLI::App& cache =
        *app_.add_subcommand("cache", "List, verify, merge, export or prune cache files");
    cache.require_subcommand(1)->footer("Example:\n  jitattn cache list --json");
    cache.add_flag("--json", json_, "Print JSON");
    const auto add = [&](const char* action, const char* summary, const char* example,
                         const char* files) -> CLI::App& {
      CLI::App& command = AddCommand(
          cache, action, summary, example,
          [this, action](const Context& context) { return ActOnCaches(context, action); });
      command.add_option("files", cache_files_, files)->type_name("FILE");
      return command;
    };
    const char* all = "Default: the cache and the system caches";
    add("list", "Show the entries", "shipped.sqlite", all);
    add("verify", "Check the structure, every checksum and the permissions", "shipped.sqlite", all);
    add("merge", "Add other caches to one; their order does not matter",
        "shard-*.sqlite --out all.sqlite", "The caches to add")
        .add_option("-o,--out,--into", cache_output_, "Default: the cache")
        ->type_name("FILE");
    add("export", "Write one file that works from a read-only folder", "--out shipped.sqlite",
        "Default: the cache and the system caches. Without --out, the last is the file to write")
        .add_option("-o,--out", cache_output_, "The file to write")
        ->type_name("FILE");
    CLI::App& prune = add("prune", "Delete other releases' code and damaged entries",
                          "--older-than 90d --max-size 200M", "Default: the cache");
    prune
        .add_option_function<std::string>(
            "--older-than",
            [this](const std::string& text) {
              cache_request_.older_than_seconds = ParseSeconds("--older-than", text);
            },
            "And whatever was stored this long ago, measurements too: 12h, 90d")
        ->type_name("TIME");
    prune
        .add_option_function<std::string>(
            "--max-size",
            [this](const std::string& text) {
              cache_request_.most_bytes = ParseBytes("--max-size", text);
            },
            "And code, then predictions, then measurements, until the rest fits: 200M, 1G")
        ->type_name("SIZE");
    prune.add_flag("--dry-run", cache_request_.dry_run, "Only say what would go");
  }

  Outcome ActOnCaches(const Context& context, const char* action) {
    if (std::string_view(action) == "export" && cache_output_.empty() && !cache_files_.empty()) {
      cache_output_ = cache_files_.back();
      cache_files_.pop_back();
      // It may have been meant as a source.
      Require(!std::filesystem::exists(cache_output_),
              "{} exists; to replace it, name it with --out", cache_output_);
    }
    std::vector<const char*> paths(cache_files_.size());
    std::ranges::transform(cache_files_, paths.begin(),
                           [](const std::string& file) { return file.c_str(); });
    cache_request_.action = action;
    cache_request_.paths = paths.data();
    cache_request_.path_count = paths.size();
    cache_request_.output = cache_output_.c_str();
    return RenderCache(action, Json::parse(context.Cache(cache_request_)));
  }

  void AddDoctor() {
    AddCommand(app_, "doctor", "Report on devices, drivers, compilers and caches", "--json",
               [](const Context& context) { return RenderDoctor(Json::parse(context.Doctor())); });
  }

  CLI::App app_{"Attention kernels, compiled and tuned at run time.", "jitattn"};
  Action action_;
  bool json_ = false;
  RunOptions run_;
  Request request_;
  std::string problem_;
  std::string target_;
  std::string blueprint_;
  std::string stage_ = "asm";
  std::string dump_file_;
  std::string ir_file_;
  std::list<std::string> kept_;  // Texts that the requests point into.
  std::string cache_;
  ProblemSources sources_;
  Shard shard_;
  bool again_ = false;
  bool full_ = false;
  bool only_list_ = false;
  BenchFiles bench_files_;
  CacheRequest cache_request_;
  std::vector<std::string> cache_files_;
  std::string cache_output_;
};

}  // namespace
}  // namespace jitattn::cli

// NOLINTNEXTLINE(bugprone-exception-escape): only a mistake in the options' definitions can throw.
int main(int argc, char** argv) {
  // A file size limit then fails the write, which is cleaned up, instead of killing us half way.
  std::signal(SIGXFSZ, SIG_IGN);
  return jitattn::cli::Program().Main(argc, argv);
}
