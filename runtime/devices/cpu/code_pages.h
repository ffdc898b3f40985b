#pragma once

#include <list>
#include <span>
#include <vector>

#include "support/mutex.h"

namespace jitattn {

// Executable memory, in whole pages of a few large mappings. A page is writable only while Write
// fills it, and is not executable then. The mappings are private, so a child of fork has its own.
class CodePages {
 public:
  static constexpr size_t kPageBytes = 4096;

  std::span<char> Take(size_t bytes);
  // To pages that were taken, and that nothing is running yet.
  static void Write(std::span<char> pages, std::span<const char> code);
  // Their memory goes back to the system.
  void Release(std::span<char> pages);

 private:
  struct Mapping {
    explicit Mapping(size_t pages);
    ~Mapping();
    Mapping(const Mapping&) = delete;
    Mapping& operator=(const Mapping&) = delete;

    std::vector<bool> taken;  // For each page.
    char* start;
  };

  Mutex mutex_;
  std::list<Mapping> mappings_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace jitattn
