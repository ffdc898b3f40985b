#include "runtime/devices/settings.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_split.h>

#include <cstdio>
#include <cstdlib>

#include "support/error.h"
#include "support/target_names.h"

extern "C" void jitattn_log_to_stderr(void* /*user*/, int32_t level, const char* message) {
  std::fprintf(stderr, "jitattn: %s%s\n", level == JITATTN_LOG_WARNING ? "warning: " : "", message);
}

namespace jitattn {
namespace {

constexpr int kMostThreads = 4096;

std::string Variable(const char* name) {
  const char* value = ::secure_getenv(name);
  return value != nullptr ? value : "";
}

std::optional<Field> Setting(const char* name) {
  const std::string value = absl::AsciiStrToLower(absl::StripAsciiWhitespace(Variable(name)));
  return value.empty() ? std::nullopt : std::optional(Field{"environment", name, value});
}

std::string GivenOr(const char* given, const char* variable) {
  return given != nullptr && *given != '\0' ? given : Variable(variable);
}

std::string RecordPath(const char* given) {
  const std::string path = GivenOr(given, "JITATTN_RECORD");
  return absl::EqualsIgnoreCase(path, "off") ? "" : AbsolutePath(path);
}

CacheOptions CacheLayers(const jitattn_context_options& options) {
  CacheOptions cache;
  const std::string paths = GivenOr(options.system_caches, "JITATTN_SYSTEM_CACHE");
  for (const std::string_view path : absl::StrSplit(paths, ':')) {
    if (!path.empty() && !absl::EqualsIgnoreCase(path, "off"))
      cache.system_paths.emplace_back(path);
  }
  Require(options.cache_limit_bytes >= 0, "cache_limit_bytes is {}; use 0 or more",
          options.cache_limit_bytes);
  if (options.cache_limit_bytes > 0) {
    cache.limit_bytes = options.cache_limit_bytes;
  } else if (const auto limit = Setting("JITATTN_CACHE_LIMIT")) {
    cache.limit_bytes = ParseBytes("environment: JITATTN_CACHE_LIMIT", limit->value);
  }
  return cache;
}

std::string CachePath(const char* given) {
  std::string path = GivenOr(given, "JITATTN_CACHE");
  if (absl::EqualsIgnoreCase(path, "off")) return "";
  if (!path.empty()) return path;
  std::string folder = Variable("XDG_CACHE_HOME");
  if (folder.empty() && !Variable("HOME").empty()) folder = Variable("HOME") + "/.cache";
  return folder.empty() ? "" : folder + "/jitattn/cache.sqlite";
}

Log MakeLog(const jitattn_context_options& options) {
  const std::optional<Field> level = Setting("JITATTN_LOG");
  const auto sink = options.log != nullptr ? options.log : jitattn_log_to_stderr;
  Log log{options.log != nullptr ? LogLevel::kWarning : LogLevel::kOff,
          [sink, user = options.user](LogLevel at, const std::string& message) {
            sink(user, static_cast<int32_t>(at), message.c_str());
          }};
  if (level) log.level = static_cast<LogLevel>(level->Choice({"off", "warning", "info", "debug"}));
  return log;
}

}  // namespace

Settings::Settings(const jitattn_context_options& options)
    : callbacks(options),
      cache_path(CachePath(options.cache_path)),
      cache(CacheLayers(options)),
      record_path(RecordPath(options.record_path)),
      may_start_threads(options.parallel_for == nullptr || options.compile_thread != 0),
      threads(options.threads),
      cpu_isa(absl::AsciiStrToLower(Variable("JITATTN_CPU_ISA"))),
      log(MakeLog(options)) {
  Require(options.tune >= 0 && options.tune <= JITATTN_TUNE_FIXED,
          "tune is {}; use 0 or a JITATTN_TUNE_ constant", options.tune);
  Require(threads >= 0 && threads <= kMostThreads, "threads is {}; use 0 to {}", threads,
          kMostThreads);
  Require((options.allocate == nullptr) == (options.deallocate == nullptr),
          "give both allocate and deallocate, or neither");
  if (options.tune != 0) {
    tune = static_cast<TuneMode>(options.tune);
  } else if (const auto mode = Setting("JITATTN_TUNE")) {
    tune =
        static_cast<TuneMode>(JITATTN_TUNE_AUTO + mode->Choice({"auto", "first", "off", "fixed"}));
  }
  Require(options.compile >= 0 && options.compile <= JITATTN_COMPILE_NEVER,
          "compile is {}; use 0 or a JITATTN_COMPILE_ constant", options.compile);
  if (options.compile != 0) {
    compile = static_cast<CompileMode>(options.compile);
  } else if (const auto mode = Setting("JITATTN_COMPILE")) {
    compile =
        static_cast<CompileMode>(JITATTN_COMPILE_AUTO + mode->Choice({"auto", "wait", "never"}));
  }
  if (const auto target = Setting("JITATTN_SIMULATE")) {
    // That chip has no target of its own, and runs its family's code.
    simulate = target->value == "sm_103" ? "sm_103" : FindGpuTarget(target->value).value_or("");
    Require(!simulate.empty(), "environment: JITATTN_SIMULATE is '{}'; use {}", target->value,
            GpuTargetChoices());
  }
  if (const auto seed = Setting("JITATTN_SIMULATE_SEED"))
    simulation_seed = seed->Integer(0, INT64_MAX);
  if (const auto timeout = Setting("JITATTN_BARRIER_TIMEOUT_MS"))
    barrier_timeout_ms = timeout->Integer(0, INT32_MAX);
  if (const auto count = Setting("JITATTN_THREADS"); count && threads == 0) {
    threads = count->Integer(1, kMostThreads);
  }
}

}  // namespace jitattn
