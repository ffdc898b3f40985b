// Checks, while compiling, that the options and the C struct agree.
#include "runtime/options/options.h"

#include <vector>

namespace jitattn::options {
namespace {

using C = jitattn_attention_args;

constexpr std::tuple kNotOptions(&C::struct_size, &C::stream, &C::reserved, &C::reserved2,
                                 &C::lend_workspace, &C::lender);

struct Claims {
  size_t bytes = 0;
  bool repeat = false;
};

constexpr Claims CountClaims() {
  const C args{};
  Claims claims;
  std::vector<const void*> claimed;
  const auto claim = [&]<typename T>(CField<T> field) {
    if (field == nullptr) return;
    const void* address = static_cast<const void*>(&(args.*field));
    claims.repeat |= std::ranges::count(claimed, address) > 0;
    claims.bytes += sizeof(T);  // NOLINT(bugprone-sizeof-expression): some fields are pointers.
    claimed.push_back(address);
  };
  const auto claim_all = [&](auto... fields) { (claim(fields), ...); };
  std::apply(claim_all, kNotOptions);
  for (const Option& option : kAll)
    std::visit([&](const auto& form) { std::apply(claim_all, form.fields()); }, option.form);
  return claims;
}

static_assert(!CountClaims().repeat, "two options claim one field of jitattn_attention_args");
static_assert(CountClaims().bytes == sizeof(C),
              "jitattn_attention_args has padding, or a field that no option of kAll claims");
static_assert(std::ranges::all_of(kAll,
                                  [](const Option& option) {
                                    return &kAll[IndexOf(option.name)] == &option;
                                  }),
              "two options have one name");

}  // namespace
}  // namespace jitattn::options
