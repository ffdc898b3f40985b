#include "compiler/targets/nvidia/disassembler.h"

#include <absl/strings/ascii.h>
#include <llvm/ADT/SmallString.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/FileUtilities.h>
#include <llvm/Support/Program.h>

#include <fstream>
#include <iterator>

#include "support/error.h"

namespace jitattn::nvidia {
namespace {

class TemporaryFile {
 public:
  TemporaryFile() {
    if (const std::error_code error = llvm::sys::fs::createTemporaryFile("jitattn", "", path_)) {
      Fail(Fault::kUnavailable,
           "cannot make a file for nvdisasm ({}); set TMPDIR to a folder that can be written",
           error.message());
    }
    remover_.setFile(path_);
  }

  llvm::StringRef path() const { return path_; }
  void Write(const std::string& bytes) { std::ofstream(path_.c_str(), std::ios::binary) << bytes; }
  std::string Read() {
    std::ifstream stream(path_.c_str());
    return {std::istreambuf_iterator<char>(stream), {}};
  }

 private:
  llvm::SmallString<128> path_;
  llvm::FileRemover remover_;
};

}  // namespace

std::string Disassemble(const std::string& cubin) {
  const llvm::ErrorOr<std::string> program = llvm::sys::findProgramByName("nvdisasm");
  if (!program) {
    Fail(Fault::kUnavailable,
         "SASS needs nvdisasm, which is not on the PATH; install the CUDA toolkit, or the conda "
         "package cuda-nvdisasm");
  }
  TemporaryFile input;
  TemporaryFile output;
  TemporaryFile errors;
  input.Write(cubin);
  std::string failure;
  if (llvm::sys::ExecuteAndWait(*program,
                                {*program, "--print-code", "--print-line-info", input.path()},
                                std::nullopt, {llvm::StringRef(), output.path(), errors.path()},
                                /*SecondsToWait=*/0, /*MemoryLimit=*/0, &failure) != 0) {
    Fail(Fault::kUnavailable, "{} failed ({}); put a later one first on the PATH", *program,
         absl::StripAsciiWhitespace(failure + errors.Read()));
  }
  return output.Read();
}

}  // namespace jitattn::nvidia
