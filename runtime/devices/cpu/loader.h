#pragma once

#include <cstdint>
#include <memory>

#include "compiler/contract/kernel_image.h"

namespace jitattn {

class CodePages;

// Links object files into this process with JITLink.
class Loader {
 public:
  using Entry = void (*)(const void* args, int32_t block, void* scratch);

  // One kernel, which is unloaded with the last copy of this. It may outlive the loader.
  struct Code {
    Entry entry = nullptr;
    std::shared_ptr<void> memory;
  };

  Loader();
  Code Load(const KernelImage& image);

 private:
  std::shared_ptr<CodePages> pages_;
};

}  // namespace jitattn
