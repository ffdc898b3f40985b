// atom and red.

#include <algorithm>
#include <cstring>

#include "tools/simulator/core/set_bits.h"
#include "tools/simulator/ptx/instructions/memory_hints.h"
#include "tools/simulator/ptx/lanewise.h"
#include "tools/simulator/ptx/memory_access.h"

namespace jitattn::sim::ptx {
namespace {

enum class Update { kAdd, kMin, kMax, kAnd, kOr, kXor, kIncrement, kDecrement, kExchange, kCas };

uint64_t AddFloats(const Type& type, uint64_t a, uint64_t b, bool flushes) {
  if (type.element_bits() == 64) {
    return std::bit_cast<uint64_t>(std::bit_cast<double>(a) + std::bit_cast<double>(b));
  }
  auto flush = [&](uint32_t bits) { return flushes ? FlushSubnormal(bits, type.format) : bits; };
  uint64_t result = 0;
  for (int shift = 0; shift < type.bits; shift += type.element_bits()) {
    double sum =
        DecodeFloat(flush(a >> shift), type.format) + DecodeFloat(flush(b >> shift), type.format);
    result |= uint64_t{flush(EncodeFloat(sum, type.format))} << shift;
  }
  return result;
}

uint64_t UpdateInteger(Update update, const Type& type, uint64_t old, uint64_t b, uint64_t c) {
  const uint64_t sign = type.is_signed() ? uint64_t{1} << (type.bits - 1) : 0;
  switch (update) {
    case Update::kAdd:
      return old + b;
    case Update::kMin:
      return std::min(old ^ sign, b ^ sign) ^ sign;
    case Update::kMax:
      return std::max(old ^ sign, b ^ sign) ^ sign;
    case Update::kAnd:
      return old & b;
    case Update::kOr:
      return old | b;
    case Update::kXor:
      return old ^ b;
    case Update::kIncrement:
      return old >= b ? 0 : old + 1;
    case Update::kDecrement:
      return old == 0 || old > b ? b : old - 1;
    case Update::kExchange:
      return b;
    case Update::kCas:
      return old == b ? c : old;
  }
  return old;
}

std::string_view TypesOf(Update update) {
  if (update == Update::kAdd) return "u32 s32 u64 f16 f16x2 bf16 bf16x2 f32 f64";
  if (update == Update::kMin || update == Update::kMax) return "u32 s32 u64 s64";
  if (update == Update::kIncrement || update == Update::kDecrement) return "u32";
  return update == Update::kCas ? "b16 b32 b64" : "b32 b64";
}

// The update of one element. A vector's elements are atomic one by one.
struct Atomic {
  Update update;
  Type type;
  Address address;
  Register result;
  Register b;
  Register c;
  bool is_poll;

  void operator()(Warp& warp, LaneMask active) const {
    const Lanes<uint64_t> addresses = Resolve(warp, address);
    const Lanes<uint64_t> bs = ReadWidened(warp, b);
    const Lanes<uint64_t> cs = ReadWidened(warp, c);
    const uint32_t bytes = type.bits / 8;
    Lanes<uint64_t> old{};
    for (int lane : SetBits(active)) {
      std::byte* data = LocateAtomic(warp, address.space, addresses[lane], bytes, lane);
      std::memcpy(&old[lane], data, bytes);
      // Of the f32 additions, only those in global memory flush subnormals.
      const bool flushes = type.name == "f32" && address.space != Space::kShared &&
                           SpaceOfGeneric(addresses[lane]) == Space::kGlobal;
      const uint64_t operand = bs[lane] & LowBits(type.bits);
      const uint64_t value = type.is_float()
                                 ? AddFloats(type, old[lane], operand, flushes)
                                 : UpdateInteger(update, type, old[lane], operand, cs[lane]);
      std::memcpy(data, &value, bytes);
    }
    Write(warp, result, old, active);
    if (is_poll) warp.block.polls.Note(warp, active, addresses, {&result, 1});
  }
};

Operation DecodeAtomic(Decoder& decoder) {
  const auto update = static_cast<Update>(
      decoder.RequireOneOf({"add", "min", "max", "and", "or", "xor", "inc", "dec", "exch", "cas"}));
  const Type& type = decoder.TakeType(TypesOf(update));
  if (type.is_float() && type.element_bits() == 16) decoder.Require("noftz");
  const int count = decoder.TakeVectorSize();
  if (count > 1) {
    decoder.RequireTarget(90);
    if (!type.is_float() || type.bits == 64) decoder.Fail("vectors hold 16- or 32-bit floats");
  }
  TakeOrderingAndScope(decoder);
  std::span<const Operand> results;
  if (decoder.opcode() == "atom") results = decoder.NextList(count);
  Address address = decoder.NextAddress(decoder.TakeSpace());
  decoder.NoteAccess(address.space, type.bits / 8);
  const Address start = address;
  const bool is_poll = !results.empty() && !type.is_float();
  if (is_poll) decoder.MakePoll();
  std::vector<Atomic> elements;
  for (const Operand& operand : decoder.NextList(count)) {
    const Register result = results.empty()
                                ? decoder.symbols().NewRegister(type.bits)
                                : decoder.Destination(results[elements.size()], type.bits);
    const Register b = decoder.Source(operand, type.bits);
    const Register c = update == Update::kCas ? decoder.NextSource(type.bits) : b;
    elements.push_back({update, type, address, result, b, c, is_poll});
    address.offset += type.bits / 8;
  }
  TakeCacheHints(decoder);
  if (count == 1) return elements.front();
  return [elements, start, bytes = address.offset - start.offset](Warp& warp, LaneMask active) {
    const Lanes<uint64_t> addresses = Resolve(warp, start);
    for (int lane : SetBits(active)) {
      if (addresses[lane] % bytes == 0) continue;
      ThrowAccessFault(FaultKind::kMisaligned, {"global", true, addresses[lane], bytes, lane});
    }
    for (const Atomic& element : elements) element(warp, active);
  };
}

constexpr Opcode kOpcodes[] = {{"atom", "atomic", DecodeAtomic}, {"red", "atomic", DecodeAtomic}};

}  // namespace

std::span<const Opcode> AtomicOpcodes() { return kOpcodes; }

}  // namespace jitattn::sim::ptx
