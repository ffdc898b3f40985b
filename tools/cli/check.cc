#include "tools/cli/check.h"

#include <absl/container/flat_hash_map.h>

#include "ir/problem/problem_text.h"

namespace jitattn::cli {
namespace {

// The same for two problems that run the same code.
std::string KernelOf(const Context& context, const Request& request) {
  const Json report = Json::parse(context.Explain(request));
  Problem problem = ParseProblem(Plain(report["problem"]));
  if (problem.empty()) return request.problem;
  Match(
      problem,
      [](Attention& each) {
        each.batch = each.heads = each.kv_heads = each.queries = each.keys = 1;
      },
      [](auto& each) { each = {each.signature}; });
  return Format("{} {}", ToText(problem), Plain(report["blueprint"]));
}

Json CheckOne(const Context& context, const Request& request) {
  try {
    return Json::parse(context.Check(request));
  } catch (const Exception& error) {
    if (error.status() != JITATTN_OUT_OF_MEMORY) throw;
    return {{"problem", request.problem}, {"passed", false}, {"reason", error.what()}};
  }
}

}  // namespace

ProblemList ConformanceProblems() {
  std::vector<ListedProblem> problems;
  const auto add = [&](const std::string& text) { problems.push_back({ParseProblem(text)}); };
  for (const char* dims :
       {"d=64,dtype=f16", "d=96,dtype=bf16", "d=128,dtype=bf16", "d=256,dtype=f16",
        "d=192,dv=128,dtype=bf16", "d=128,dtype=e4m3", "d=40,dtype=f32"}) {
    for (const int causal : {0, 1}) {
      add(Format("b=2,h=4,hkv=2,sq=203,sk=531,{},causal={},lse=1", dims, causal));
    }
  }
  for (const char* options : {
           "d=64,dtype=bf16,window_left=70,window_right=9,sinks=1,lse=1",
           "d=64,dtype=f16,causal=top_left,softcap=1,alibi_slopes=1",
           "d=72,dtype=bf16,mask=1,bias=bf16,out_dtype=f32",
           "d=64,dtype=f16,mask=1,mask_layout=shared_row,kv_lengths=1,k_layout=rows,v_layout=rows",
           "d=64,dtype=bf16,k_dtype=e4m3,v_dtype=e5m2,k_scale=1,v_scale=1",
           "d=64,dtype=e5m2,q_scale=1,out_scale=1",
           "d=32,dtype=e4m3fnuz,v_dtype=e5m2fnuz",
           "d=37,dv=5,dtype=f16,q_layout=strided,k_layout=strided,out_layout=strided,aligned=0",
           "d=576,dv=512,dtype=bf16",
           "d=16,dtype=f32,bias=1,window_left=30,precision=fast",
           "d=64,dtype=bf16,mask_mod=q / 16 % 3 != kv / 96,score_mod=tanh(score) * g,tables=g=2.5",
           "d=32,dtype=f16,mask_mod=t[h, q / 32] <= t[b, kv / 64],tables=t=i32:2",
       }) {
    add(Format("b=2,h=2,sq=77,sk=300,{}", options));
  }
  // Enough work to choose the widest routine and give a persistent grid several rounds.
  for (const char* options : {"sk=400,dtype=bf16,causal=1", "sk=200,dtype=e4m3,kv_lengths=1"}) {
    add(Format("b=3,h=48,hkv=6,sq=380,d=64,{}", options));
  }
  add("b=3,h=8,hkv=2,sq=1,sk=1000,d=128,dtype=bf16,causal=1");
  for (const char* options : {
           "sq=1,sk=1100,d=128,dtype=bf16,page_size=16,lse=1",
           "sq=3,sk=1700,d=64,dtype=f16,k_dtype=e4m3,page_size=5,cu_seqlens_q=1,causal=1,sinks=1",
           "sq=150,sk=170,d=64,dtype=bf16,cu_seqlens_q=1,cu_seqlens_k=1,causal=1,lse=1",
           "sq=1,sk=600,d=576,dv=512,dtype=bf16,v_in_k=1",
           "sq=2,sk=200,d=64,dtype=f16,batch_invariant=1,alibi_slopes=1",
       }) {
    add(Format("b=2,h=8,hkv=2,{}", options));
  }
  add("op=backward,b=2,h=4,hkv=2,sq=150,sk=170,d=64,dtype=bf16,causal=1,dropout=1");
  add("op=matmul,m=200,n=136+40,k=72+200,dtype=bf16");
  add("op=matmul,m=40+8,n=72,k=1040,dtype=f16,out_dtype=f32,a_layout=columns,b_layout=columns");
  add("op=merge,b=2,h=3,sq=7,parts=5,dv=72,dtype=bf16,lse=1");
  add("b=1,h=2,sq=300,sk=40,d=64,dtype=f16,causal=1,lse=1");
  add("b=1,h=2,sq=5,sk=0,d=64,dtype=f16,lse=1");
  return {problems, problems.size()};
}

Outcome ListChecks(const ProblemList& list) {
  Outcome outcome{"", Json::array()};
  for (const ListedProblem& listed : list.problems) {
    const std::string problem = ToText(listed.problem);
    outcome.text += problem + "\n";
    outcome.json.push_back(problem);
  }
  return outcome;
}

Outcome RunChecks(const Context& context, Request request, const ProblemList& list,
                  bool print_lines) {
  Progress progress(list.problems.size(), print_lines);
  absl::flat_hash_map<std::string, Json> runs;
  Json results = Json::array();
  size_t passed = 0;
  std::string device;
  for (const ListedProblem& listed : list.problems) {
    const std::string problem = ToText(listed.problem);
    request.problem = problem.c_str();
    progress.Begin(problem);
    const auto [run, is_new] =
        runs.try_emplace(request.reduce != 0 ? KernelOf(context, request) : problem);
    if (is_new) run->second = CheckOne(context, request);
    progress.End();
    Json& result = results.emplace_back(run->second);
    result["problem"] = problem;
    device = result.value("device", device);
    passed += result["passed"] ? 1 : 0;
    // A range has hundreds of keys and few kernels.
    if (list.ranges > 0 && !is_new) continue;
    progress.Print(result["passed"] ? Format("ok    {}", problem)
                                    : Format("FAIL  {}\n      {}: {}", problem,
                                             Plain(result["blueprint"]), Plain(result["reason"])));
  }
  const size_t failed = list.problems.size() - passed;
  return {
      Format("{}: {} passed, {} failed{}\n", device, passed, failed,
             request.reduce != 0 ? Format(" ({}, at a reduced size)", Count(runs.size(), "kernel"))
                                 : ""),
      {{"device", device},
       {"passed", passed},
       {"failed", failed},
       {"runs", runs.size()},
       {"problems", results}},
      failed == 0};
}

}  // namespace jitattn::cli
