#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <atomic>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "autotune/models/model.h"
#include "compiler/contract/kernel_image.h"
#include "support/log.h"
#include "support/mutex.h"

namespace jitattn {

class Database;

// How far a search went. Caches store the numbers.
enum class Effort { kCutShort = 0, kComplete = 1, kExhaustive = 2 };

// What a search found. Blueprints are text, which outlives any one list of candidates.
struct Tuning {
  std::string blueprint;
  std::string problem;                    // The exact problem that was timed.
  std::map<std::string, double> timings;  // Seconds, by blueprint.
  // By blueprint, for those that were not timed: a verdict's name, then ": " and any reason.
  std::map<std::string, std::string> verdicts;
  std::string architecture;
  Effort effort = Effort::kComplete;
};

// The model's choice for a key, stored so that every size in the key finds the stored code.
struct Prediction {
  std::string blueprint;
  std::string problem;
};

struct KernelId {
  std::string ir;  // Module::Fingerprint
  std::string blueprint;
  std::string architecture;
  std::string compiler;

  auto operator<=>(const KernelId&) const = default;
};

// A kernel that brought down its GPU while it was being checked or timed.
struct KernelFault {
  std::string ir;
  std::string blueprint;
  std::string error;
};

struct CacheOptions {
  std::vector<std::string> system_paths;  // Searched after the cache's own file; never written.
  int64_t limit_bytes = int64_t{1} << 30;
  int lock_wait_ms = 3000;
};

// Tuning results, peaks and compiled code in SQLite files, shared by threads and processes.
//
// No method throws. Whatever goes wrong, a lookup misses or a store is skipped, with one warning
// for each file. A file is open only during a call, so a fork or a kill finds no connection to
// break.
class Cache {
 public:
  // With an empty path, it has no file of its own.
  Cache(const std::string& path, Log log, const CacheOptions& options = {});
  const std::string& path() const { return files_.front().path; }

  std::optional<Tuning> FindTuning(const std::string& device, const std::string& key);
  void StoreTuning(const std::string& device, const std::string& key, const Tuning& tuning);
  // The blueprints that won on any device of this architecture.
  std::vector<std::string> FindWinners(const std::string& architecture, const std::string& key);

  // Only this release's: another's predictions lead to code that this one cannot use.
  std::optional<Prediction> FindPrediction(const std::string& architecture, const std::string& key);
  void StorePrediction(const std::string& architecture, const std::string& key,
                       const Prediction& prediction);

  std::optional<KernelImage> FindKernel(const KernelId& id);
  // Why FindKernel finds nothing, for an operator.
  std::string WhyNoKernel(const KernelId& id);
  void StoreKernel(const KernelId& id, const KernelImage& image);

  std::vector<KernelFault> FindFaults(const std::string& architecture, const std::string& compiler);
  // Whether a file now has it.
  bool StoreFault(const KernelId& id, const std::string& problem, const std::string& error);

  std::optional<Peaks> FindPeaks(const std::string& device);
  void StorePeaks(const std::string& device, const Peaks& peaks);

  // While it lives, this thread's lookups miss rather than wait for another thread or process.
  class Hurry {
   public:
    Hurry();
    ~Hurry();
    Hurry(const Hurry&) = delete;
    Hurry& operator=(const Hurry&) = delete;
    // Whether any did, so that its answer is unknown.
    bool gave_up = false;
  };

  // For work whose whole purpose is to store: these grow with each loss.
  int64_t failed_stores() const { return failed_stores_; }
  int64_t evictions() const { return evictions_; }

 private:
  struct File {
    std::string path;
    bool own = false;
  };
  using Use = std::function<void(Database&, const File&)>;

  // Tries each file in turn, until `look` finds something.
  template <typename Found>
  std::optional<Found> Find(
      const std::function<std::optional<Found>(Database&, const File&)>& look);
  bool Store(const std::function<void(Database&)>& write);
  // Runs `use` in one transaction. False if that failed.
  bool With(const File& file, bool write, const Use& use);
  bool Transact(const File& file, bool write, const Use& use) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  std::string WhyNoKernelIn(const File& file, const KernelId& id);
  void SetAside(const File& file, const std::string& why) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void WarnOnce(const File& file, const std::string& message) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Log log_;
  CacheOptions options_;
  std::vector<File> files_;
  Mutex mutex_;  // Held through each transaction.
  absl::flat_hash_set<const File*> warned_ ABSL_GUARDED_BY(mutex_);
  // After a lock that did not free, calls do not queue for it again.
  absl::flat_hash_map<const File*, double> retry_at_ ABSL_GUARDED_BY(mutex_);
  std::atomic<int64_t> failed_stores_ = 0;
  std::atomic<int64_t> evictions_ = 0;
};

// A later chdir must not move a cache, and SQLite gives names like ":memory:" a meaning.
std::string AbsolutePath(const std::string& path);

}  // namespace jitattn
