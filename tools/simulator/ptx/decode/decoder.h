#pragma once

#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tools/simulator/ptx/decode/control_flow.h"
#include "tools/simulator/ptx/decode/symbols.h"
#include "tools/simulator/ptx/kernel.h"
#include "tools/simulator/ptx/text/syntax.h"
#include "tools/simulator/ptx/text/types.h"

namespace jitattn::sim::ptx {

// Whether a register must be as wide as the instruction's type. ld, st and cvt take wider ones.
enum class Width { kExact, kAtLeast };

// Hands out one statement's modifiers and operands. Whatever is left at the end is an error, so a
// modifier that the simulator does not model can never be ignored.
class Decoder {
 public:
  Decoder(const Statement& statement, Frame& frame, Symbols& symbols);

  std::string_view opcode() const { return opcode_; }
  std::string_view form() const { return statement_.form; }
  bool HasFloatType() const;

  bool Take(std::string_view modifier);
  void Require(std::string_view modifier);
  // These return the position among the choices.
  std::optional<int> TakeOneOf(std::initializer_list<std::string_view> choices);
  int RequireOneOf(std::initializer_list<std::string_view> choices);
  // Takes the first type, which must be in the space-separated list.
  const Type& TakeType(std::string_view allowed);
  Space TakeSpace();
  int TakeVectorSize();
  std::optional<Rounding> TakeRounding();
  void RequireTarget(int sm);
  void RequireHopper();
  void RequireTensorMemory();

  size_t operands_left() const { return statement_.operands.size() - next_operand_; }
  const Operand& Peek() const;
  const Operand& Next();
  uint64_t NextInteger();
  // A braced list of `count` operands; one operand may stand without braces.
  std::span<const Operand> NextList(size_t count);
  Address NextAddress(Space space);
  // `[map, {coordinates}]`.
  std::pair<Address, std::vector<Register>> NextTensor(size_t rank);
  // The race detector works in units of the smallest access that can reach shared memory.
  void NoteAccess(Space space, uint32_t bytes);

  Register Source(const Operand& operand, int bits, Width width = Width::kExact);
  Register Destination(const Operand& operand, int bits, Width width = Width::kExact);
  Register NextSource(int bits) { return Source(Next(), bits); }
  Register NextDestination(int bits) { return Destination(Next(), bits); }
  // `d` or `d|p`. A missing predicate goes to a scratch register.
  std::pair<Register, Register> NextDestinationPair(int bits);

  void MakeCollective(std::optional<Register> members = std::nullopt);
  // Lets it end the warp's turn, which only a collective instruction can. It waits for no lane.
  void MakePoll() { MakeCollective(symbols_.Literal(0, 32)); }
  // Takes .sync.aligned, which makes it collective.
  void RequireAligned();

  void Finish() const;
  [[noreturn]] void Fail(const std::string& message) const;

  Symbols& symbols() { return symbols_; }

  // Outputs besides the operation.
  Flow flow = Flow::kNext;
  Control control;
  RegisterUses uses;
  std::string_view category;  // At first its opcode's.

 private:
  Address AddressOf(const Operand& operand, Space space);
  void CheckWidth(const Operand& operand, Register reg, int bits, Width width) const;

  const Statement& statement_;
  Frame& frame_;
  Symbols& symbols_;
  std::string_view opcode_;
  std::vector<std::string_view> modifiers_;
  size_t next_operand_ = 0;
};

struct Opcode {
  std::string_view name;
  std::string_view category;  // The class that it is counted in.
  Operation (*decode)(Decoder&);
};

// One table for each file in instructions/, and one for tcgen05/.
std::span<const Opcode> AsyncCopyOpcodes();
std::span<const Opcode> AtomicOpcodes();
std::span<const Opcode> BitOpcodes();
std::span<const Opcode> ConvertOpcodes();
std::span<const Opcode> FloatOpcodes();
std::span<const Opcode> IntegerOpcodes();
std::span<const Opcode> MatrixOpcodes();
std::span<const Opcode> MbarrierOpcodes();
std::span<const Opcode> MemoryOpcodes();
std::span<const Opcode> MoveOpcodes();
std::span<const Opcode> SyncOpcodes();
std::span<const Opcode> Tcgen05Opcodes();
std::span<const Opcode> WarpgroupOpcodes();

// cp.async.bulk and cp.reduce.async.bulk, whose opcode is cp.async's.
Operation DecodeBulkCopy(Decoder& decoder);

}  // namespace jitattn::sim::ptx
