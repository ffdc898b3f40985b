#include "runtime/engine/recorder.h"

#include <absl/time/clock.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <system_error>

#include "ir/modifiers/modifiers_text.h"
#include "ir/problem/problem_text.h"
#include "support/clock.h"
#include "support/fork.h"
#include "support/json.h"

namespace jitattn {
namespace {

// Forgetting a key costs only another look at the file.
constexpr size_t kMostSeen = 4096;
// From the end of the file. That is tens of thousands of lines, and takes a few milliseconds.
constexpr int64_t kMostBytesSearched = 16 << 20;
constexpr int64_t kChunkBytes = 64 << 10;
constexpr double kLockWaitSeconds = 0.005;
constexpr absl::Duration kBetweenTries = absl::Microseconds(200);

// A line ends with its key, so that another process can find it without parsing the file.
std::string Ending(const Problem& key) { return Format("\"key\": \"{}\"}}", ToText(key)); }

std::string Beginning(const Problem& problem) {
  std::string text = "{";
  for (const Field& field : ParseFields("problem", ToText(problem))) {
    const bool is_number = ParseInteger(field.value) && !IsModifierKey(field.key);
    text += Format("\"{}\": {}, ", field.key, is_number ? field.value : JsonText(field.exact));
  }
  return text;
}

void Expect(bool succeeded) {
  if (!succeeded) throw std::system_error(errno, std::generic_category());
}

class RecordFile {
 public:
  explicit RecordFile(const std::string& path)
      : descriptor_(
            ::open(path.c_str(), O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0666)) {
    Expect(descriptor_ >= 0);
  }
  RecordFile(const RecordFile&) = delete;
  RecordFile& operator=(const RecordFile&) = delete;
  ~RecordFile() {
    // Closing would leave the lock with any child that was forked meanwhile.
    ::flock(descriptor_, LOCK_UN);
    ::close(descriptor_);
  }

  int64_t size() const {
    struct stat status{};
    Expect(::fstat(descriptor_, &status) == 0);
    return status.st_size;
  }

  // Going on without the lock risks only a repeated line.
  void LockIfSoon() const {
    const double deadline = NowSeconds() + kLockWaitSeconds;
    while (::flock(descriptor_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK &&
           NowSeconds() < deadline) {
      absl::SleepFor(kBetweenTries);
    }
  }

  // Whether the text ends between these offsets.
  bool Holds(std::string_view text, int64_t begin, int64_t end) const {
    std::string chunk(kChunkBytes + text.size(), '\0');
    for (int64_t at = std::max<int64_t>(begin - std::ssize(text), 0); at < end; at += kChunkBytes) {
      const ssize_t count = ::pread(descriptor_, chunk.data(), chunk.size(), at);
      Expect(count >= 0);
      if (::memmem(chunk.data(), count, text.data(), text.size()) != nullptr) return true;
    }
    return false;
  }

  void AppendLine(const std::string& line) const {
    char last = '\n';
    if (const int64_t end = size(); end > 0) Expect(::pread(descriptor_, &last, 1, end - 1) >= 0);
    const std::string text = (last == '\n' ? "" : "\n") + line + "\n";
    const ssize_t written = ::write(descriptor_, text.data(), text.size());
    Expect(written >= 0);
    if (written == std::ssize(text)) return;
    // Half a line would spoil the file for its reader.
    Expect(::ftruncate(descriptor_, ::lseek(descriptor_, 0, SEEK_CUR) - written) == 0);
    throw std::system_error(ENOSPC, std::generic_category());
  }

 private:
  int descriptor_;
};

void AppendUnlessThere(const std::string& path, const Problem& problem, const Problem& key) {
  const std::string ending = Ending(key);
  const RecordFile file(path);
  const int64_t searched = file.size();
  if (file.Holds(ending, searched - kMostBytesSearched, searched)) return;
  const std::string line = Beginning(problem) + ending;
  // The long search is over, so the lock is held only for a moment.
  file.LockIfSoon();
  if (!file.Holds(ending, searched, file.size())) file.AppendLine(line);
}

}  // namespace

bool Recorder::IsNew(const Problem& key) {
  const ForkDelay delay;
  {
    const ReaderLock lock(mutex_);
    if (seen_.contains(key)) return false;
  }
  const MutexLock lock(mutex_);
  if (seen_.size() == kMostSeen) seen_.clear();
  return seen_.insert(key).second;
}

void Recorder::NoteIfNew(const Problem& problem) {
  const Problem key = settings_.tune == TuneMode::kFixed ? FixedKeyOf(problem) : KeyOf(problem);
  if (!IsNew(key)) return;
  try {
    AppendUnlessThere(settings_.record_path, problem, key);
  } catch (const std::runtime_error& error) {
    if (warned_.exchange(true)) return;
    settings_.log.Warn(
        Format("cannot record problems in {}: {}", settings_.record_path, error.what()));
  }
}

}  // namespace jitattn
