// Holds a call, a problem's text, its key and a plan to what runtime/options/options.h declares.
#include "runtime/options/options.h"

#include <deque>
#include <jitattn/jitattn.hpp>

#include "ir/problem/key.h"
#include "ir/problem/problem_text.h"
#include "runtime/call/attention_call.h"
#include "support/error.h"
#include "tests/unit/testing.h"

namespace jitattn {
namespace {

using ::testing::Contains;

// Gives an option a value that is not its default, and says whether it did. The text and the key of
// a tensor come from its operand, and the forms that are left set nothing of a problem.
struct SetSample {
  AttentionArgs& args;
  const DLTensor* blocks = nullptr;  // K or V in q8_0.

  bool operator()(const options::Number& form) const {
    if (form.is_given != nullptr) args.*form.is_given = 1;
    return Set(form.value, 0.75);
  }
  bool operator()(const options::Count& form) const { return Set(form.value, 37); }
  bool operator()(const options::Flag& form) const { return Set(form.value, 1); }
  bool operator()(const options::Choice& form) const {
    if (form.value == &jitattn_attention_args::k_format) args.k = blocks;
    if (form.value == &jitattn_attention_args::v_format) args.v = blocks;
    return Set(form.value, 1);
  }
  bool operator()(const options::Position& form) const {
    return Set(form.is_given, 1) && Set(form.number, -3);
  }
  bool operator()(const options::Diagonal& form) const { return Set(form.value, 1); }
  bool operator()(const options::Seed& form) const { return Set(form.number, 7); }
  bool operator()(const options::Modifier& form) const {
    const bool is_score = form.expression == &jitattn_attention_args::score_mod;
    return Set(form.expression, is_score ? "score * 2" : "kv < 3");
  }
  bool operator()(const options::Window& form) const {
    return Set(form.is_given, 1) && Set(form.left, 3) && Set(form.right, 2);
  }
  bool operator()(const options::Tensor& /*form*/) const { return false; }
  bool operator()(const options::Factor& /*form*/) const { return false; }
  bool operator()(const options::Tables& /*form*/) const { return false; }
  bool operator()(const options::BlueprintText& /*form*/) const { return false; }
  bool operator()(const options::Output& /*form*/) const { return false; }
  bool operator()(const options::OutputDType& /*form*/) const { return false; }
  bool operator()(const options::PythonFlag& /*form*/) const { return false; }

  bool Set(auto field, auto value) const {
    args.*field = value;
    return true;
  }
};

std::string BytesOf(const AttentionKernelArgs& args) {
  return {reinterpret_cast<const char*>(&args), sizeof args};
}

bool AreAlike(const AttentionCall& a, const AttentionCall& b) {
  return a.attention() == b.attention() &&
         BytesOf(a.attention_args()) == BytesOf(b.attention_args());
}

class OptionsTest : public ::testing::Test {
 protected:
  AttentionArgs Plain() {
    AttentionArgs args;
    args.q = args.k = args.v = args.out = Tensor({2, 2, 40, 32});
    return args;
  }

  const DLTensor* Blocks() { return Tensor({2, 2, 40, 34}, kDLUInt); }

  // Some options act only with dropout, or on a ragged and paged batch.
  std::vector<AttentionArgs> Settings() {
    AttentionArgs dropping = Plain();
    dropping.dropout_p = 0.5;
    AttentionArgs ragged;
    ragged.q = ragged.out = Tensor({40, 2, 8});
    ragged.k = ragged.v = Tensor({4, 16, 2, 8});
    ragged.cu_seqlens_q = Tensor({5}, kDLInt);
    ragged.kv_lengths = Tensor({4}, kDLInt);
    ragged.page_table = Tensor({4, 9}, kDLInt);
    return {Plain(), dropping, ragged};
  }

 private:
  // No test reads its data.
  const DLTensor* Tensor(std::vector<int64_t> extents, uint8_t code = kDLFloat) {
    std::vector<int64_t>& shape = shapes_.emplace_back(std::move(extents));
    return &tensors_.emplace_back(
        DLTensor{data_.data(),
                 {kDLCPU, 0},
                 static_cast<int>(shape.size()),
                 {code, static_cast<uint8_t>(code == kDLUInt ? 8 : 32), 1},
                 shape.data()});
  }

  std::vector<float> data_ = std::vector<float>(2048);
  std::deque<std::vector<int64_t>> shapes_;
  std::deque<DLTensor> tensors_;
};

TEST_F(OptionsTest, EachKeyIsOneOfTheProblemsText) {
  for (const options::Option& option : options::kAll) {
    if (option.key.empty()) continue;
    EXPECT_THAT(ProblemKeys(), Contains(std::string(option.key))) << option.name;
  }
}

TEST_F(OptionsTest, OneWithAKeyChangesTheTextTheTuningKeyAndThePlan) {
  const AttentionCall without(Plain());
  for (const options::Option& option : options::kAll) {
    AttentionArgs args = Plain();
    if (option.key.empty() || !std::visit(SetSample{args, Blocks()}, option.form)) continue;
    SCOPED_TRACE(option.name);
    const AttentionCall with(args);
    const std::string text = ToText(with.problem());
    EXPECT_THAT(text, HasSubstr(Format(",{}=", option.key)));
    EXPECT_TRUE(ParseProblem(text) == with.problem()) << text;
    EXPECT_NE(ToText(KeyOf(with.problem())), ToText(KeyOf(without.problem())));
    EXPECT_TRUE(with.FitsKernelOf(with.attention()));
    EXPECT_FALSE(with.FitsKernelOf(without.attention()));
    EXPECT_FALSE(without.FitsKernelOf(with.attention()));
  }
}

TEST_F(OptionsTest, OneWithoutAKeyReachesTheLaunchAndKeepsTheKernel) {
  for (const options::Option& option : options::kAll) {
    AttentionArgs scratch;
    if (!option.key.empty() || !std::visit(SetSample{scratch}, option.form)) continue;
    SCOPED_TRACE(option.name);
    bool acts = false;
    for (AttentionArgs args : Settings()) {
      if (option.name == "shared_prefix" && args.page_table == nullptr) continue;
      const AttentionCall without(args);
      ASSERT_TRUE(AreAlike(without, AttentionCall(args)));
      std::visit(SetSample{args}, option.form);
      const AttentionCall with(args);
      EXPECT_TRUE(with.FitsKernelOf(without.attention()));
      acts |= !AreAlike(with, without);
    }
    EXPECT_TRUE(acts) << "AttentionCall does not read it";
  }
}

}  // namespace
}  // namespace jitattn
