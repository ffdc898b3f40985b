#include "compiler/targets/nvidia/assembler.h"

#include <nvPTXCompiler.h>

#include <memory>
#include <vector>

#include "support/error.h"

namespace jitattn::nvidia {
namespace {

void Expect(nvPTXCompileResult result) {
  Check(result == NVPTXCOMPILE_SUCCESS, "the PTX assembler failed with code {}",
        static_cast<int>(result));
}

template <typename Size, typename Content>
std::string Fetch(nvPTXCompilerHandle compiler, Size size_of, Content content) {
  size_t size = 0;
  Expect(size_of(compiler, &size));
  // A log's size leaves out its closing zero, for which a string has room.
  std::string bytes(size, '\0');
  if (size > 0) Expect(content(compiler, bytes.data()));
  return bytes;
}

}  // namespace

int64_t Assembled::Figure(std::string_view words) const {
  const size_t end = log.find(words);
  if (end == std::string::npos) return 0;
  const size_t start = log.find_last_not_of("0123456789", end - 1) + 1;
  return ParseInteger(std::string_view(log).substr(start, end - start)).value_or(0);
}

Assembled AssemblePtx(const std::string& ptx, std::string_view chip, bool with_lines) {
  nvPTXCompilerHandle compiler = nullptr;
  Expect(nvPTXCompilerCreate(&compiler, ptx.size(), ptx.c_str()));
  const std::unique_ptr<nvPTXCompilerHandle, decltype(&nvPTXCompilerDestroy)> owner(
      &compiler, nvPTXCompilerDestroy);
  const std::string gpu = Format("--gpu-name={}", chip);
  std::vector options = {gpu.c_str(), "--verbose"};
  if (with_lines) options.push_back("--generate-line-info");
  if (nvPTXCompilerCompile(compiler, options.size(), options.data()) != NVPTXCOMPILE_SUCCESS) {
    Fail(Fault::kInternal, "the PTX assembler refused a kernel: {}",
         Fetch(compiler, nvPTXCompilerGetErrorLogSize, nvPTXCompilerGetErrorLog));
  }
  return {Fetch(compiler, nvPTXCompilerGetCompiledProgramSize, nvPTXCompilerGetCompiledProgram),
          Fetch(compiler, nvPTXCompilerGetInfoLogSize, nvPTXCompilerGetInfoLog)};
}

}  // namespace jitattn::nvidia
