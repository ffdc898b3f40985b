#include "tools/simulator/ptx/decode/kernel_builder.h"

#include <algorithm>
#include <utility>

#include "tools/simulator/ptx/decode/control_flow.h"
#include "tools/simulator/ptx/decode/decoder.h"
#include "tools/simulator/ptx/warpgroups.h"
#include "tools/simulator/ptx/wgmma_state.h"

namespace jitattn::sim::ptx {
namespace {

constexpr uint32_t kMaxStaticSharedBytes = 48 << 10;
constexpr uint32_t kMaxLocalBytes = 512 << 10;

const Opcode& FindOpcode(const Decoder& decoder) {
  // Only add, mul and the like are in two tables, and their type tells which is meant.
  for (auto table :
       {decoder.HasFloatType() ? FloatOpcodes() : IntegerOpcodes(), MoveOpcodes(), BitOpcodes(),
        MemoryOpcodes(), ConvertOpcodes(), MatrixOpcodes(), AsyncCopyOpcodes(), SyncOpcodes(),
        AtomicOpcodes(), MbarrierOpcodes(), WarpgroupOpcodes(), Tcgen05Opcodes()}) {
    auto found = std::ranges::find(table, decoder.opcode(), &Opcode::name);
    if (found != table.end()) return *found;
  }
  decoder.Fail("unknown instruction");
}

template <typename T>
const T& FindInScopes(const Decoder& decoder, const Function& function, int scope,
                      NameMap<T> Scope::* names, const std::string& name) {
  for (; scope >= 0; scope = function.scopes[scope].parent) {
    const NameMap<T>& declared = function.scopes[scope].*names;
    if (auto found = declared.find(name); found != declared.end()) return found->second;
  }
  decoder.Fail("unknown label " + name);
}

class KernelBuilder {
 public:
  KernelBuilder(const ModuleSyntax& module, const NameMap<Location>& globals)
      : symbols_(module, globals, kernel_) {}

  Kernel Build(const Function& entry) {
    kernel_.name = entry.name;
    kernel_.max_threads = entry.max_threads;
    kernel_.required_threads = entry.required_threads;
    Frame frame{entry};
    for (const Variable& parameter : entry.parameters) {
      frame.parameters[parameter.name] = symbols_.AddParameter(parameter);
    }
    AppendBody(frame);
    Append({.flow = Flow::kExit}, {}, {entry.line, "ret", "ret", "control"}, {});
    symbols_.Finish();
    CheckSizes(entry);
    kernel_.entry_registers = EntryRegisters(entry, kernel_.source);
    WatchWgmmaRegisters(kernel_, uses_);
    AnalyzeControlFlow(kernel_, uses_);
    return std::move(kernel_);
  }

 private:
  void CheckSizes(const Function& entry) const {
    auto check = [&](const std::string& what, uint32_t bytes, uint32_t limit) {
      if (bytes <= limit) return;
      throw InvalidPtx(entry.line, entry.name + " has " + std::to_string(bytes) + " bytes of " +
                                       what + "; the limit is " + std::to_string(limit));
    };
    check("static shared memory", kernel_.static_shared_bytes, kMaxStaticSharedBytes);
    check("local memory", kernel_.local_bytes, kMaxLocalBytes);
    check("parameters", kernel_.parameter_bytes, symbols_.module().version >= 81 ? 32764 : 4352);
  }

  void Append(Instruction instruction, Control control, SourceLine source, RegisterUses uses) {
    kernel_.code.push_back(std::move(instruction));
    kernel_.control.push_back(std::move(control));
    kernel_.source.push_back(std::move(source));
    uses_.push_back(std::move(uses));
  }

  // Targets are statement indices until the whole body has its program counters.
  void AppendBody(Frame& frame) {
    callers_.push_back(&frame.function);
    std::vector<uint32_t> pcs;
    for (const Statement& statement : frame.function.statements) {
      pcs.push_back(kernel_.code.size());
      AppendStatement(statement, frame, pcs.size());
    }
    pcs.push_back(kernel_.code.size());
    for (size_t i = 0; i + 1 < pcs.size(); ++i) {
      for (uint32_t& target : kernel_.control[pcs[i]].targets) target = pcs[target];
    }
    callers_.pop_back();
  }

  void AppendStatement(const Statement& statement, Frame& frame, uint32_t next_statement) {
    Decoder decoder(statement, frame, symbols_);
    Instruction instruction;
    SourceLine source{statement.line, statement.text, statement.form, "control"};
    if (statement.guard) instruction.guard = decoder.Source(*statement.guard, 1);
    std::optional<Frame> callee;
    if (decoder.opcode() == "call") {
      // The body follows in line; lanes whose guard is false jump over it.
      callee.emplace(DecodeCall(decoder, frame, statement.scope));
      instruction.guard = instruction.guard.value_or(symbols_.Literal(1, 1));
      instruction.guard->negated ^= true;
      decoder.flow = Flow::kBranch;
      decoder.control.targets = {next_statement};
    } else if (!DecodeJump(decoder, frame.function, statement.scope)) {
      const Opcode& opcode = FindOpcode(decoder);
      decoder.category = opcode.category;
      instruction.run = opcode.decode(decoder);
      source.category = decoder.category;
    }
    decoder.Finish();
    instruction.flow = decoder.flow;
    Append(std::move(instruction), std::move(decoder.control), std::move(source),
           std::move(decoder.uses));
    if (callee) AppendBody(*callee);
  }

  static bool DecodeJump(Decoder& decoder, const Function& function, int scope) {
    auto add_target = [&](const std::string& label) {
      decoder.control.targets.push_back(
          FindInScopes(decoder, function, scope, &Scope::labels, label));
    };
    const std::string_view opcode = decoder.opcode();
    if (opcode == "bra") {
      decoder.flow = Flow::kBranch;
      add_target(decoder.Next().name);
    } else if (opcode == "brx") {
      decoder.Require("idx");
      decoder.flow = Flow::kSwitch;
      decoder.control.selector = decoder.NextSource(32);
      const std::string& table = decoder.Next().name;
      std::ranges::for_each(FindInScopes(decoder, function, scope, &Scope::branch_tables, table),
                            add_target);
    } else if (opcode == "ret" && !function.is_entry) {
      decoder.flow = Flow::kBranch;
      decoder.control.targets.push_back(function.statements.size());
    } else if (opcode == "ret" || opcode == "exit") {
      decoder.flow = Flow::kExit;
    } else {
      return false;
    }
    decoder.control.must_be_uniform = decoder.Take("uni");
    return true;
  }

  Frame DecodeCall(Decoder& decoder, const Frame& caller, int scope) {
    decoder.Take("uni");
    std::span<const Operand> results;
    std::span<const Operand> arguments;
    if (decoder.Peek().kind == Operand::Kind::kList) results = decoder.Next().items;
    const std::vector<Function>& functions = symbols_.module().functions;
    auto function = std::ranges::find(functions, decoder.Next().name, &Function::name);
    if (function == functions.end() || function->is_entry) decoder.Fail("undefined function");
    if (std::ranges::count(callers_, &*function) != 0) decoder.Fail("recursion is not simulated");
    if (decoder.operands_left() != 0) arguments = decoder.Next().items;

    Frame callee{*function};
    auto bind = [&](std::span<const Variable> formals, std::span<const Operand> actuals) {
      if (formals.size() != actuals.size()) decoder.Fail("wrong number of arguments");
      for (size_t i = 0; i < formals.size(); ++i) {
        std::optional<Location> location = symbols_.FindVariable(caller, scope, actuals[i].name);
        if (!location) decoder.Fail("arguments must be .param variables");
        callee.parameters[formals[i].name] = *location;
      }
    };
    bind(function->results, results);
    bind(function->parameters, arguments);
    return callee;
  }

  Kernel kernel_;
  Symbols symbols_;
  std::vector<RegisterUses> uses_;
  std::vector<const Function*> callers_;
};

}  // namespace

Kernel BuildKernel(const ModuleSyntax& module, const Function& entry,
                   const NameMap<Location>& globals) {
  return KernelBuilder(module, globals).Build(entry);
}

}  // namespace jitattn::sim::ptx
