#include "compiler/targets/nvidia/pipes/mailbox.h"

#include "compiler/targets/nvidia/chips.h"
#include "compiler/targets/nvidia/hopper_ptx.h"

namespace jitattn::nvidia {
namespace {

using tile::Expr;
using tile::kWordBytes;

Expr ReadWord(const Expr& address) { return ptx::Broadcast(ptx::LoadShared(address, 1)[0]); }

}  // namespace

Mailbox::Mailbox(const Expr& address, const PipeThread& thread, int takers)
    : address_(address), thread_(thread) {
  If(thread.is_first(), [&] {
    for (int slot = 0; slot < kSlots; ++slot) {
      ptx::InitMbarrier(Full(slot), 1);
      ptx::InitMbarrier(Empty(slot), takers);
    }
  });
}

Expr Mailbox::Full(const Expr& slot) const { return address_ + slot * ptx::kMbarrierBytes; }
Expr Mailbox::Empty(const Expr& slot) const { return Full(slot + kSlots); }
Expr Mailbox::Word(const Expr& slot) const { return Full(2 * kSlots) + slot * kWordBytes; }

Expr Mailbox::Post(const std::function<Expr()>& choose, int threads) const {
  const Expr slot = cursor_.stage();
  const Expr parity = cursor_.parity();
  cursor_.Advance();
  const tile::Variable word(0);
  If(threads == 1 ? tile::Bool(true) : thread_.team.member == 0, [&] {
    ptx::Wait(Empty(slot), parity ^ 1, thread_.barrier_timeout_ms);
    word.Set(choose());
    ptx::StoreShared(Word(slot), {word.Get()});
    ptx::Arrive(Full(slot));
  });
  if (threads == 1) return word.Get();
  ptx::SyncWarp();
  if (threads == kWarpLanes) return ptx::Broadcast(word.Get());
  // This slot is next written after the next of these barriers, so by then all have read it.
  ptx::Sync(kProducerBarrier, threads);
  return ReadWord(Word(slot));
}

Expr Mailbox::Take() const {
  const Expr slot = cursor_.stage();
  const Expr parity = cursor_.parity();
  cursor_.Advance();
  ptx::Wait(Full(slot), parity, thread_.barrier_timeout_ms);
  const Expr word = ReadWord(Word(slot));
  ArriveAsAWarp(Empty(slot));
  return word;
}

}  // namespace jitattn::nvidia
