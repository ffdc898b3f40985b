#include "compiler/targets/gpu/runtime_compiler.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "support/error.h"
#include "support/library.h"
#include "support/stack.h"

namespace jitattn {
namespace {

constexpr int kCompilationError = 6;  // In both APIs.

void* Open(bool amd) {
  const char* variable = amd ? "JITATTN_HIPRTC" : "JITATTN_NVRTC";
  const char* chosen = std::getenv(variable);
  void* library = chosen != nullptr && *chosen != '\0' ? OpenFirst({chosen})
                  : amd ? OpenFirst({"libhiprtc.so.7", "libhiprtc.so.6", "libhiprtc.so",
                                     "/opt/rocm/lib/libhiprtc.so"})
                        : OpenFirst({"libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so",
                                     "/usr/local/cuda/lib64/libnvrtc.so"});
  if (library == nullptr) {
    Fail(Fault::kUnavailable,
         "no {} ({}); install {}, and put its lib folder on LD_LIBRARY_PATH or the file in {}",
         amd ? "hiprtc" : "NVRTC", ::dlerror(), amd ? "ROCm" : "the CUDA toolkit", variable);
  }
  return library;
}

void* SymbolIn(void* library, const std::string& name) {
  void* symbol = library != nullptr ? ::dlsym(library, name.c_str()) : nullptr;
  if (symbol == nullptr) {
    Fail(Fault::kUnavailable, "cannot find {}; install CUDA 12, ROCm 6 or later", name);
  }
  return symbol;
}

template <typename... Args>
int CallIn(void* library, const std::string& name, Args... args) {
  return reinterpret_cast<int (*)(Args...)>(SymbolIn(library, name))(args...);
}

std::string_view WithoutSuffix(std::string_view chip) {
  return chip.starts_with("sm_") && chip.ends_with('a') ? chip.substr(0, chip.size() - 1) : chip;
}

}  // namespace

template <typename... Args>
int RuntimeCompiler::Call(std::string_view function, Args... args) const {
  const std::string name = Format("{}{}", amd_ ? "hiprtc" : "nvrtc", function);
  const int result = CallIn(library_, name, args...);
  if (result != 0 && (result != kCompilationError || function != "CompileProgram")) {
    Fail(Fault::kUnavailable, "{} of {} failed with code {}; check that it is installed whole",
         name, file_, result);
  }
  return result;
}

RuntimeCompiler::RuntimeCompiler(bool amd) : amd_(amd), library_(Open(amd)) {
  Dl_info place{};
  ::dladdr(SymbolIn(library_, amd ? "hiprtcVersion" : "nvrtcVersion"), &place);
  const std::filesystem::path path = std::filesystem::canonical(place.dli_fname);
  file_ = path;
  int major = 0;
  int minor = 0;
  Call("Version", &major, &minor);
  // hiprtc's numbers stay the same from one ROCm to the next, and NVRTC's leave out the patch.
  version_ = Format("version {}.{} ({}, {} bytes)", major, minor, path.filename().string(),
                    std::filesystem::file_size(path));
  amd ? ListAmdChips() : ListNvidiaChips();
}

void RuntimeCompiler::ListNvidiaChips() {
  int count = 0;
  Call("GetNumSupportedArchs", &count);
  std::vector<int> capabilities(count);
  Call("GetSupportedArchs", capabilities.data());
  for (const int capability : capabilities) chips_.push_back(Format("sm_{}", capability));
}

// hiprtc crashes on a chip that it does not know, so this asks the compiler that it drives.
void RuntimeCompiler::ListAmdChips() {
  void* comgr = nullptr;
  for (const char* name : {"libamd_comgr.so.3", "libamd_comgr.so.2", "libamd_comgr.so"}) {
    if (comgr == nullptr) comgr = OpenFirst({std::filesystem::path(file_).replace_filename(name)});
  }
  if (comgr == nullptr) comgr = OpenFirst({"libamd_comgr.so.3", "libamd_comgr.so.2"});
  size_t count = 0;
  CallIn(comgr, "amd_comgr_get_isa_count", &count);
  for (size_t i = 0; i < count; ++i) {
    const char* isa = nullptr;
    if (CallIn(comgr, "amd_comgr_get_isa_name", i, &isa) != 0) continue;
    const std::vector<std::string_view> parts = absl::StrSplit(isa, '-');
    chips_.emplace_back(parts.back());
  }
}

const RuntimeCompiler& RuntimeCompiler::Nvrtc() {
  static const RuntimeCompiler& compiler =
      *OnLargeStack([] { return new RuntimeCompiler(/*amd=*/false); });
  return compiler;
}

const RuntimeCompiler& RuntimeCompiler::Hiprtc() {
  static const RuntimeCompiler& compiler =
      *OnLargeStack([] { return new RuntimeCompiler(/*amd=*/true); });
  return compiler;
}

void RuntimeCompiler::RequireChip(std::string_view chip) const {
  if (std::ranges::count(chips_, WithoutSuffix(chip)) > 0) return;
  Fail(Fault::kUnavailable,
       "{} does not know {}; install a later {}, or write the modifier as an expression", file_,
       chip, amd_ ? "ROCm" : "CUDA toolkit");
}

const std::string& RuntimeCompiler::Compile(std::string_view chip,
                                            const std::string& source) const {
  RequireChip(chip);
  const MutexLock lock(mutex_);
  std::string& code = compiled_[std::pair(std::string(chip), source)];
  if (!code.empty()) return code;

  void* program = nullptr;
  Call("CreateProgram", &program, source.c_str(), "jitattn", 0, nullptr, nullptr);
  const absl::Cleanup destroy = [&] {
    CallIn(library_, amd_ ? "hiprtcDestroyProgram" : "nvrtcDestroyProgram", &program);
  };
  const auto fetch = [&](std::string_view what) {
    size_t size = 0;
    Call(Format("Get{}Size", what), program, &size);
    std::string bytes(size, '\0');
    if (size > 0) Call(Format("Get{}", what), program, bytes.data());
    return bytes;
  };
  const std::string architecture =
      amd_ ? Format("--offload-arch={}", chip)
           : Format("--gpu-architecture=compute_{}", WithoutSuffix(chip).substr(3));
  // A path with no return is an error.
  const std::vector<const char*> options =
      amd_ ? std::vector{architecture.c_str(), "-std=c++17", "-fgpu-rdc", "-O3",
                         "-Werror=return-type"}
           : std::vector{architecture.c_str(), "-std=c++17", "-rdc=true", "--diag-error=940"};
  if (Call("CompileProgram", program, static_cast<int>(options.size()), options.data()) != 0) {
    Refuse("DeviceCode does not compile:\n{}",
           absl::StripAsciiWhitespace(fetch("ProgramLog").c_str()));
  }
  return code = amd_ ? fetch("Bitcode") : fetch("PTX").c_str();
}

}  // namespace jitattn
