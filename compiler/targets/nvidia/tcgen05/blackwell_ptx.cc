#include "compiler/targets/nvidia/tcgen05/blackwell_ptx.h"

#include <bit>

#include "compiler/tile/control_flow.h"
#include "support/text.h"

namespace jitattn::nvidia::ptx {
namespace {

// One instruction moves a power of two of columns.
void ForEachRun(int count, const std::function<void(int first, int size)>& move) {
  constexpr unsigned kLongest = 32;
  for (int first = 0; first < count;) {
    const int size = std::min(std::bit_floor(static_cast<unsigned>(count - first)), kLongest);
    move(std::exchange(first, first + size), size);
  }
}

int InstructionDescriptor(const TensorProduct& shape) {
  constexpr int kSumsInF32 = 1 << 4;
  const auto code = [](DType dtype) {
    return dtype == DType::kBF16 || dtype == DType::kE5M2 ? 1 : 0;
  };
  return kSumsInF32 | code(shape.left) << 7 | code(shape.right) << 10 |
         (shape.transposes_left ? 1 : 0) << 15 | (shape.transposes_right ? 1 : 0) << 16 |
         shape.columns / 8 << 17 | kTensorLanes / 16 << 24;
}

}  // namespace

void AllocateColumns(const Expr& shared, int columns) {
  Emit(Format("tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [$0], {};", columns), {},
       {shared});
  Emit("tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned;", {}, {});
}

void FreeColumns(const Expr& address, int columns) {
  Emit(Format("tcgen05.dealloc.cta_group::1.sync.aligned.b32 $0, {};", columns), {}, {address});
}

std::vector<Expr> LoadColumns(const Expr& address, int count) {
  std::vector<Expr> values;
  ForEachRun(count, [&](int first, int size) {
    const std::string text = Format("tcgen05.ld.sync.aligned.32x32b.x{0}.b32 {1}, [${0} + {2}];",
                                    size, OperandList(0, size), first);
    std::ranges::copy(Emit(text, std::vector(size, tile::kF32), {address}),
                      std::back_inserter(values));
  });
  Emit("tcgen05.wait::ld.sync.aligned;", {}, {});
  return values;
}

void StoreColumns(const Expr& address, std::span<const Expr> words) {
  ForEachRun(words.size(), [&](int first, int size) {
    std::vector<Expr> operands = {address};
    std::ranges::copy(words.subspan(first, size), std::back_inserter(operands));
    Emit(Format("tcgen05.st.sync.aligned.32x32b.x{}.b32 [$0 + {}], {};", size, first,
                OperandList(1, size)),
         {}, operands);
  });
}

void WaitForStoredColumns() { Emit("tcgen05.wait::st.sync.aligned;", {}, {}); }

void FenceBeforeSync() { Emit("tcgen05.fence::before_thread_sync;", {}, {}); }
void FenceAfterSync() { Emit("tcgen05.fence::after_thread_sync;", {}, {}); }

void IfElected(const std::function<void()>& body) {
  If(Emit("elect.sync $0|$1, -1;", {tile::kI32, tile::kBool}, {})[1], body);
}

void IssueProduct(const TensorProduct& shape, const Expr& sums, const TensorLeftSide& left,
                  const Descriptor& right, const Expr& keeps) {
  // A matrix descriptor is otherwise Hopper's.
  constexpr int64_t kVersion = int64_t{1} << 46;
  const auto* shared = std::get_if<Descriptor>(&left);
  std::string text = "{\n\t.reg .b64 left, right;\n\t";
  if (shared != nullptr) text += SumOfDescriptor("left", 1, shared->fields | kVersion);
  text += SumOfDescriptor("right", 2, right.fields | kVersion);
  text += Format("tcgen05.mma.cta_group::1.kind::{} [$0], {}, right, $3, $4;\n\t}}",
                 IsFp8(shape.left) ? "f8f6f4" : "f16", shared != nullptr ? "left" : "[$1]");
  Emit(text, {},
       {sums, shared != nullptr ? shared->start : std::get<Expr>(left), right.start,
        InstructionDescriptor(shape), keeps});
}

void ArriveAfterProducts(const Expr& mbarrier) {
  IfElected([&] {
    Emit("tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [$0];", {},
         {mbarrier});
  });
}

}  // namespace jitattn::nvidia::ptx
