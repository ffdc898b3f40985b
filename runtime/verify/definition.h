#pragma once

#include <optional>
#include <vector>

#include "runtime/verify/attention_inputs.h"

namespace jitattn {

// Attention's scores, one at a time and in float64. It ignores DeviceCode.
class Definition {
 public:
  explicit Definition(const AttentionInputs& inputs);

  struct Score {
    double value;      // -inf if it is hidden.
    double slope = 0;  // By q . k.
  };
  Score ScoreAt(int64_t b, int64_t h, int64_t i, int64_t j) const;
  struct Softmax {
    std::vector<double> scores;
    double lse;
  };
  Softmax SoftmaxAt(int64_t b, int64_t h, int64_t i) const;
  // -inf unless the row goes on from a prefix, which a sample makes up and gives no keys.
  double PrefixLse(const Index& query) const;
  // d_out . out - d_lse
  double Delta(const Index& query) const;
  bool Keeps(int64_t b, int64_t h, int64_t i, int64_t j) const;
  // What a row's sum of values is multiplied by.
  double Gain(int64_t b, int64_t h) const;
  double Dot(Operand left, const Index& row, Operand right, const Index& other) const;

 private:
  double PerHead(Operand operand, int64_t b, int64_t h, double otherwise) const;

  const AttentionInputs& inputs_;
  const Attention& problem_;
  std::optional<attn::Interpreter> score_mod_;
  std::optional<attn::Interpreter> slope_;
  std::optional<attn::Interpreter> mask_mod_;
};

}  // namespace jitattn
