#pragma once

#include <absl/container/flat_hash_set.h>

#include <atomic>

#include "ir/problem/key.h"
#include "runtime/devices/settings.h"
#include "support/mutex.h"

namespace jitattn {

// Appends the first problem of each key to a JSON Lines file, which processes may share. A file
// that cannot be written gets one warning.
class Recorder {
 public:
  // Without a record_path, it does nothing.
  explicit Recorder(const Settings& settings) : settings_(settings) {}

  // Only a key that is new to this recorder touches the file, and other threads do not wait for it.
  void Note(const Problem& problem) {
    if (!settings_.record_path.empty() && !problem.empty()) NoteIfNew(problem);
  }

 private:
  void NoteIfNew(const Problem& problem);
  bool IsNew(const Problem& key);

  const Settings& settings_;
  SharedMutex mutex_;
  absl::flat_hash_set<Problem, size_t (*)(const Problem&)> seen_ ABSL_GUARDED_BY(mutex_){0, Hash};
  std::atomic<bool> warned_ = false;
};

}  // namespace jitattn
