#include "support/stack.h"

#include <absl/base/config.h>
#include <absl/cleanup/cleanup.h>
#include <sys/mman.h>

#include <exception>
#include <new>

#ifdef ABSL_HAVE_ADDRESS_SANITIZER
#include <sanitizer/common_interface_defs.h>
#endif

namespace jitattn {
namespace {

constexpr size_t kGuardBytes = 64 << 10;

thread_local bool on_large_stack = false;

// An ordinary call, apart from where its frame lies. So unlike swapcontext it makes no system call,
// debuggers follow it, and ThreadSanitizer need not be told.
[[gnu::naked, gnu::noinline]] void CallOnStack(void* /*argument*/, void (* /*function*/)(void*),
                                               char* /*top*/) {
  asm("push %rbp\n"
      ".cfi_def_cfa_offset 16\n"
      ".cfi_offset %rbp, -16\n"
      "mov %rsp, %rbp\n"
      ".cfi_def_cfa_register %rbp\n"
      "mov %rdx, %rsp\n"
      "call *%rsi\n"
      "leave\n"
      ".cfi_def_cfa %rsp, 8\n"
      "ret");
}

// AddressSanitizer must know which stack a thread is on.
#ifdef ABSL_HAVE_ADDRESS_SANITIZER
constexpr auto StartSwitch = __sanitizer_start_switch_fiber;
constexpr auto FinishSwitch = __sanitizer_finish_switch_fiber;
#else
void StartSwitch(void** /*saved*/, const void* /*bottom*/, size_t /*bytes*/) {}
void FinishSwitch(void* /*saved*/, const void** /*old_bottom*/, size_t* /*old_bytes*/) {}
#endif

struct Visit {
  // Its own variables must outlive the sanitizer's record of this stack.
  [[gnu::no_sanitize_address]] static void Run(void* self) {
    Visit& visit = *static_cast<Visit*>(self);
    FinishSwitch(nullptr, &visit.home, &visit.home_bytes);
    try {
      visit.body();
    } catch (...) {
      visit.error = std::current_exception();
    }
    StartSwitch(nullptr, visit.home, visit.home_bytes);
  }

  absl::FunctionRef<void()> body;
  std::exception_ptr error;
  const void* home = nullptr;
  size_t home_bytes = 0;
};

}  // namespace

void RunOnLargeStack(absl::FunctionRef<void()> body) {
  if (on_large_stack) return body();
  constexpr size_t kBytes = kGuardBytes + kLargeStackBytes;
  void* mapping = ::mmap(nullptr, kBytes, PROT_NONE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  if (mapping == MAP_FAILED) throw std::bad_alloc();
  const absl::Cleanup unmap = [&] { ::munmap(mapping, kBytes); };
  char* bottom = static_cast<char*>(mapping) + kGuardBytes;
  if (::mprotect(bottom, kLargeStackBytes, PROT_READ | PROT_WRITE) != 0) throw std::bad_alloc();

  Visit visit{body};
  void* saved = nullptr;
  on_large_stack = true;
  StartSwitch(&saved, bottom, kLargeStackBytes);
  CallOnStack(&visit, Visit::Run, bottom + kLargeStackBytes);
  FinishSwitch(saved, nullptr, nullptr);
  on_large_stack = false;
  if (visit.error) std::rethrow_exception(visit.error);
}

}  // namespace jitattn
