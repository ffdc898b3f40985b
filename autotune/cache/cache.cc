#include "autotune/cache/cache.h"

#include <absl/strings/str_join.h>
#include <absl/time/clock.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "autotune/cache/cache_file.h"
#include "autotune/cache/cache_trust.h"
#include "compiler/compile.h"
#include "support/clock.h"
#include "support/json.h"
#include "support/paths.h"
#include "support/text.h"

namespace jitattn {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(MemoryLevel, capacity, bytes_per_second)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Peaks, flops, matrix_flops, fp8_flops, tf32_flops,
                                                pair_flops, core_flops, core_exps, launch_seconds,
                                                memory)

namespace {

namespace fs = std::filesystem;

constexpr double kSecondsToAvoidLock = 60;
constexpr int kHurriedLockWaitMs = 5;

thread_local Cache::Hurry* hurry = nullptr;

int64_t UnixTime() { return absl::ToUnixSeconds(absl::Now()); }

std::string Text(const nlohmann::json& json) { return JsonText(json, -1); }

ino_t InodeOf(const std::string& path) {
  struct stat file{};
  return ::stat(path.c_str(), &file) == 0 ? file.st_ino : 0;
}

bool IsUsable(const Peaks& peaks) {
  return peaks.flops > 0 && peaks.core_flops > 0 && peaks.core_exps > 0 && !peaks.memory.empty() &&
         std::ranges::all_of(peaks.memory,
                             [](const MemoryLevel& level) { return level.bytes_per_second > 0; });
}

}  // namespace

std::string AbsolutePath(const std::string& path) {
  std::error_code error;
  return path.empty() ? path : fs::absolute(path, error).string();
}

Cache::Cache(const std::string& path, Log log, const CacheOptions& options)
    : log_(std::move(log)), options_(options), files_{{AbsolutePath(path), /*own=*/true}} {
  for (const std::string& system : options.system_paths) files_.push_back({AbsolutePath(system)});
}

Cache::Hurry::Hurry() { hurry = this; }
Cache::Hurry::~Hurry() { hurry = nullptr; }

bool Cache::With(const File& file, bool write, const Use& use) {
  if (file.path.empty()) return true;
  if (hurry == nullptr) {
    const MutexLock lock(mutex_);
    return Transact(file, write, use);
  }
  if (hurry->gave_up || !mutex_.TryLock()) {
    hurry->gave_up = true;
    return false;
  }
  const MutexLock lock(mutex_, std::adopt_lock);
  return Transact(file, write, use);
}

bool Cache::Transact(const File& file, bool write, const Use& use) {
  if (NowSeconds() < retry_at_[&file]) return false;
  const auto attempt = [&] {
    const CacheAccess read = file.own ? CacheAccess::kRead : CacheAccess::kReadOnly;
    auto database = OpenCache(file.path, write ? CacheAccess::kWrite : read,
                              hurry != nullptr ? kHurriedLockWaitMs : options_.lock_wait_ms);
    if (!database && !file.own) throw std::runtime_error("there is no cache to read there");
    if (!database) return;
    use(*database, file);
    database->ExecuteScript("COMMIT");
  };
  try {
    const ino_t inode = InodeOf(file.path);
    try {
      attempt();
    } catch (const DatabaseError& error) {
      if (error.kind() == DatabaseError::Kind::kLocked) {
        if (hurry != nullptr) {
          hurry->gave_up = true;
          return false;
        }
        retry_at_[&file] = NowSeconds() + kSecondsToAvoidLock;
      }
      if (error.kind() != DatabaseError::Kind::kDamaged || !file.own) throw;
      // Another process may have set it aside already, and begun a good one.
      if (InodeOf(file.path) == inode) SetAside(file, error.what());
      attempt();
    }
    return true;
  } catch (const std::exception& error) {
    WarnOnce(file,
             Format("cannot use the cache {}: {}; going on without it", file.path, error.what()));
    return false;
  }
}

template <typename Found>
std::optional<Found> Cache::Find(
    const std::function<std::optional<Found>(Database&, const File&)>& look) {
  std::optional<Found> found;
  for (const File& file : files_) {
    With(file, /*write=*/false,
         [&](Database& database, const File&) { found = look(database, file); });
    if (found) break;
  }
  return found;
}

bool Cache::Store(const std::function<void(Database&)>& write) {
  const bool stored =
      With(files_.front(), /*write=*/true, [&](Database& database, const File& file) {
        write(database);
        if (UsedBytes(database) <= options_.limit_bytes) return;
        // With room to spare, so that the next store need not evict.
        const int64_t evicted = Evict(database, options_.limit_bytes / 10 * 9);
        evictions_ += evicted;
        log_.Info(Format("the cache {} is full; evicted {} entries", file.path, evicted));
      });
  if (!stored) ++failed_stores_;
  return stored && !path().empty();
}

void Cache::SetAside(const File& file, const std::string& why) {
  const std::string damaged = FollowLinks(file.path);
  std::string aside;
  for (int n = 0; aside.empty() || fs::exists(fs::symlink_status(aside)); ++n) {
    aside = Format("{}.damaged-{}-{}", damaged, ::getpid(), n);
  }
  std::error_code absent;
  for (const char* side : kSideFileSuffixes) fs::rename(damaged + side, aside + side, absent);
  fs::rename(damaged, aside);
  WarnOnce(file, Format("the cache {} was damaged ({}); it is now {}", file.path, why, aside));
}

void Cache::WarnOnce(const File& file, const std::string& message) {
  log_.Write(warned_.insert(&file).second ? LogLevel::kWarning : LogLevel::kDebug, message);
}

std::optional<Tuning> Cache::FindTuning(const std::string& device, const std::string& key) {
  return Find<Tuning>([&](Database& database, const File&) -> std::optional<Tuning> {
    const auto row = database.Run(
        "SELECT blueprint, problem, timings, verdicts, architecture, effort FROM tunings "
        "WHERE key = ? AND device = ?",
        {key, device});
    if (!row) return std::nullopt;
    return Tuning{(*row)[0],
                  (*row)[1],
                  Json::parse((*row)[2]),
                  Json::parse((*row)[3]),
                  (*row)[4],
                  static_cast<Effort>(std::stoi((*row)[5]))};
  });
}

void Cache::StoreTuning(const std::string& device, const std::string& key, const Tuning& tuning) {
  Store([&](Database& database) {
    database.Run(
        "REPLACE INTO tunings (key, device, effort, stored, blueprint, architecture, problem, "
        "timings, verdicts) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
        {key, device, static_cast<int64_t>(tuning.effort), UnixTime(), tuning.blueprint,
         tuning.architecture, tuning.problem, Text(tuning.timings), Text(tuning.verdicts)});
  });
}

std::vector<std::string> Cache::FindWinners(const std::string& architecture,
                                            const std::string& key) {
  std::vector<std::string> winners;
  for (const File& file : files_) {
    With(file, /*write=*/false, [&](Database& database, const File&) {
      database.ForEachRow("SELECT blueprint FROM tunings WHERE key = ? AND architecture = ?",
                          [&](const Database::Row& row) { winners.push_back(row[0]); },
                          {key, architecture});
    });
  }
  return winners;
}

std::optional<Prediction> Cache::FindPrediction(const std::string& architecture,
                                                const std::string& key) {
  return Find<Prediction>([&](Database& database, const File&) {
    const auto row = database.Run(
        "SELECT blueprint, problem FROM predictions "
        "WHERE key = ? AND architecture = ? AND compiler = ?",
        {key, architecture, CompilerFingerprint()});
    return row ? std::optional(Prediction{(*row)[0], (*row)[1]}) : std::nullopt;
  });
}

void Cache::StorePrediction(const std::string& architecture, const std::string& key,
                            const Prediction& prediction) {
  Store([&](Database& database) {
    database.Run(
        "REPLACE INTO predictions (key, architecture, compiler, stored, blueprint, problem) "
        "VALUES (?, ?, ?, ?, ?, ?)",
        {key, architecture, CompilerFingerprint(), UnixTime(), prediction.blueprint,
         prediction.problem});
  });
}

std::optional<KernelImage> Cache::FindKernel(const KernelId& id) {
  std::optional<KernelImage> found;
  for (const File& file : files_) {
    const bool existed = InodeOf(file.path) != 0;
    const std::optional<std::string> distrust = WhyUntrusted(file.path);
    With(file, /*write=*/false,
         [&](Database& database, const File&) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
           if (!existed) return;
           if (distrust) {
             return WarnOnce(file,
                             Format("the cache {}: {}", file.path, DescribeDistrust(*distrust)));
           }
           const auto row = database.Run(
               "SELECT checksum, image FROM kernels "
               "WHERE ir = ? AND blueprint = ? AND architecture = ? AND compiler = ?",
               {id.ir, id.blueprint, id.architecture, id.compiler});
           if (!row) return;
           if ((*row)[0] == Checksum(id, (*row)[1])) {
             found = KernelImage::Deserialize((*row)[1]);
           } else {
             WarnOnce(file, Format("a kernel in the cache {} fails its checksum; rebuilding it",
                                   file.path));
           }
         });
    if (found) break;
  }
  return found;
}

std::string Cache::WhyNoKernelIn(const File& file, const KernelId& id) {
  if (InodeOf(file.path) == 0) return "does not exist";
  if (const auto why = WhyUntrusted(file.path)) return Format("is not trusted with code: {}", *why);
  std::string why = "has no code";
  const auto look = [&](Database& database, const File&) {
    const auto has = [&](std::string_view condition, const std::vector<Database::Value>& values) {
      return database.Run(Format("SELECT 1 FROM kernels WHERE {}", condition), values).has_value();
    };
    if (!has("1", {})) return;
    if (!has("compiler = ?", {id.compiler})) {
      why = "has only code that another release, or other settings, built";
    } else if (!has("compiler = ? AND architecture = ?", {id.compiler, id.architecture})) {
      why = Format("has no code for {}", id.architecture);
    } else if (!has("ir = ? AND compiler = ? AND architecture = ?",
                    {id.ir, id.compiler, id.architecture})) {
      why = "has no kernel with these dtypes, head dims, layouts and options";
    } else if (!has("ir = ? AND blueprint = ? AND compiler = ? AND architecture = ?",
                    {id.ir, id.blueprint, id.compiler, id.architecture})) {
      why = "has this kind of kernel, but only with the blueprints of other sizes";
    } else {
      why = "has this kernel, but it fails its checksum";
    }
  };
  return With(file, /*write=*/false, look) ? why : "cannot be read; `jitattn doctor` says why";
}

std::string Cache::WhyNoKernel(const KernelId& id) {
  std::vector<std::string> reasons;
  for (const File& file : files_) {
    if (!file.path.empty())
      reasons.push_back(Format("the cache {} {}", file.path, WhyNoKernelIn(file, id)));
  }
  return reasons.empty() ? "the cache is off" : absl::StrJoin(reasons, "; ");
}

void Cache::StoreKernel(const KernelId& id, const KernelImage& image) {
  Store([&](Database& database) {
    const std::string bytes = image.Serialize();
    database.Run(
        "REPLACE INTO kernels (ir, blueprint, architecture, compiler, stored, checksum, image) "
        "VALUES (?, ?, ?, ?, ?, ?, ?)",
        {id.ir, id.blueprint, id.architecture, id.compiler, UnixTime(), Checksum(id, bytes),
         Database::Blob{bytes}});
  });
}

std::vector<KernelFault> Cache::FindFaults(const std::string& architecture,
                                           const std::string& compiler) {
  std::vector<KernelFault> faults;
  for (const File& file : files_) {
    With(file, /*write=*/false, [&](Database& database, const File&) {
      if (!HasFaultsTable(database)) return;
      database.ForEachRow(
          "SELECT ir, blueprint, error FROM faults WHERE architecture = ? AND compiler = ?",
          [&](const Database::Row& row) { faults.push_back({row[0], row[1], row[2]}); },
          {architecture, compiler});
    });
  }
  return faults;
}

bool Cache::StoreFault(const KernelId& id, const std::string& problem, const std::string& error) {
  return Store([&](Database& database) {
    AddFaultsTable(database);
    database.Run(
        "REPLACE INTO faults (ir, blueprint, architecture, compiler, stored, problem, error) "
        "VALUES (?, ?, ?, ?, ?, ?, ?)",
        {id.ir, id.blueprint, id.architecture, id.compiler, UnixTime(), problem, error});
  });
}

std::optional<Peaks> Cache::FindPeaks(const std::string& device) {
  return Find<Peaks>([&](Database& database, const File&) -> std::optional<Peaks> {
    const auto row = database.Run("SELECT peaks FROM peaks WHERE device = ?", {device});
    if (!row) return std::nullopt;
    const Peaks peaks = nlohmann::json::parse((*row)[0]);
    return IsUsable(peaks) ? std::optional(peaks) : std::nullopt;
  });
}

void Cache::StorePeaks(const std::string& device, const Peaks& peaks) {
  Store([&](Database& database) {
    database.Run("REPLACE INTO peaks (device, stored, peaks) VALUES (?, ?, ?)",
                 {device, UnixTime(), Text(peaks)});
  });
}

}  // namespace jitattn
