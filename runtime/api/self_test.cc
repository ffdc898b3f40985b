#include "runtime/api/self_test.h"

#include <cmath>

#include "autotune/models/model.h"
#include "compiler/compile.h"
#include "runtime/call/attention_call.h"

namespace jitattn {

void RunSelfTest(Device& device, DLDevice memory) {
  // The second query weighs the values 1 to 3.
  using Column = std::array<float, 2>;
  const std::array<Column, 4> given = {{{0, 1}, {0, std::log(3.0F)}, {4, 8}, {0, 0}}};
  const Column expected = {6, 7};

  const std::unique_ptr<Workbench> bench = device.OpenWorkbench(nullptr);
  std::array<int64_t, 4> shape = {1, 1, 2, 1};
  std::array<DeviceMemory, 4> arrays;
  std::array<DLTensor, 4> tensors{};
  for (size_t i = 0; i < given.size(); ++i) {
    arrays[i] = bench->Allocate(sizeof(Column));
    bench->Upload(arrays[i].get(), given[i].data(), sizeof(Column));
    tensors[i] = {arrays[i].get(), memory, 4, {kDLFloat, 32, 1}, shape.data()};
  }
  const auto& [q, k, v, out] = tensors;
  AttentionCall call({.q = &q, .k = &k, .v = &v, .out = &out});
  const Target& target = device.target();
  call.NoteAlignment(target);
  const Blueprint blueprint = Ranked(call.problem(), device.model(), target).front();
  const auto kernel = device.Load(Compile(Module(call.problem()), blueprint, target));
  kernel->Launch(call.problem(), call.args(), bench->queue());

  Column got{};
  bench->Download(got.data(), out.data, sizeof got);
  for (size_t i = 0; i < got.size(); ++i) {
    if (!(std::abs(got[i] - expected[i]) < 1e-3F))
      Fail(Fault::kDevice, "a test kernel gave {}, not {}", got[i], expected[i]);
  }
}

}  // namespace jitattn
