// Under LD_PRELOAD, the library has ggml load it. With its default build options, most of
// llama.cpp's programs never read GGML_BACKEND_PATH, because they already have a CPU back end.
#include <dlfcn.h>

#include <cstdlib>
#include <string_view>

#include "ggml-backend.h"

namespace jitattn::ggml {
namespace {

#define JITATTN_GLOBAL(name) reinterpret_cast<decltype(&(name))>(dlsym(RTLD_DEFAULT, #name))

__attribute__((constructor)) void LoadIfPreloaded() {
  const char* preloaded = std::getenv("LD_PRELOAD");
  Dl_info self;
  if (preloaded == nullptr || dladdr(reinterpret_cast<void*>(LoadIfPreloaded), &self) == 0) return;
  const std::string_view path = self.dli_fname;
  if (std::string_view(preloaded).find(path.substr(path.rfind('/') + 1)) == path.npos) return;

  const auto count = JITATTN_GLOBAL(ggml_backend_reg_count);
  const auto load_all = JITATTN_GLOBAL(ggml_backend_load_all);
  const auto load = JITATTN_GLOBAL(ggml_backend_load);
  // Other programs inherit the variable too.
  if (count == nullptr || load_all == nullptr || load == nullptr) return;
  if (count() == 0) load_all();  // llama.cpp does this itself only while there are none.
  load(self.dli_fname);
}

}  // namespace
}  // namespace jitattn::ggml
