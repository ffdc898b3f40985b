#include "runtime/engine/recorder.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <absl/time/clock.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <system_error>

#include "ir/modifiers/modifiers_text.h"
#include "ir/problem/problem_text.h"
#include "support/fork.h"
#include "support/json.h"

namespace jitattn {
namespace {

constexpr int kLockTries = 100;
constexpr absl::Duration kBetweenTries = absl::Microseconds(500);

std::string JsonLine(const Problem& problem) {
  std::vector<std::string> members;
  for (const Field& field : ParseFields("problem", ToText(problem))) {
    members.push_back(Format("\"{}\": {}", field.key,
                             ParseInteger(field.value) && !IsModifierKey(field.key)
                                 ? field.value
                                 : JsonText(field.exact)));
  }
  return "{" + absl::StrJoin(members, ", ") + "}";
}

void Expect(bool succeeded) {
  if (!succeeded) throw std::system_error(errno, std::generic_category());
}

}  // namespace

void Recorder::NoteIfNew(const Problem& problem) {
  const ForkDelay delay;
  const MutexLock lock(mutex_);
  if (problem.empty() || !seen_.insert(problem).second) return;
  try {
    Append(JsonLine(problem));
  } catch (const std::system_error& error) {
    if (!std::exchange(warned_, true)) {
      log_.Warn(Format("cannot record problems in {}: {}", path_, error.what()));
    }
  }
}

void Recorder::Append(const std::string& line) {
  const int file =
      ::open(path_.c_str(), O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0666);
  Expect(file >= 0);
  const absl::Cleanup closing = [&] { ::close(file); };
  // Going on without the lock risks only a repeated line.
  for (int tries = 0;
       tries < kLockTries && ::flock(file, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
       ++tries) {
    absl::SleepFor(kBetweenTries);
  }
  struct stat status{};
  Expect(::fstat(file, &status) == 0);
  if (status.st_size < read_) {
    lines_.clear();
    read_ = 0;
  }
  std::string added(status.st_size - read_, '\0');
  Expect(added.empty() || ::pread(file, added.data(), added.size(), read_) == std::ssize(added));
  read_ = status.st_size;
  for (const std::string_view other : absl::StrSplit(added, '\n'))
    lines_.emplace(absl::StripAsciiWhitespace(other));
  if (lines_.contains(line)) return;

  const std::string text = (added.empty() || added.ends_with('\n') ? "" : "\n") + line + "\n";
  const ssize_t written = ::write(file, text.data(), text.size());
  Expect(written >= 0);
  if (written == std::ssize(text)) return;
  // Half a line would spoil the file for its reader.
  Expect(::ftruncate(file, ::lseek(file, 0, SEEK_CUR) - written) == 0);
  throw std::system_error(ENOSPC, std::generic_category());
}

}  // namespace jitattn
