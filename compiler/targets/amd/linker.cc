#include "compiler/targets/amd/linker.h"

#include <fcntl.h>
#include <lld/Common/Driver.h>
#include <llvm/Support/raw_ostream.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <future>

#include "support/error.h"
#include "support/mutex.h"

LLD_HAS_DRIVER(elf)

namespace jitattn::amd {
namespace {

void Expect(bool succeeded) {
  if (!succeeded) Fail(Fault::kUnavailable, "cannot run the linker: {}", std::strerror(errno));
}

// lld takes only paths, and the process may have no folder that it can write to.
struct Descriptor {
  explicit Descriptor(int opened) : number(opened) { Expect(number >= 0); }
  ~Descriptor() { ::close(number); }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;

  const int number;
  const std::string path = Format("/proc/self/fd/{}", number);
};

std::string ReadToTheEnd(int descriptor) {
  std::string bytes;
  std::array<char, 4096> chunk{};
  for (ssize_t count = 0; (count = ::read(descriptor, chunk.data(), chunk.size())) != 0;) {
    Expect(count > 0 || errno == EINTR);
    if (count > 0) bytes.append(chunk.data(), count);
  }
  return bytes;
}

}  // namespace

std::string LinkCodeObject(const std::string& object) {
  const Descriptor input(::memfd_create("jitattn", MFD_CLOEXEC));
  Expect(::write(input.number, object.data(), object.size()) == std::ssize(object));
  // Beside a regular file, lld would make a temporary one.
  std::array<int, 2> ends{};
  Expect(::pipe2(ends.data(), O_CLOEXEC) == 0);
  const Descriptor read_end(ends[0]);
  std::future<std::string> linked;
  {
    const Descriptor output(ends[1]);
    // Some contexts may start no thread, and none is needed if the pipe can hold it all.
    const int most_bytes = object.size() + (64 << 10);
    const bool fits = ::fcntl(output.number, F_SETPIPE_SZ, most_bytes) >= most_bytes;
    linked = std::async(fits ? std::launch::deferred : std::launch::async, ReadToTheEnd,
                        read_end.number);
    std::string messages;
    llvm::raw_string_ostream stream(messages);
    static Mutex mutex;  // lld has global state.
    const MutexLock lock(mutex);
    const lld::Result result = lld::lldMain({"ld.lld", "-shared", "--no-undefined", "--threads=1",
                                             input.path.c_str(), "-o", output.path.c_str()},
                                            stream, stream, {{lld::Gnu, &lld::elf::link}});
    Check(result.retCode == 0, "the linker refused a kernel: {}", messages);
  }
  return linked.get();
}

}  // namespace jitattn::amd
