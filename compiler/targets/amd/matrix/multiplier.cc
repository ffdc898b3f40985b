#include "compiler/targets/amd/matrix/multiplier.h"

namespace jitattn::amd {
namespace {

using tile::Expr;
using tile::Registers;

// Keeps what `change` does to the registers only if the condition holds.
void ChangeIf(const Expr& condition, Registers& registers, const std::function<void()>& change) {
  const std::vector<tile::Variable> results(registers.begin(), registers.end());
  If(condition, [&] {
    change();
    for (size_t i = 0; i < results.size(); ++i) results[i].Set(registers[i]);
  });
  registers = ValuesOf(results);
}

}  // namespace

Registers SumByHalves(std::vector<Registers> terms) {
  for (size_t half = terms.size() / 2; half > 0; half /= 2) {
    for (size_t i = 0; i < half; ++i)
      std::ranges::transform(terms[i], terms[i + half], terms[i].begin(), std::plus<Expr>());
  }
  return terms[0];
}

Multiplier::Multiplier(const MatrixPlan& plan, Side side, const Expr& start, DType of_side,
                       Registers b, DType of_b)
    : plan_(plan),
      side_(std::move(side)),
      start_(start),
      b_(std::move(b)),
      depth_(side_.rounds * plan.fragments.words()),
      strips_(std::ssize(b_) / depth_),
      instruction_(plan.fragments.Instruction(of_side, of_b, depth_)),
      rounds_a_step_(std::max(instruction_.words / plan.fragments.words(), 1)) {}

size_t Multiplier::PlaceOf(size_t index) const {
  const size_t sums = instruction_.sums;
  const size_t fanned = side_.fan * sums;
  return index / fanned * fanned + index % sums * side_.fan + index % fanned / sums;
}

std::span<Expr> Multiplier::SumsOf(Registers& c, int strip, int square) const {
  const size_t sums = instruction_.sums;
  return std::span(c).subspan((strip * side_.squares + square) * sums, sums);
}

std::span<const Expr> Multiplier::Strip(int strip) const {
  return std::span(b_).subspan(static_cast<size_t>(strip) * depth_, depth_);
}

// Reads come in batches, one ahead of the products. That hides their latency, takes one wait for
// each batch, and keeps LLVM from filling the registers with more. What has to be arranged is a
// batch by itself, and leaves its registers to the next.
void Multiplier::ForEachStep(const std::function<void(const Step&, const Registers&)>& use) const {
  std::vector<Step> steps;
  for (int round = 0; round < side_.rounds; round += rounds_a_step_) {
    for (int square = 0; square < side_.squares; square += side_.fan)
      steps.push_back({square, round});
  }
  // Only one square's chains are then live at a time.
  if (plan_.in_f32()) std::ranges::stable_sort(steps, {}, &Step::square);

  const int words = plan_.fragments.words();
  const int count = std::ssize(steps);
  const bool arranges = side_.fan > 1;
  const int batch = arranges ? 1 : std::max(plan_.words_read_at_once / (rounds_a_step_ * words), 1);
  std::vector<Registers> loaded;
  const auto load_until = [&](int end) {
    for (int i = std::ssize(loaded) / rounds_a_step_; i < std::min(end, count); ++i) {
      for (int round = 0; round < rounds_a_step_; ++round)
        loaded.push_back(side_.load(start_, steps[i].square, steps[i].round + round));
    }
  };
  for (int i = 0; i < count; ++i) {
    if (i % batch == 0) {
      load_until(i + batch);
      gcn::KeepInOrder(/*arithmetic_too=*/false);
      const int later = arranges ? 0 : std::clamp(count - i - batch, 0, batch);
      load_until(i + batch + later);
      gcn::AwaitLds(later * rounds_a_step_ * side_.reads);
      gcn::KeepInOrder(/*arithmetic_too=*/arranges);
    }
    std::vector<Registers> squares(side_.fan);
    for (int round = 0; round < rounds_a_step_; ++round) {
      const Registers all = side_.arrange(loaded[i * rounds_a_step_ + round]);
      for (size_t word = 0; word < all.size(); ++word) squares[word / words].push_back(all[word]);
    }
    if (arranges) {
      gcn::KeepInOrder(/*arithmetic_too=*/true);
      load_until(i + 2);
      gcn::KeepInOrder(/*arithmetic_too=*/false);
    }
    for (int n = 0; n < side_.fan; ++n) use({steps[i].square + n, steps[i].round}, squares[n]);
  }
}

void Multiplier::Accumulate(Registers& c, const Step& step, const Registers& a) const {
  const size_t first = static_cast<size_t>(step.round) * plan_.fragments.words();
  const size_t words = instruction_.words;
  for (int strip = 0; strip < strips_; ++strip) {
    for (size_t word = 0; word < a.size(); word += words) {
      instruction_.Accumulate(SumsOf(c, strip, step.square), std::span(a).subspan(word, words),
                              Strip(strip).subspan(first + word, words));
    }
  }
}

// Each starts from zero, since a long chain of multiply-adds would lose more than f32's rule
// allows.
void Multiplier::AddInChains(Registers& c, int chains) const {
  std::vector<Registers> parts(chains, Registers(c.size(), 0.0F));
  ForEachStep([&](const Step& step, const Registers& a) {
    Accumulate(parts[step.round % chains], step, a);
    if (step.round + 1 < side_.rounds) return;
    for (int strip = 0; strip < strips_; ++strip) {
      std::vector<Registers> terms;
      for (Registers& part : parts) {
        const std::span<Expr> term = SumsOf(part, strip, step.square);
        terms.emplace_back(term.begin(), term.end());
      }
      const std::span<Expr> sums = SumsOf(c, strip, step.square);
      std::ranges::transform(sums, SumByHalves(terms), sums.begin(), std::plus<Expr>());
    }
  });
}

Registers Multiplier::AddTo(Registers c, Summed summed) const {
  if (plan_.in_f32()) {
    AddInChains(c, summed == kOverColumns ? kChains / plan_.blueprint.slices : 1);
    return c;
  }
  Registers squares(c.size());
  for (size_t i = 0; i < c.size(); ++i) squares[i] = c[PlaceOf(i)];
  std::vector<SubnormalWatch> watches;
  if (plan_.flushes()) watches.assign(side_.squares, SubnormalWatch());
  ForEachStep([&](const Step& step, const Registers& a) {
    if (plan_.flushes()) watches[step.square].See(a);
    Accumulate(squares, step, a);
  });
  if (plan_.flushes()) RestoreFlushed(watches, squares, summed);
  for (size_t i = 0; i < c.size(); ++i) c[PlaceOf(i)] = squares[i];
  return c;
}

void Multiplier::RestoreFlushed(const std::vector<SubnormalWatch>& watches, Registers& c,
                                Summed summed) const {
  const auto square = [&](int n) {
    // Read anew, so that the usual path keeps none of it in registers.
    const Expr from = gcn::Opaque(start_);
    Registers a;
    for (int round = 0; round < side_.rounds; ++round)
      std::ranges::copy(side_.Read(from, n, round), std::back_inserter(a));
    return a;
  };
  const auto add = [&](int m, int n, const Registers& a, Part of_a, Part of_b) {
    AddPartialProduct(instruction_, SumsOf(c, m, n), a, of_a, Strip(m), of_b);
  };
  // All before the first branch, or LLVM would keep the words and watch them after it.
  Registers seen;
  std::ranges::transform(watches, std::back_inserter(seen), &SubnormalWatch::SawAny);
  for (int n = 0; n < side_.squares; ++n) {
    ChangeIf(seen[n], c, [&] {
      const Registers a = square(n);
      for (int m = 0; m < strips_; ++m) add(m, n, a, Part::kSubnormal, Part::kNormal);
    });
  }
  // With their gain, weights that are still subnormal are too small for plain f16 to hold.
  if (summed == kOverRows && !plan_.streams_left_side) return;
  for (int m = 0; m < strips_; ++m) {
    SubnormalWatch watch;
    watch.See(Strip(m));
    ChangeIf(watch.SawAny(), c, [&] {
      for (int n = 0; n < side_.squares; ++n) {
        const Registers a = square(n);
        for (const Part of_a : {Part::kNormal, Part::kSubnormal})
          add(m, n, a, of_a, Part::kSubnormal);
      }
    });
  }
}

}  // namespace jitattn::amd
