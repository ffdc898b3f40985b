#include "compiler/targets/nvidia/pipes/pipes.h"

#include "compiler/targets/nvidia/chips.h"
#include "compiler/targets/nvidia/pipes/conversions.h"
#include "compiler/targets/nvidia/pipes/copier.h"

namespace jitattn::nvidia {
namespace {

using tile::Expr;
using tile::kWordBytes;
using tile::Matrix;
using tile::Primitives;
using Ring = PipePlan::Ring;
using Conversion = PipePlan::Conversion;

// Of each 16 columns of an accumulator, lane t of a quad holds 2t, 2t + 1, 2t + 8 and 2t + 9. Their
// numbers are kept together, so that one load takes them.
Expr PlaceInQuads(const Expr& column) {
  return (column & ~14) | (column & 6) << 1 | (column & 8) >> 2;
}

Expr OpaqueSum(const Expr& a, const Expr& b) {
  return b.known() ? a + b : ptx::Emit("add.s32 $0, $1, $2;", {tile::kI32}, {a, b})[0];
}

class RingPipe : public tile::Pipe {
 public:
  RingPipe(const Ring& ring, const PipePlan& plan, const PipeThread& thread,
           const Releaser& release)
      : ring_(ring), plan_(plan), thread_(thread), release_(release) {}

  virtual void SetUpMbarriers() const {
    const int arrivals = ring_.conversion != Conversion::kNone ? 1 : copier_.arrivals();
    for (int stage = 0; stage < ring_.stages; ++stage) {
      ptx::InitMbarrier(Full(stage), arrivals + (ring_.numbers > 0 ? plan_.copiers : 0));
      ptx::InitMbarrier(Empty(stage), ring_.held ? plan_.held_releases : plan_.stream_releases);
    }
  }

  void Send(const Matrix& block) override { SendWith(block, {}); }

  void SendWith(const Matrix& block, const Matrix& numbers) override {
    AwaitEmptyStage();
    copier_.Copy(block, Buffer(sent_.stage()), Full(sent_.stage()));
    if (ring_.numbers > 0) CopyNumbers(numbers);
    sent_.Advance();
  }

  Matrix Acquire(const Matrix& block) override {
    ptx::Wait(Full(acquired_.stage()), acquired_.parity(), thread_.barrier_timeout_ms);
    // The producer could not fence what had not landed.
    if (ring_.copy == PipePlan::Copy::kAsync && ring_.conversion == Conversion::kNone)
      ptx::FenceAsyncProxy();
    return Take(block, ring_.input.name);
  }

  tile::Tile Numbers(const Matrix& acquired, int column, const tile::Layout& layout) override {
    const tile::Layout along = layout.Only(tile::Axis::kStream);
    const Expr mine = NumbersAt(acquired.data, column) +
                      PlaceInQuads(tile::Tile::Origin(along, tile::Axis::kStream)) * kWordBytes;
    tile::Registers values;
    // A lane has either four of every 16 columns, or all of them.
    const bool has_all = along.RegisterCount() == ring_.rows;
    for (int first = 0; first < along.Extent(tile::Axis::kStream); first += has_all ? 4 : 16) {
      for (const Expr& word : ptx::LoadSharedChunk(mine + first * kWordBytes))
        values.push_back(Bitcast(word, tile::kF32));
    }
    if (!has_all) return {along, values};
    tile::Registers in_order(values.size());
    for (int i = 0; i < ring_.rows; ++i) in_order[i] = values[*PlaceInQuads(i).known()];
    return {along, in_order};
  }

  Expr AnyNumber(const Matrix& acquired, int column) override {
    Primitives& target = Primitives::Current();
    Expr bits = 0;
    for (int first = 0; first < ring_.rows; first += 2 * kWarpLanes) {
      const int pairs = std::min((ring_.rows - first) / 2, kWarpLanes);
      const Expr start = NumbersAt(acquired.data, column) + first * kWordBytes;
      for (const Expr& word :
           ptx::LoadShared(start + target.LaneIndex() % pairs * (2 * kWordBytes), 2))
        bits = bits | word;
    }
    return target.AnyLane(bits != 0);
  }

  void Release() override {
    // Where each block is released before the next is acquired, one cursor will do.
    const Cursor& oldest = plan_.overlaps ? released_ : acquired_;
    if (frees_stages()) release_(Empty(oldest.stage()));
    oldest.Advance();
  }

 protected:
  virtual bool frees_stages() const { return !ring_.shared; }

  // The constant is added last, where LLVM cannot move it, so that ptxas makes it an offset.
  Expr Mbarrier(int first, const Expr& stage) const {
    PipeThread moved = thread_;
    moved.shared = OpaqueSum(thread_.shared, stage * ptx::kMbarrierBytes);
    return moved.Mbarrier(plan_, ring_.first_mbarrier + first);
  }
  Expr Full(const Expr& stage) const { return Mbarrier(0, stage); }
  Expr Empty(const Expr& stage) const { return Mbarrier(ring_.stages, stage); }
  // A stage, or a strip.
  Expr Buffer(const Expr& index) const {
    return thread_.shared + ring_.offset + index * ring_.stride;
  }

  // The next block, which has landed.
  Matrix Take(const Matrix& block, std::string_view name) const {
    Matrix staged =
        block.StagedAt(Buffer(ring_.held ? thread_.strip(plan_) : acquired_.stage()), ring_.dtype);
    staged.name = name;
    if (plan_.overlaps) acquired_.Advance();
    return staged;
  }

  // Only the leader waits: a thread that nothing holds in step could miss a whole phase.
  void AwaitEmptyStage() const {
    copier_.IfLeader(
        [&] { ptx::Wait(Empty(sent_.stage()), sent_.parity() ^ 1, thread_.barrier_timeout_ms); });
  }

  const Ring& ring_;
  const PipePlan& plan_;
  const PipeThread thread_;
  const Releaser release_;
  const Copier copier_{ring_, plan_, thread_};
  const Cursor sent_{ring_.stages};
  const Cursor acquired_{ring_.stages};
  const Cursor released_{ring_.stages};

 private:
  Expr NumbersAt(const Expr& stage, int column) const {
    return stage + (ring_.At(0).bytes() + column * ring_.rows * kWordBytes);
  }

  void CopyNumbers(const Matrix& numbers) const {
    copier_.Sync();
    const Team team = copier_.team();
    if (numbers.columns.end.known() != 0) {
      tile::For({team.member, ring_.rows}, team.size, [&](const Expr& row) {
        for (int column = 0; column < ring_.numbers; ++column) {
          ptx::CopyWordAsync(
              NumbersAt(Buffer(sent_.stage()), column) + PlaceInQuads(row) * kWordBytes,
              numbers.Address(row, column), row < numbers.rows.end);
        }
      });
    }
    ptx::ArriveAfterCopies(Full(sent_.stage()));
  }
};

// The first columns of another pipe's blocks. It is acquired after that one, and frees its stage.
class NestedPipe final : public RingPipe {
 public:
  NestedPipe(const Ring& part, const Ring& whole, const PipePlan& plan, const PipeThread& thread,
             const Releaser& release)
      : RingPipe(whole, plan, thread, release), name_(part.input.name) {}

  void SetUpMbarriers() const override {}
  void Send(const Matrix& /*block*/) override {}

  Matrix Acquire(const Matrix& block) override { return Take(block, name_); }

 private:
  bool frees_stages() const override { return true; }

  std::string_view name_;
};

// In whichever orientation its memory has. TMA fills in zeros past the edges of a matrix.
class DirectoryPipe final : public RingPipe {
 public:
  using RingPipe::RingPipe;

  void Expect(const Matrix& source) override { ptx::AcquireTensorMap(source.place.tensor_map); }

  void Send(const Matrix& block) override {
    const SharedTile to =
        SharedTile::Staging(Buffer(sent_.stage()), block, plan_.blueprint.block_k, block.dtype);
    const tile::Place& at = block.place;
    const bool turned = block.staged_transposed();
    AwaitEmptyStage();
    ptx::ArriveExpecting(Full(sent_.stage()), to.bytes());
    for (int byte = 0; byte < to.row_bytes; byte += to.panel_bytes()) {
      ptx::LoadBox(to.address + byte * to.rows, at.tensor_map,
                   {(turned ? at.row : at.column) + byte / SizeOf(to.dtype),
                    turned ? at.column : at.row, 0, 0},
                   Full(sent_.stage()));
    }
    sent_.Advance();
  }
};

// The producer converts each block on its way, one block behind its copies.
class ConvertingPipe final : public RingPipe {
 public:
  using RingPipe::RingPipe;

  void SetUpMbarriers() const override {
    RingPipe::SetUpMbarriers();
    for (const int stage : {0, 1}) ptx::InitMbarrier(Arrived(stage), copier_.arrivals());
  }

  void Send(const Matrix& block) override {
    copier_.Copy(block, Arriving(copied_.stage()), Arrived(copied_.stage()));
    copied_.Advance();
    Flush();
    behind_.Set(tile::Bool(true));
  }

  void Flush() override {
    If(behind_.Get(), [&] {
      ptx::Wait(Arrived(converted_.stage()), converted_.parity(), thread_.barrier_timeout_ms);
      AwaitEmptyStage();
      copier_.Sync();
      const SharedTile from = ring_.ArrivingAt(Arriving(converted_.stage()));
      const Expr to = Buffer(sent_.stage());
      if (transposes()) {
        Transpose(from, {to, ring_.input.width, ring_.rows, ring_.dtype}, copier_.team());
      } else if (ring_.conversion == Conversion::kDecodes) {
        ring_.At(to).Decode(ring_.StoredAt(from.address), copier_.team());
      } else {
        Widen(from, ring_.At(to), copier_.team());
      }
      copier_.Publish(Full(sent_.stage()));
      converted_.Advance();
      sent_.Advance();
    });
    behind_.Set(tile::Bool(false));
  }

  Matrix Acquire(const Matrix& block) override {
    const Matrix staged = RingPipe::Acquire(block);
    return transposes() ? staged.Transposed() : staged;
  }

 private:
  bool transposes() const { return ring_.conversion == Conversion::kTransposes; }
  Expr Arrived(const Expr& stage) const { return Mbarrier(2 * ring_.stages, stage); }
  Expr Arriving(const Expr& stage) const {
    return thread_.shared + ring_.arriving_offset + stage * ring_.arriving_stride;
  }

  const Cursor copied_{2};
  const Cursor converted_{2};
  const tile::Variable behind_{tile::Bool(false)};
};

std::unique_ptr<RingPipe> Open(size_t index, const PipePlan& plan, const PipeThread& thread,
                               const Releaser& release) {
  const Ring& ring = plan.rings[index];
  if (ring.nested)
    return std::make_unique<NestedPipe>(ring, plan.rings[index - 1], plan, thread, release);
  if (ring.input.home == MatrixNeed::Home::kDirectory)
    return std::make_unique<DirectoryPipe>(ring, plan, thread, release);
  if (ring.conversion != Conversion::kNone)
    return std::make_unique<ConvertingPipe>(ring, plan, thread, release);
  return std::make_unique<RingPipe>(ring, plan, thread, release);
}

}  // namespace

std::vector<std::unique_ptr<tile::Pipe>> OpenPipes(const PipePlan& plan, const PipeThread& thread,
                                                   const Releaser& release) {
  std::vector<std::unique_ptr<tile::Pipe>> pipes;
  for (size_t i = 0; i < plan.rings.size(); ++i) {
    std::unique_ptr<RingPipe> pipe = Open(i, plan, thread, release);
    If(thread.is_first(), [&] {
      const Ring& ring = plan.rings[i];
      if (ring.copy == PipePlan::Copy::kTma && !ring.nested &&
          ring.input.home == MatrixNeed::Home::kTensor)
        ptx::PrefetchTensorMap(thread.MapOf(i));
      pipe->SetUpMbarriers();
    });
    pipes.push_back(std::move(pipe));
  }
  return pipes;
}

}  // namespace jitattn::nvidia
