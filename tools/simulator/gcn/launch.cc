#include "tools/simulator/gcn/launch.h"

#include <algorithm>
#include <random>

#include "tools/simulator/gcn/wave.h"

namespace jitattn::sim::gcn {
namespace {

// Between host addresses and device ones.
constexpr uint64_t kArgumentsAddress = uint64_t{0x80} << 40;

uint32_t SmallestLdsAccess(const Kernel& kernel) {
  return std::ranges::min_element(kernel.code, {}, &Instruction::smallest_lds_access)
      ->smallest_lds_access;
}

class GridRunner {
 public:
  GridRunner(const Kernel& kernel, const Launch& launch, const Schedule& schedule,
             const AddressSpace& global, std::span<Counters> counters)
      : kernel_(kernel),
        launch_(launch),
        schedule_(schedule),
        threads_(Volume(launch.block)),
        lanes_(kernel.chip.lanes()),
        wave_count_((threads_ + lanes_ - 1) / lanes_),
        arguments_(launch.parameters),
        block_{kernel,
               global,
               {},
               {0, kernel.static_lds_bytes + launch.dynamic_shared_bytes, SmallestLdsAccess(kernel),
                wave_count_, kernel.source},
               counters},
        random_(schedule.seed) {
    // The compiler may widen a load of the last argument.
    arguments_.resize((arguments_.size() + 63) / 64 * 64, std::byte{kPoisonByte});
    block_.arguments = {kArgumentsAddress, kArgumentsAddress + arguments_.size(),
                        arguments_.data()};
    waves_.reserve(wave_count_);
    for (int index = 0; index < wave_count_; ++index) {
      order_.push_back(&waves_.emplace_back(
          Wave{.block = block_, .index = index, .waits = Waits(block_.lds.races().NewChannel())}));
    }
  }

  // Each round takes every wave to its next barrier or its end.
  void RunBlock(Dim3 index) {
    block_index_ = index;
    block_.lds.StartBlock();
    for (Wave& wave : waves_) Restart(wave);
    for (bool at_barrier = true; at_barrier;) {
      std::ranges::shuffle(order_, random_);
      for (bool is_polling = true; is_polling;) {
        is_polling = false;
        for (Wave* wave : order_) {
          RunUntilItWaits(*wave);
          is_polling |= wave->state == Wave::State::kPolling;
        }
      }
      at_barrier = false;
      for (Wave& wave : waves_) {
        if (wave.state == Wave::State::kEnded) continue;
        block_.lds.races().Acquire(wave.index, block_.barrier);
        wave.state = Wave::State::kRunning;
        at_barrier = true;
      }
    }
  }

 private:
  void Restart(Wave& wave) const {
    wave.state = Wave::State::kRunning;
    wave.pc = wave.jumps = 0;
    wave.saturates_conversions = false;
    wave.has_signalled = false;
    wave.polls = {};
    wave.alu_hazards = {};
    wave.waits.Reset();
    wave.scoreboard.Reset();
    wave.private_memory.assign(kernel_.private_bytes * lanes_, std::byte{kPoisonByte});
    wave.scalars.fill(kPoisonWord);
    for (int number = kFirstVgpr; number < kRegisters; ++number) {
      const bool has_upper_half =
          number < kFirstAgpr && kernel_.registers[kRegisters + number - kFirstVgpr];
      if (kernel_.registers[number] || has_upper_half) wave.Vector(number).fill(kPoisonWord);
    }
    wave.SetPair(kExec, wave.all_lanes >> std::max((wave.index + 1) * lanes_ - threads_, 0));
    for (int lane = 0; lane < lanes_; ++lane) {
      const Dim3 thread = Unflatten(wave.index * lanes_ + lane, launch_.block);
      wave.Vector(kFirstVgpr)[lane] = thread[0] | thread[1] << 10 | thread[2] << 20;
    }
    SetUpScalars(wave);
  }

  // In the order of the kernel descriptor's bits. Arguments are never preloaded, which leaves that
  // to the prologue that compilers keep for older firmware.
  void SetUpScalars(Wave& wave) const {
    const auto has = [](uint32_t word, int bit) { return (word >> bit & 1) != 0; };
    int next = 0;
    if (has(kernel_.properties, 0)) {
      std::ranges::copy(std::array{0u, 0u, ~0u, kAddsLaneIndex}, wave.scalars.begin());
      next += 4;
    }
    next += 2 * (has(kernel_.properties, 1) + has(kernel_.properties, 2));
    if (has(kernel_.properties, 3)) wave.SetPair(next, kArgumentsAddress);

    if (kernel_.chip.rdna >= 4) return SetUpTrapRegisters(wave);

    next = kernel_.resource_word_2 >> 1 & 31;
    for (int axis = 0; axis < 3; ++axis) {
      if (has(kernel_.resource_word_2, 7 + axis)) wave.scalars[next++] = block_index_[axis];
    }
    next += has(kernel_.resource_word_2, 10);
    // The wave's offset in private memory, where that is reached through a buffer.
    if (has(kernel_.resource_word_2, 0) && has(kernel_.properties, 0)) wave.scalars[next] = 0;
  }

  // RDNA4 guide, section 3.5.3.4.
  void SetUpTrapRegisters(Wave& wave) const {
    const bool has_y_or_z = (kernel_.resource_word_2 >> 8 & 3) != 0;
    if (has_y_or_z) wave.scalars[kFirstTtmp + 7] = block_index_[1] | block_index_[2] << 16;
    wave.scalars[kFirstTtmp + 8] = (has_y_or_z ? 1 << 30 : 0) | wave.index << 25;
    wave.scalars[kFirstTtmp + 9] = block_index_[0];
  }

  void RunUntilItWaits(Wave& wave) const {
    if (wave.state == Wave::State::kPolling) wave.state = Wave::State::kRunning;
    try {
      while (wave.state == Wave::State::kRunning) {
        const Instruction& instruction = kernel_.code[wave.pc];
        wave.waits.Check(wave, instruction);
        if (kernel_.chip.rdna > 0) {
          wave.alu_hazards.Issue(kernel_, wave.pc);
        } else {
          wave.scoreboard.Issue(kernel_, wave.pc);
        }
        ++wave.counters().executed;
        wave.next_pc = wave.pc + 1;
        instruction.run(wave);
        if (instruction.queue != Queue::kNone) wave.waits.Issue(wave);
        if (wave.jumps > schedule_.max_jumps) {
          throw Fault(FaultKind::kDeadlock, 0,
                      "still running after " + std::to_string(wave.jumps) + " branches");
        }
        if (wave.next_pc >= kernel_.code.size()) {
          if (wave.state == Wave::State::kEnded) return;
          throw Fault(FaultKind::kIllegalOperand, 0, "the wave leaves the kernel's code");
        }
        wave.pc = wave.next_pc;
      }
    } catch (const Fault& fault) {
      throw fault.At(kernel_.source[wave.pc], block_index_,
                     Unflatten(wave.index * lanes_ + fault.lane(), launch_.block));
    }
  }

  const Kernel& kernel_;
  const Launch& launch_;
  const Schedule& schedule_;
  const int threads_;
  const int lanes_;
  const int wave_count_;
  std::vector<std::byte> arguments_;
  Block block_;
  Dim3 block_index_{};
  std::vector<Wave> waves_;
  std::vector<Wave*> order_;
  std::mt19937_64 random_;
};

}  // namespace

void Run(const Kernel& kernel, const Launch& launch, const Schedule& schedule,
         const AddressSpace& global, std::span<Counters> counters) {
  GridRunner runner(kernel, launch, schedule, global, counters);
  ForEachBlock(launch, schedule, [&](Dim3 index) { runner.RunBlock(index); });
}

}  // namespace jitattn::sim::gcn
