#include "tools/cli/problems/shard.h"

#include <absl/strings/match.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <cstdlib>

#include "ir/problem/problem_text.h"
#include "support/error.h"

namespace jitattn::cli {
namespace {

constexpr int kMostShards = 1 << 20;

std::optional<int> Variable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return Field{"environment", name, value}.Integer(0, INT32_MAX);
}

std::optional<Shard> Pair(const char* index, const char* count, const char* local_rank) {
  if (!Variable(index) || !Variable(count)) return std::nullopt;
  return Shard{*Variable(index), *Variable(count), Variable(local_rank).value_or(0)};
}

std::optional<Shard> JobArray() {
  std::optional<Shard> job = Pair("SLURM_ARRAY_TASK_ID", "SLURM_ARRAY_TASK_COUNT", "");
  if (!job) return job;
  const int step = std::max(1, Variable("SLURM_ARRAY_TASK_STEP").value_or(1));
  const int first = Variable("SLURM_ARRAY_TASK_MIN").value_or(0);
  const int last = Variable("SLURM_ARRAY_TASK_MAX").value_or(first + (job->count - 1) * step);
  Require((last - first) / step == job->count - 1,
          "--shard auto needs a job array without gaps; pass I/N");
  job->index = (job->index - first) / step;
  return job;
}

// torchrun comes first, since Slurm often starts one of it on each node. Each job of an array may
// have ranks of its own.
Shard FromEnvironment() {
  std::optional<Shard> rank = Pair("RANK", "WORLD_SIZE", "LOCAL_RANK");
  if (!rank) rank = Pair("SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID");
  const std::optional<Shard> job = JobArray();
  Require(rank || job,
          "--shard auto needs torchrun's RANK and WORLD_SIZE, or Slurm's SLURM_PROCID and "
          "SLURM_NTASKS, or a job array; otherwise pass I/N");
  const Shard inner = rank.value_or(Shard{});
  const Shard outer = job.value_or(Shard{});
  Require(inner.index < inner.count && outer.index >= 0 && outer.index < outer.count &&
              int64_t{inner.count} * outer.count <= kMostShards,
          "--shard auto found rank {} of {} in job {} of {}; pass I/N", inner.index, inner.count,
          outer.index, outer.count);
  return {outer.index * inner.count + inner.index, outer.count * inner.count, inner.local_rank};
}

}  // namespace

Shard Shard::Parse(const std::string& text) {
  if (absl::EqualsIgnoreCase(text, "auto")) return FromEnvironment();
  const std::vector<std::string_view> parts = absl::StrSplit(text, '/');
  const int64_t index = ParseInteger(parts.front()).value_or(-1);
  const int64_t count = ParseInteger(parts.back()).value_or(0);
  Require(parts.size() == 2 && index >= 0 && index < count && count <= kMostShards,
          "--shard is '{}'; use auto, or I/N with I from 0 to N-1", text);
  return {static_cast<int>(index), static_cast<int>(count)};
}

std::vector<Problem> Shard::Take(const std::vector<Problem>& problems, const Keying& keying) const {
  // Dealt like cards, from the least work up, so that the shares take about as long.
  std::vector<std::tuple<double, std::string, size_t>> deck;
  deck.reserve(problems.size());
  for (const Problem& problem : problems) {
    const Problem key = keying(problem);
    deck.emplace_back(key.Flops(), ToText(key), deck.size());
  }
  std::ranges::sort(deck);
  std::vector<Problem> share;
  for (size_t i = index; i < deck.size(); i += count)
    share.push_back(problems[std::get<size_t>(deck[i])]);
  return share;
}

}  // namespace jitattn::cli
