// Staged values. Arithmetic on an Expr emits the operation into the current Emitter, so a kernel is
// a C++ function that runs once, at compile time.
//
// C++ leaves the order of argument evaluation open: never put two loads, stores or barriers whose
// order matters in one expression.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace jitattn::tile {

enum class Scalar : uint8_t { kBool, kI8, kI16, kI32, kI64, kF16, kBF16, kF32, kF64, kPointer };

struct Type {
  Scalar scalar = Scalar::kI32;
  int lanes = 1;
  int address_space = 0;

  bool is_integer() const { return scalar <= Scalar::kI64; }
  bool is_float() const { return !is_integer() && scalar != Scalar::kPointer; }
  int bytes() const;
  Type With(Scalar other) const { return {other, lanes}; }
  bool operator==(const Type&) const = default;
};

inline constexpr Type kBool{Scalar::kBool};
inline constexpr Type kI32{Scalar::kI32};
inline constexpr Type kI64{Scalar::kI64};
inline constexpr Type kF32{Scalar::kF32};
inline constexpr int kWordBytes = 4;  // Of an i32 or an f32.

// A scalar or a SIMD vector. Mixed operands widen to the larger integer and to the vector. Integer
// constants fold, so code can ask whether an extent is static.
class Expr {
 public:
  Expr() = default;
  Expr(int value) : Expr(Constant(kI32, value)) {}
  Expr(int64_t value) : Expr(Constant(kI64, value)) {}
  Expr(float value);
  Expr(Type type, void* handle) : type_(type), handle_(handle) {}
  // Every lane holds these bits.
  static Expr Constant(Type type, int64_t bits);

  Type type() const { return type_; }
  void* handle() const { return handle_; }
  int64_t constant_bits() const { return bits_; }
  // The value of an integer or boolean constant.
  std::optional<int64_t> known() const;

 private:
  Type type_;
  void* handle_ = nullptr;  // An mlir::Value, or null for a constant.
  int64_t bits_ = 0;
};

Expr Bool(bool value);

// Integers are signed.
Expr operator+(const Expr& a, const Expr& b);
Expr operator-(const Expr& a, const Expr& b);
Expr operator*(const Expr& a, const Expr& b);
Expr operator&(const Expr& a, const Expr& b);
Expr operator|(const Expr& a, const Expr& b);
Expr operator^(const Expr& a, const Expr& b);
Expr operator<<(const Expr& a, const Expr& b);
// These three treat integers as unsigned.
Expr operator/(const Expr& a, const Expr& b);
Expr operator%(const Expr& a, const Expr& b);
Expr operator>>(const Expr& a, const Expr& b);

// False for NaN, except for !=.
Expr operator<(const Expr& a, const Expr& b);
Expr operator<=(const Expr& a, const Expr& b);
Expr operator>(const Expr& a, const Expr& b);
Expr operator>=(const Expr& a, const Expr& b);
Expr operator==(const Expr& a, const Expr& b);
Expr operator!=(const Expr& a, const Expr& b);
Expr IsNan(const Expr& a);
Expr Not(const Expr& condition);

Expr Select(const Expr& condition, const Expr& yes, const Expr& no);
// Of floats, these give `b` if either is NaN.
Expr Min(const Expr& a, const Expr& b);
Expr Max(const Expr& a, const Expr& b);
Expr Abs(const Expr& a);
// Fused where the hardware can. Nothing else is ever fused or reassociated.
Expr Fma(const Expr& a, const Expr& b, const Expr& c);

// Keeps the value: integers sign-extend and floats round. A float that becomes an integer must fit.
Expr Cast(const Expr& a, Scalar to);
Expr ZeroExtend(const Expr& a, Scalar to);
Expr Bitcast(const Expr& a, Type to);

Expr Splat(const Expr& a, int lanes);
Expr MakeVector(const std::vector<Expr>& lanes);
Expr Lane(const Expr& vector, int index);
// first, first + step and so on. One lane is a scalar.
Expr Ramp(int lanes, int first = 0, int step = 1);
// `count` lanes from `first`, and the reverse, for a power of two of equal pieces.
Expr LanesOf(const Expr& vector, int first, int count);
Expr Concatenate(std::vector<Expr> pieces);

Expr Advance(const Expr& pointer, const Expr& bytes);
// `alignment` defaults to one lane's size.
Expr Load(Type type, const Expr& pointer, int alignment = 0);
// From memory that no kernel of this launch writes, so the load may move and be shared.
Expr LoadConstant(Type type, const Expr& pointer);
void Store(const Expr& value, const Expr& pointer, int alignment = 0);

}  // namespace jitattn::tile
