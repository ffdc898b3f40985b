#include "support/stack.h"

#include <array>
#include <memory>
#include <thread>

#include "ir/term/term.h"
#include "runtime/devices/threads.h"
#include "support/error.h"
#include "testing.h"

namespace jitattn {
namespace {

// Takes a kilobyte of stack for each level.
int Descend(int levels, const std::function<void()>& at_the_bottom) {
  std::array<volatile char, 1024> room{};
  room[0] = 1;
  if (levels > 1) return Descend(levels - 1, at_the_bottom) + room[0];
  at_the_bottom();
  return room[0];
}

TEST(OnLargeStack, CarriesResultsAndExceptionsOnTheSameThread) {
  pthread_attr_t small;
  pthread_attr_init(&small);
  pthread_attr_setstacksize(&small, 64 << 10);
  const auto body = [](void*) -> void* {
    const auto here = std::this_thread::get_id();
    const auto nested = [&] { EXPECT_EQ(OnLargeStack(std::this_thread::get_id), here); };
    EXPECT_EQ(ErrorOf([] { OnLargeStack([] { Descend(2000, [] { Refuse("deep"); }); }); }), "deep");
    EXPECT_EQ(*OnLargeStack([&] { return std::make_unique<int>(Descend(2000, nested)); }), 2000);
    EXPECT_EQ(ErrorOf([] { Descend(3, [] { Refuse("home"); }); }), "home");
    return nullptr;
  };
  pthread_t handle{};
  ASSERT_EQ(pthread_create(&handle, &small, body, nullptr), 0);
  pthread_attr_destroy(&small);
  Thread(handle).join();
}

TEST(Term, OneOfAnyDepthIsWalkedAndFreedWithoutRecursion) {
  constexpr int kDepth = 300'000;
  attn::Term term = attn::Input::kScore;
  for (int i = 0; i < kDepth; ++i) term = attn::Make(attn::Kind::kSin, {term});
  EXPECT_EQ(attn::PartsOf({term}).size(), kDepth + 1);
}

}  // namespace
}  // namespace jitattn
