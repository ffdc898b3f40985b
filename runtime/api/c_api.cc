#include <jitattn/jitattn.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "compiler/compile.h"
#include "compiler/legality.h"
#include "ir/problem/problem_text.h"
#include "runtime/api/cache_actions.h"
#include "runtime/api/doctor.h"
#include "runtime/api/plan.h"
#include "runtime/call/append_call.h"
#include "runtime/call/attention_call.h"
#include "runtime/call/matmul_call.h"
#include "runtime/call/merge_call.h"
#include "runtime/call/modifier_tables.h"
#include "runtime/call/sequences.h"
#include "runtime/call/structs.h"
#include "runtime/devices/float_state.h"
#include "runtime/engine/bench.h"
#include "runtime/engine/engine.h"
#include "support/error.h"
#include "support/fork.h"
#include "support/interruption.h"
#include "support/mutex.h"

struct jitattn_context : jitattn::Engine {
  using Engine::Engine;
};

namespace jitattn {
namespace {

// A fixed buffer, so that reporting a failure cannot fail.
thread_local char last_error[2048];

jitattn_status Failed(Fault fault, const char* message) {
  std::snprintf(last_error, sizeof last_error, "%s", message);
  return static_cast<jitattn_status>(JITATTN_INVALID_ARGUMENT + static_cast<int>(fault));
}

template <typename Body>
jitattn_status Guard(Body body) {
  const KnownFloatState known;
  try {
    body();
    return JITATTN_OK;
  } catch (const Error& error) {
    return Failed(error.fault(), error.what());
  } catch (const Interrupted& interruption) {
    Failed(Fault::kInternal, interruption.what());
    return JITATTN_INTERRUPTED;
  } catch (const std::bad_alloc&) {
    return Failed(Fault::kOutOfMemory, "out of memory");
  } catch (const std::exception& error) {
    return Failed(Fault::kInternal, error.what());
  }
}

Engine& EngineOf(jitattn_context* context) {
  if (context != nullptr) return *context;
  // Never destroyed: other threads may still be in a call at exit.
  static std::atomic<Engine*> shared = nullptr;
  if (shared == nullptr) {
    static Mutex mutex;
    const ForkDelay delay;
    const MutexLock lock(mutex);
    if (shared == nullptr) shared = new Engine({});
  }
  return *shared;
}

std::optional<Blueprint> Forced(const char* text) {
  return text != nullptr ? std::optional(ParseBlueprint(text)) : std::nullopt;
}

Queue QueueOf(const auto& args) {
  return {.stream = args.stream, .lend = args.lend_workspace, .lender = args.lender};
}

template <typename Kind = AttentionCall>
void RunCall(jitattn_context* context, const auto& given) {
  Kind call(given);
  EngineOf(context).Run(call, Forced(given.blueprint), QueueOf(given));
}

char* Export(const std::string& text) {
  auto* copy = static_cast<char*>(std::malloc(text.size() + 1));
  if (copy == nullptr) throw std::bad_alloc();
  return static_cast<char*>(std::memcpy(copy, text.c_str(), text.size() + 1));
}

// A jitattn_request, resolved.
struct Request {
  enum Purpose : uint8_t { kAsk, kDump, kMeasure };

  Request(jitattn_context* context, const jitattn_request* given, Purpose purpose = kAsk)
      : engine(EngineOf(context)),
        fields(Read(given, "request")),
        forced(Forced(fields.blueprint)) {
    Require(purpose == kDump || fields.ir == nullptr, "request: only dump takes ir");
    const std::array<const void*, 3> forms = {fields.args, fields.matmul, fields.problem};
    Require(std::ranges::count(forms, nullptr) == 2,
            "request: give exactly one of args, matmul and problem");
    if (fields.problem != nullptr) {
      problem = ParseProblem(fields.problem);
      Require(fields.gpu >= 0, "request: gpu is {}; use 0 or more", fields.gpu);
      device = &engine.devices().Named(fields.target != nullptr ? fields.target : "", fields.gpu);
      problem.SettleAlignment(device->target().row_alignment());
      if (problem.attention() != nullptr) AdoptParts(Parts(*problem.attention()));
      return;
    }
    Require(fields.target == nullptr,
            "request: target goes with problem; args have their own device");
    if (fields.matmul != nullptr) {
      const jitattn_matmul_args args = Read(fields.matmul, "matmul");
      MatmulCall call(args);
      Adopt(call, args, purpose);
      return;
    }
    const jitattn_attention_args args = Read(fields.args, "args");
    AttentionCall call(args);
    Adopt(call, args, purpose);
    AdoptParts(
        engine.PartsOf(call, /*readable=*/HasLengths(call.attention(), call.attention_args())));
    if (call.memory().device_type != kDLCPU) return;
    std::get<Attention>(problem).visible =
        VisibleOnTheHost(call.attention(), call.attention_args());
  }

  void Adopt(Call& call, const auto& args, Purpose purpose) {
    device = &engine.Place(call);
    call.NoteLengths(nullptr);
    if (purpose == kMeasure) Engine::ReadLengths(*device, call, args.stream);
    problem = call.problem();
    stream = args.stream;
    if (!forced) forced = Forced(args.blueprint);
  }

  void AdoptParts(const Parts& found) {
    if (forced || engine.settings().tune == TuneMode::kFixed) return;
    for (const Part& part : found) parts.emplace_back(part.problem);
  }

  // The report on the problem, with one on each of its parts.
  Report WithParts(const std::function<Report(const Demand&)>& report_on) const {
    Report report = engine.WithWhereabouts(report_on(demand()), demand());
    for (const Problem& part : parts) {
      report.parts.push_back(engine.WithWhereabouts(report_on({*device, part}), {*device, part}));
      report.cut_short |= report.parts.back().cut_short;
    }
    return report;
  }

  Demand demand() const { return {*device, problem, forced}; }

  Engine& engine;
  jitattn_request fields;
  std::optional<Blueprint> forced;
  Device* device = nullptr;
  Problem problem;
  std::vector<Problem> parts;
  void* stream = nullptr;
};

template <typename Answer>
jitattn_status Reply(char** json, Answer answer) {
  return Guard([&] {
    NotNull(json, "json") = nullptr;
    const ForkDelay delay;
    *json = Export(answer());
  });
}

// The same for work that takes long, and loads kernels.
template <typename Answer>
jitattn_status Measure(jitattn_context* context, const jitattn_request* request, char** json,
                       Answer answer) {
  return Reply(json, [&] {
    const Request r(context, request, Request::kMeasure);
    const Interruptible interruptible = r.engine.AskingTheCaller();
    r.engine.UnloadSpareKernels(*r.device, r.stream);
    return ToJson(answer(r));
  });
}

constexpr const char* kUsualSizes = "h=16,sq=1024,d=1";

// A problem of the module's types, with the sizes of `given` if that is of its operation.
Problem SizedAs(const Module& module, const Problem& given, const Target& target) {
  const auto sized = [&]<typename Operation>(const Operation& usual, const auto& signature) {
    Operation result =
        std::holds_alternative<Operation>(given) ? std::get<Operation>(given) : usual;
    result.signature = signature;
    return result;
  };
  Problem problem = Match(
      module.signature(),
      [&](const AttentionSignature& signature) -> Problem {
        Attention attention = sized(*ParseProblem(kUsualSizes).attention(), signature);
        attention.modifiers = nullptr;
        if (attention.page_size == 0) attention.page_size = 16;
        return attention;
      },
      [&](const MergeSignature& signature) -> Problem { return sized(Merge(), signature); },
      [&](const AppendSignature& signature) -> Problem { return sized(Append(), signature); },
      [&](const MatmulSignature& signature) -> Problem {
        return sized(std::get<Matmul>(ParseProblem("m=4096,n=4096,k=4096")), signature);
      });
  problem.Validate();
  Problem settled = problem;
  settled.SettleAlignment(target.row_alignment());
  Require(target.row_alignment() == 1 || settled == problem,
          "these dims cannot be aligned on {}; mark the op as unaligned", target.name());
  return problem;
}

std::string DumpStage(jitattn_context* context, jitattn_request given) {
  const ForkDelay delay;
  if (given.ir != nullptr && given.problem == nullptr && given.args == nullptr &&
      given.matmul == nullptr)
    given.problem = kUsualSizes;
  const Request request(context, &given, Request::kDump);
  const std::vector<std::string> stages = {"ir",   "lowered", "llvm",     "asm",
                                           "sass", "binary",  "resources"};
  const size_t stage =
      Field{"dump", "stage", given.stage != nullptr ? given.stage : "asm"}.Choice(stages);
  const Target& target = request.device->target();
  const Module module = given.ir != nullptr ? Module(given.ir) : Module(request.problem);
  const Blueprint blueprint =
      given.ir == nullptr ? request.engine.Explain(request.demand()).blueprint
                          : request.forced.value_or(Ranked(SizedAs(module, request.problem, target),
                                                           request.device->model(), target)
                                                        .front());
  if (stages[stage] == "resources") return ToJson(Inspect(module, blueprint, target)) + "\n";
  return Dump(module, blueprint, target, static_cast<Stage>(stage));
}

}  // namespace
}  // namespace jitattn

using jitattn::AttentionCall;
using jitattn::Export;
using jitattn::Guard;
using jitattn::Measure;
using jitattn::NotNull;
using jitattn::Read;
using jitattn::Reply;
using jitattn::Request;
using jitattn::Require;
using jitattn::RunCall;

const char* jitattn_version() { return JITATTN_VERSION; }
const char* jitattn_last_error() { return jitattn::last_error; }
void jitattn_free(char* text) { std::free(text); }

jitattn_status jitattn_context_create(const jitattn_context_options* options,
                                      jitattn_context** context) {
  return Guard([&] {
    NotNull(context, "context") = nullptr;
    const jitattn::ForkDelay delay;
    *context = new jitattn_context(options != nullptr ? Read(options, "options")
                                                      : jitattn_context_options{});
  });
}

void jitattn_context_destroy(jitattn_context* context) {
  const jitattn::ForkDelay delay;
  delete context;
}

jitattn_status jitattn_attention(jitattn_context* context, const jitattn_attention_args* args) {
  return Guard([&] { RunCall(context, Read(args, "args")); });
}

jitattn_status jitattn_attention_varlen(jitattn_context* context,
                                        const jitattn_attention_args* args) {
  return Guard([&] {
    const jitattn_attention_args given = Read(args, "args");
    Require(given.cu_seqlens_q != nullptr && given.cu_seqlens_k != nullptr,
            "cu_seqlens_q and cu_seqlens_k are required");
    RunCall(context, given);
  });
}

jitattn_status jitattn_attention_paged(jitattn_context* context,
                                       const jitattn_attention_args* args) {
  return Guard([&] {
    const jitattn_attention_args given = Read(args, "args");
    Require(given.page_table != nullptr, "page_table is required");
    RunCall(context, given);
  });
}

jitattn_status jitattn_attention_backward(jitattn_context* context,
                                          const jitattn_attention_args* args) {
  return Guard([&] {
    const jitattn_attention_args given = Read(args, "args");
    Require(given.d_out != nullptr, "d_out is required");
    RunCall(context, given);
  });
}

jitattn_status jitattn_block_map_shape(const jitattn_attention_args* args, int64_t* shape) {
  return Guard([&] {
    jitattn_attention_args given = Read(args, "args");
    given.block_map = nullptr;
    const AttentionCall call(given);
    std::ranges::copy(call.attention().has_map()
                          ? MapExtents(call.attention(), call.attention_args())
                          : std::array<int64_t, 4>{},
                      &NotNull(shape, "shape"));
  });
}

jitattn_status jitattn_block_map(jitattn_context* context, const jitattn_attention_args* args) {
  return Guard([&] {
    const jitattn_attention_args given = Read(args, "args");
    AttentionCall call(given);
    if (!call.attention().has_map()) return;
    Require(given.block_map != nullptr, "block_map is required");
    call.WriteOnlyTheMap();
    jitattn::EngineOf(context).Run(call, jitattn::Forced(given.blueprint), jitattn::QueueOf(given));
  });
}

jitattn_status jitattn_merge(jitattn_context* context, const jitattn_merge_args* args) {
  return Guard([&] {
    const jitattn_merge_args given = Read(args, "args");
    jitattn::MergeCall call(given);
    jitattn::EngineOf(context).Run(call, std::nullopt, {given.stream});
  });
}

jitattn_status jitattn_append(jitattn_context* context, const jitattn_append_args* args) {
  return Guard([&] {
    const jitattn_append_args given = Read(args, "args");
    jitattn::AppendCall call(given);
    jitattn::EngineOf(context).Run(call, std::nullopt, {given.stream});
  });
}

jitattn_status jitattn_tiled_matmul(jitattn_context* context, const jitattn_matmul_args* args) {
  return Guard([&] { RunCall<jitattn::MatmulCall>(context, Read(args, "args")); });
}

jitattn_status jitattn_plan_create(jitattn_context* context, const jitattn_attention_args* args,
                                   jitattn_plan** plan) {
  return Guard([&] {
    NotNull(plan, "plan") = nullptr;
    const jitattn_attention_args given = Read(args, "args");
    AttentionCall call(given);
    *plan = new jitattn_plan(jitattn::EngineOf(context), call, jitattn::Forced(given.blueprint),
                             given.stream);
  });
}

void jitattn_plan_destroy(jitattn_plan* plan) {
  const jitattn::ForkDelay delay;
  delete plan;
}

size_t jitattn_plan_workspace_size(const jitattn_plan* plan) {
  return plan != nullptr ? plan->workspace_bytes() : 0;
}

const char* jitattn_plan_blueprint(const jitattn_plan* plan) {
  return plan != nullptr ? plan->blueprint().c_str() : "";
}

jitattn_status jitattn_plan_run(const jitattn_plan* plan, const jitattn_attention_args* args,
                                void* workspace, size_t workspace_size) {
  return Guard([&] {
    const jitattn_attention_args given = Read(args, "args");
    AttentionCall call(given);
    NotNull(plan, "plan").Run(call, given.stream, workspace, workspace_size);
  });
}

jitattn_status jitattn_blueprints(jitattn_context* context, const jitattn_request* request,
                                  char** json) {
  return Reply(json, [&] {
    const Request r(context, request);
    return ToJson(Ranked(r.problem, r.device->model(), r.device->target()));
  });
}

jitattn_status jitattn_explain(jitattn_context* context, const jitattn_request* request,
                               char** json) {
  return Reply(json, [&] {
    const Request r(context, request);
    return ToJson(r.WithParts([&](const jitattn::Demand& each) { return r.engine.Explain(each); }));
  });
}

jitattn_status jitattn_tune(jitattn_context* context, const jitattn_request* request, char** json) {
  return Measure(context, request, json, [](const Request& r) {
    const double budget = r.fields.budget_seconds;
    Require(budget >= 0, "the budget is {} seconds; use a positive number", budget);
    Require(!r.forced, "tuning chooses the blueprint; do not force one");
    const double share = budget > 0 ? budget / (1 + r.parts.size()) : INFINITY;
    return r.WithParts([&](const jitattn::Demand& each) {
      return r.engine.Tune(each.device, each.problem,
                           {.budget_seconds = share,
                            .exhaustive = r.fields.exhaustive != 0,
                            .resume = r.fields.resume != 0,
                            .stream = r.stream});
    });
  });
}

jitattn_status jitattn_check(jitattn_context* context, const jitattn_request* request,
                             char** json) {
  return Measure(context, request, json, [](const Request& r) {
    return Check(r.engine, r.demand(), r.fields.reduce != 0, r.stream);
  });
}

jitattn_status jitattn_bench(jitattn_context* context, const jitattn_request* request,
                             char** json) {
  return Measure(context, request, json, [](const Request& r) {
    return Bench(r.engine, r.demand(),
                 {.slice = r.fields.reduce != 0, .sweep = r.fields.sweep != 0, .stream = r.stream});
  });
}

jitattn_status jitattn_stats(jitattn_context* context, char** json) {
  return Reply(json, [&] {
    jitattn::Engine& engine = jitattn::EngineOf(context);
    return ToJson(engine.stats(), engine.cache(), engine.Survey());
  });
}

jitattn_status jitattn_doctor(jitattn_context* context, char** json) {
  return Reply(json, [&] {
    jitattn::Engine& engine = jitattn::EngineOf(context);
    return Diagnose(engine.settings(), engine.devices());
  });
}

jitattn_status jitattn_cache(jitattn_context* context, const jitattn_cache_request* request,
                             char** json) {
  return Reply(json, [&] {
    return ActOnCaches(jitattn::EngineOf(context).settings(), Read(request, "request"));
  });
}

jitattn_status jitattn_dump(jitattn_context* context, const jitattn_request* request, char** bytes,
                            size_t* size) {
  return Guard([&] {
    NotNull(bytes, "bytes") = nullptr;
    const std::string text = jitattn::DumpStage(context, Read(request, "request"));
    if (size != nullptr) *size = text.size();
    *bytes = Export(text);
  });
}
