#include "runtime/devices/cpu/code_pages.h"

#include <sys/mman.h>
#include <sys/prctl.h>

#include <algorithm>
#include <cstring>

#include "support/error.h"
#include "support/fork.h"
#include "support/integers.h"

namespace jitattn {
namespace {

constexpr size_t kPagesInAMapping = 4096;

std::string_view WhoForbidsCode() {
  constexpr int kGetMdwe = 66;  // PR_GET_MDWE, which headers before Linux 6.3 lack.
  if (::prctl(kGetMdwe, 0L, 0L, 0L, 0L) > 0)
    return "PR_SET_MDWE forbids it, as systemd's MemoryDenyWriteExecute asks";
  // A filter answers EPERM or whatever it was told to, and a security module answers EACCES.
  return "a seccomp filter, such as systemd's MemoryDenyWriteExecute, or a security module, such "
         "as SELinux without execmem, forbids it";
}

// Where the system forbids new code, there are ways round it, such as mapping a memfd. But that is
// the operator's decision, and a service that also filters those calls would be killed.
void Protect(std::span<char> pages, int access) {
  if (::mprotect(pages.data(), pages.size(), PROT_READ | access) == 0) return;
  const int error = errno;
  if (error == ENOMEM) Fail(Fault::kOutOfMemory, "cannot map a CPU kernel: out of memory");
  Fail(Fault::kUnavailable,
       "this process may not make memory executable ({}), which a CPU kernel needs even if it is "
       "cached: {}; lift that for this process",
       std::strerror(error), WhoForbidsCode());
}

}  // namespace

CodePages::Mapping::Mapping(size_t pages)
    : taken(pages),
      start(static_cast<char*>(::mmap(nullptr, pages * kPageBytes, PROT_READ | PROT_WRITE,
                                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0))) {
  if (start == MAP_FAILED) Fail(Fault::kOutOfMemory, "cannot map a CPU kernel: out of memory");
  ::madvise(start, pages * kPageBytes, MADV_NOHUGEPAGE);
  // Linux joins the pieces that Write splits off only if the whole was written to before.
  *static_cast<volatile char*>(start) = 0;
}

CodePages::Mapping::~Mapping() { ::munmap(start, taken.size() * kPageBytes); }

std::span<char> CodePages::Take(size_t bytes) {
  const size_t count = CeilDiv(std::max<size_t>(bytes, 1), kPageBytes);
  const ForkDelay delay;
  const MutexLock lock(mutex_);
  for (auto mapping = mappings_.begin();; ++mapping) {
    if (mapping == mappings_.end()) {
      std::list<Mapping> fresh;
      mapping = fresh.emplace(fresh.end(), std::max(count, kPagesInAMapping));
      // Free pages are executable too, or each gap would be a mapping of its own.
      Protect({mapping->start, mapping->taken.size() * kPageBytes}, PROT_EXEC);
      mappings_.splice(mappings_.end(), fresh);
    }
    std::vector<bool>& taken = mapping->taken;
    const auto gap = std::search_n(taken.begin(), taken.end(), count, false);
    if (gap == taken.end()) continue;
    std::fill_n(gap, count, true);
    return {mapping->start + (gap - taken.begin()) * kPageBytes, count * kPageBytes};
  }
}

void CodePages::Write(std::span<char> pages, std::span<const char> code) {
  Protect(pages, PROT_WRITE);
  std::ranges::copy(code, pages.begin());
  Protect(pages, PROT_EXEC);
}

void CodePages::Release(std::span<char> pages) {
  ::madvise(pages.data(), pages.size(), MADV_DONTNEED);
  const ForkDelay delay;
  const MutexLock lock(mutex_);
  const auto mapping = std::ranges::find_if(mappings_, [&](const Mapping& each) {
    return each.start <= pages.data() && pages.data() < each.start + each.taken.size() * kPageBytes;
  });
  std::vector<bool>& taken = mapping->taken;
  std::fill_n(taken.begin() + (pages.data() - mapping->start) / kPageBytes,
              pages.size() / kPageBytes, false);
  if (std::ranges::find(taken, true) == taken.end()) mappings_.erase(mapping);
}

}  // namespace jitattn
