// Vector instructions that treat each lane alike. One is given as a function of a lane's operands;
// its types say how wide they are, and this file does the modifiers, SDWA, DPP, halves of registers
// and EXEC.

#pragma once

#include <bit>
#include <type_traits>
#include <utility>

#include "tools/simulator/gcn/decoder.h"
#include "tools/simulator/gcn/wave.h"

namespace jitattn::sim::gcn {

using u16 = uint16_t;
using i16 = int16_t;
using u32 = uint32_t;
using i32 = int32_t;
using u64 = uint64_t;
using i64 = int64_t;

// A result that also sets the lane's bit in a scalar pair.
template <typename T>
struct Carried {
  T value;
  bool carry;
};

struct Half {
  static Half Of(double value) { return {static_cast<u16>(EncodeFloat(value, kFloat16))}; }
  float value() const { return Float16ToFloat(bits); }

  u16 bits;
};

// One operand in every lane.
struct Source {
  // Leaves it in `spare` unless it is a vector register as it stands. A width of 1 is a lane mask.
  const Row* Read(Wave& wave, std::array<Row, 2>& spare) const;

  Operand operand;
  int width = 32;
  int first_bit = 0;  // Of the part that SDWA or op_sel picks.
  int bits = 32;
};

// Each operand is one row, or two for 64 bits. The result's third row has the carries.
using Inputs = std::array<const Row*, 4>;
using Outputs = std::array<Row, 3>;
using LaneFunction = BasicOperation<const Wave&, const Inputs&, Outputs&>;

struct LaneShape {
  std::vector<int> widths;  // Of the operands.
  int result_width;
  bool carries;
  bool reads_result;  // The destination is the last operand too.
  std::string_view category;
  bool can_clamp = false;  // Its result is an f32.
};

Instruction DecodeLanewise(Statement& statement, const LaneShape& shape, LaneFunction function);

namespace lanewise {

template <typename T>
constexpr int kWidth = std::is_same_v<T, bool> ? 1 : 8 * sizeof(T);
template <typename T>
constexpr int kWidth<Carried<T>> = kWidth<T>;

template <typename T>
T Get(const Row* rows, int lane) {
  if constexpr (sizeof(T) == 8) {
    return std::bit_cast<T>(rows[0][lane] | u64{rows[1][lane]} << 32);
  } else if constexpr (sizeof(T) == 4) {
    return std::bit_cast<T>(rows[0][lane]);
  } else if constexpr (sizeof(T) == 2) {
    return std::bit_cast<T>(static_cast<u16>(rows[0][lane]));
  } else {
    return rows[0][lane] != 0;
  }
}

template <typename T>
void Put(Outputs& rows, int lane, T value) {
  if constexpr (requires { value.carry; }) {
    Put(rows, lane, value.value);
    rows[2][lane] = value.carry;
  } else if constexpr (sizeof(T) == 8) {
    rows[0][lane] = std::bit_cast<u64>(value);
    rows[1][lane] = std::bit_cast<u64>(value) >> 32;
  } else if constexpr (sizeof(T) == 4) {
    rows[0][lane] = std::bit_cast<u32>(value);
  } else if constexpr (sizeof(T) == 2) {
    rows[0][lane] = std::bit_cast<u16>(value);
  } else {
    rows[2][lane] = value;
  }
}

template <typename Function, typename Result, typename... Operands>
LaneFunction OverLanes(Function function, Result (Function::* /*call*/)(Operands...) const) {
  return [function](const Wave& wave, const Inputs& inputs, Outputs& __restrict outputs) {
    [&]<size_t... kIndex>(std::index_sequence<kIndex...>) __attribute__((always_inline)) {
      constexpr int kStep = 32;
      const int lanes = wave.lanes;
      for (int first = 0; first < lanes; first += kStep) {
        for (int lane = first; lane < first + kStep; ++lane) {
          Put(outputs, lane, function(Get<Operands>(inputs[kIndex], lane)...));
        }
      }
    }(std::index_sequence_for<Operands...>());
  };
}

template <typename T>
constexpr bool kCarries = false;
template <typename T>
constexpr bool kCarries<Carried<T>> = true;

template <typename Function, typename Result, typename... Operands>
LaneShape ShapeOf(Result (Function::* /*call*/)(Operands...) const) {
  return {.widths = {kWidth<Operands>...},
          .result_width = kWidth<Result>,
          .carries = kCarries<Result>,
          .can_clamp = std::is_same_v<Result, float>};
}

}  // namespace lanewise

template <typename Function>
LaneFunction OverLanes(Function function) {
  return lanewise::OverLanes(function, &Function::operator());
}

enum class Destination { kWritten, kAlsoRead };

// Adds the instructions of one class.
struct Family {
  template <typename Function>
  void operator()(const std::string& opcode, Function function,
                  Destination destination = Destination::kWritten) const {
    Add(opcode, lanewise::ShapeOf(&Function::operator()), destination,
        [function] { return OverLanes(function); });
  }

  // With the clamp modifier, the second function stands for the first.
  template <typename Function, typename Clamped>
  void Saturating(const std::string& opcode, Function function, Clamped clamped) const {
    LaneShape shape = lanewise::ShapeOf(&Function::operator());
    shape.category = category;
    decoders["v_" + opcode] = [=](Statement& statement, const Chip&) {
      return DecodeLanewise(statement, shape,
                            statement.Take("clamp") ? OverLanes(clamped) : OverLanes(function));
    };
  }

  // The same on each half of a pair of f32 or of 16-bit values.
  template <typename Function>
  void Packed(const std::string& opcode, Function function) const {
    AddPacked(opcode, lanewise::ShapeOf(&Function::operator()),
              [function] { return OverLanes(function); });
  }

  void Add(const std::string& opcode, LaneShape shape, Destination destination,
           const std::function<LaneFunction()>& make) const;
  void AddPacked(const std::string& opcode, const LaneShape& shape,
                 const std::function<LaneFunction()>& make) const;

  Decoders& decoders;
  std::string_view category;
};

}  // namespace jitattn::sim::gcn
