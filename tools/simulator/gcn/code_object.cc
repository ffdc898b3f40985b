#include "tools/simulator/gcn/code_object.h"

#include <llvm-c/Disassembler.h>
#include <llvm-c/Target.h>
#include <llvm/BinaryFormat/MsgPackDocument.h>
#include <llvm/Object/ELF.h>
#include <llvm/Support/AMDHSAKernelDescriptor.h>

#include <cstring>
#include <format>
#include <mutex>

#include "tools/simulator/gcn/decoder.h"

namespace jitattn::sim::gcn {
namespace {

using Elf = llvm::object::ELF64LEFile;
namespace elf = llvm::ELF;

void Expect(bool holds, std::string_view why) {
  if (!holds) throw InvalidCodeObject(std::string(why));
}

template <typename T>
T Valid(llvm::Expected<T> value) {
  if (!value) throw InvalidCodeObject(llvm::toString(value.takeError()));
  return std::move(*value);
}

// An aligned copy.
std::string CopyOf(const void* image, const Chip& chip) {
  Expect(std::strncmp(static_cast<const char*>(image), elf::ElfMagic, 4) == 0, "not an ELF file");
  elf::Elf64_Ehdr header;
  std::memcpy(&header, image, sizeof header);
  Expect(header.e_machine == elf::EM_AMDGPU && header.e_type == elf::ET_DYN &&
             header.e_ident[elf::EI_OSABI] == elf::ELFOSABI_AMDGPU_HSA,
         "not a linked HSA code object");
  Expect(header.e_ident[elf::EI_ABIVERSION] >= elf::ELFABIVERSION_AMDGPU_HSA_V4,
         "a code object older than version 4");
  // A CDNA device says sramecc+ and xnack-.
  Expect((header.e_flags & elf::EF_AMDGPU_MACH) == chip.elf_machine &&
             (header.e_flags & elf::EF_AMDGPU_FEATURE_XNACK_V4) !=
                 elf::EF_AMDGPU_FEATURE_XNACK_ON_V4 &&
             (header.e_flags & elf::EF_AMDGPU_FEATURE_SRAMECC_V4) !=
                 elf::EF_AMDGPU_FEATURE_SRAMECC_OFF_V4,
         std::format("the code is not for {}", chip.architecture()));
  std::vector<elf::Elf64_Shdr> sections(header.e_shnum);
  uint64_t size = header.e_shoff + sections.size() * sizeof sections[0];
  std::memcpy(sections.data(), static_cast<const char*>(image) + header.e_shoff,
              size - header.e_shoff);
  for (const elf::Elf64_Shdr& section : sections) {
    if (section.sh_type != elf::SHT_NOBITS)
      size = std::max(size, section.sh_offset + section.sh_size);
  }
  return {static_cast<const char*>(image), size};
}

llvm::StringRef Metadata(const Elf& file) {
  for (const Elf::Elf_Shdr& section : Valid(file.sections())) {
    if (section.sh_type != elf::SHT_NOTE) continue;
    llvm::Error error = llvm::Error::success();
    for (const Elf::Elf_Note& note : file.notes(section, error)) {
      if (note.getType() == elf::NT_AMDGPU_METADATA) {
        return note.getDescAsStringRef(section.sh_addralign);
      }
    }
    llvm::consumeError(std::move(error));
  }
  throw InvalidCodeObject("it has no metadata");
}

Elf::Elf_Sym Exported(const Elf& file, llvm::StringRef name) {
  for (const Elf::Elf_Shdr& section : Valid(file.sections())) {
    if (section.sh_type != elf::SHT_DYNSYM) continue;
    const llvm::StringRef names = Valid(file.getStringTableForSymtab(section));
    for (const Elf::Elf_Sym& symbol : Valid(file.symbols(&section))) {
      if (Valid(symbol.getName(names)) == name) return symbol;
    }
  }
  throw InvalidCodeObject("it does not export " + name.str());
}

std::vector<Statement> StatementsOf(std::string_view line) {
  const size_t between = line.find("::");
  if (between == std::string_view::npos) return {Statement(line)};
  return {Statement(line.substr(0, between)), Statement(line.substr(between + 2))};
}

// Returns the instruction's size, or 0. Newer compilers fill a VOP3's unused sources with the
// constant 0, which this LLVM's disassembler refuses, so those are cleared from the last on.
size_t Print(void* disassembler, std::span<const uint8_t> code, uint64_t address,
             std::span<char> text) {
  constexpr uint32_t kZero = 0x80;
  constexpr int kSourceBits = 9;
  std::array<uint32_t, 4> words{};
  const size_t size = std::min(code.size(), sizeof words);
  std::memcpy(&words, code.data(), size);
  const bool is_vop3 = words[0] >> 26 == 0b110101 || words[0] >> 26 == 0b110011;
  for (int shift = 2 * kSourceBits;; shift -= kSourceBits) {
    const size_t taken = LLVMDisasmInstruction(disassembler, reinterpret_cast<uint8_t*>(&words),
                                               size, address, text.data(), text.size());
    if (taken > 0 || !is_vop3 || shift == 0 || (words[1] >> shift & 0x1ff) != kZero) return taken;
    words[1] ^= kZero << shift;
  }
}

void Disassemble(const Elf& file, uint64_t begin, uint64_t end, Kernel& kernel) {
  static std::once_flag once;
  std::call_once(once, [] {
    LLVMInitializeAMDGPUTargetInfo();
    LLVMInitializeAMDGPUTargetMC();
    LLVMInitializeAMDGPUDisassembler();
  });
  const std::unique_ptr<void, void (*)(void*)> disassembler(
      LLVMCreateDisasmCPUFeatures("amdgcn-amd-amdhsa", std::string(kernel.chip.target).c_str(),
                                  kernel.chip.rdna > 0 ? "+wavefrontsize32,+real-true16" : "",
                                  nullptr, 0, nullptr, nullptr),
      LLVMDisasmDispose);
  for (uint64_t address = begin; address < end;) {
    const uint8_t* bytes = Valid(file.toMappedAddr(address));
    std::array<char, 256> text{};
    const size_t size = Print(disassembler.get(), {bytes, end - address}, address, text);
    Expect(size > 0, std::format("no instruction at {:#x}", address));
    std::vector<Statement> statements = StatementsOf(text.data());
    Statement& first = statements.front();
    std::memcpy(&first.first_word, bytes, sizeof first.first_word);
    kernel.index_at[address] = kernel.code.size();
    first.next_address = address += size;
    const Instruction& instruction = kernel.code.emplace_back(Decode(statements, kernel.chip));
    kernel.registers |= instruction.used | instruction.loaded;
    kernel.source.push_back(
        {static_cast<int>(bytes - file.base()),
         statements.size() > 1 ? first.text + " :: " + statements[1].text : first.text, first.form,
         instruction.category});
  }
}

std::shared_ptr<const Kernel> LoadKernel(const Elf& file, llvm::msgpack::MapDocNode& metadata,
                                         const Chip& chip) {
  auto kernel = std::make_shared<Kernel>(Kernel{chip, metadata[".name"].getString().str()});
  kernel->argument_bytes = metadata[".kernarg_segment_size"].getUInt();
  kernel->max_threads = metadata[".max_flat_workgroup_size"].getUInt();
  for (llvm::msgpack::DocNode& node : metadata[".args"].getArray(/*Convert=*/true)) {
    llvm::msgpack::MapDocNode& argument = node.getMap();
    kernel->arguments.push_back({static_cast<uint32_t>(argument[".offset"].getUInt()),
                                 static_cast<uint32_t>(argument[".size"].getUInt()),
                                 argument[".value_kind"].getString().str()});
  }

  const uint64_t address = Exported(file, metadata[".symbol"].getString()).st_value;
  llvm::amdhsa::kernel_descriptor_t descriptor;
  std::memcpy(&descriptor, Valid(file.toMappedAddr(address)), sizeof descriptor);
  kernel->static_lds_bytes = descriptor.group_segment_fixed_size;
  kernel->private_bytes = descriptor.private_segment_fixed_size;
  kernel->resource_word_2 = descriptor.compute_pgm_rsrc2;
  kernel->properties = descriptor.kernel_code_properties;
  const bool has_waves_of_32 =
      (kernel->properties & llvm::amdhsa::KERNEL_CODE_PROPERTY_ENABLE_WAVEFRONT_SIZE32) != 0;
  Expect(has_waves_of_32 == (chip.lanes() == 32),
         std::format("only waves of {} are simulated on {}", chip.lanes(), chip.target));

  const Elf::Elf_Sym function = Exported(file, kernel->name);
  Expect(address + descriptor.kernel_code_entry_byte_offset == function.st_value &&
             function.st_value % 256 == 0,
         "the descriptor does not lead to the kernel's code, on a multiple of 256");
  Disassemble(file, function.st_value, function.st_value + function.st_size, *kernel);
  return kernel;
}

}  // namespace

std::vector<std::shared_ptr<const Kernel>> LoadCodeObject(const void* image, const Chip& chip) {
  const std::string bytes = CopyOf(image, chip);
  const Elf file = Valid(Elf::create(bytes));
  llvm::msgpack::Document document;
  Expect(document.readFromBlob(Metadata(file), /*Multi=*/false), "its metadata is damaged");
  std::vector<std::shared_ptr<const Kernel>> kernels;
  for (llvm::msgpack::DocNode& node : document.getRoot().getMap()["amdhsa.kernels"].getArray()) {
    kernels.push_back(LoadKernel(file, node.getMap(), chip));
  }
  return kernels;
}

}  // namespace jitattn::sim::gcn
