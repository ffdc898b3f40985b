#include "host.h"

#include <dlfcn.h>

#include <cstdio>
#include <jitattn/jitattn.hpp>
#include <new>
#include <stdexcept>
#include <string>
#include <string_view>

#include "ggml-backend-impl.h"
#include "ggml-impl.h"

namespace jitattn::ggml {
namespace {

decltype(&ggml_log_internal) host_log = nullptr;

// Python and others load ggml privately, where only its own handle finds its functions.
void* LibraryAt(const void* address) {
  Dl_info info;
  if (dladdr(address, &info) == 0) return RTLD_DEFAULT;
  void* library = dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
  return library != nullptr ? library : RTLD_DEFAULT;
}

void* Find(void* library, const char* name) {
  if (void* function = dlsym(library, name)) return function;
  throw std::runtime_error(std::string("this program's ggml does not export ") + name +
                           ". Use a recent llama.cpp, built with BUILD_SHARED_LIBS=ON");
}

#define JITATTN_FIND(library, name) reinterpret_cast<decltype(&(name))>(Find(library, #name))

[[noreturn]] void RefuseMismatch(const std::string& ours, const std::string& theirs) {
  throw std::runtime_error("libggml-jitattn.so was built for " + ours + ", and this program has " +
                           theirs +
                           ". Build it again against this program's llama.cpp source tree");
}

// ggml changes its structs and renumbers its operators without a new ABI version.
void CheckRevision(void* library) {
  const std::string version = JITATTN_FIND(library, ggml_version)();
  if (version.substr(0, version.find('-')) != JITATTN_GGML_VERSION) {
    RefuseMismatch("ggml " JITATTN_GGML_VERSION, "ggml " + version);
  }
  const auto name = JITATTN_FIND(library, ggml_op_name);
  if (std::string_view(name(GGML_OP_FLASH_ATTN_EXT)) != "FLASH_ATTN_EXT" ||
      std::string_view(name(GGML_OP_CUSTOM)) != "CUSTOM") {
    RefuseMismatch("one revision of ggml " + version, "another, with other operators");
  }
}

}  // namespace

ggml_backend_dev_t ConnectToHost(const void* address) {
  void* library = LibraryAt(address);
  host_log = JITATTN_FIND(library, ggml_log_internal);
  ggml_backend_reg_t cpu = JITATTN_FIND(library, ggml_backend_reg_by_name)("CPU");
  if (cpu == nullptr) throw std::runtime_error("ggml's CPU back end must be loaded first");
  if (cpu->api_version != GGML_BACKEND_API_VERSION) {
    RefuseMismatch("back-end ABI version " + std::to_string(GGML_BACKEND_API_VERSION),
                   "version " + std::to_string(cpu->api_version));
  }
  CheckRevision(library);
  return cpu->iface.get_device(cpu, 0);
}

void Log(ggml_log_level level, const char* message) noexcept {
  if (host_log != nullptr) {
    host_log(level, "jitattn: %s\n", message);
  } else {
    std::fprintf(stderr, "jitattn: %s\n", message);
  }
}

ggml_status ReportException() noexcept {
  try {
    throw;
  } catch (const Exception& error) {
    Log(GGML_LOG_LEVEL_ERROR, error.what());
    return error.status() == JITATTN_OUT_OF_MEMORY ? GGML_STATUS_ALLOC_FAILED : GGML_STATUS_FAILED;
  } catch (const std::bad_alloc&) {
    Log(GGML_LOG_LEVEL_ERROR, "out of memory");
    return GGML_STATUS_ALLOC_FAILED;
  } catch (const std::exception& error) {
    Log(GGML_LOG_LEVEL_ERROR, error.what());
    return GGML_STATUS_FAILED;
  }
}

}  // namespace jitattn::ggml
