#include "compiler/targets/amd/lds/lds_ring.h"

namespace jitattn::amd {

using tile::Expr;
using tile::Matrix;

LdsRing::LdsRing(tile::Stream stream, const MatrixPlan& plan, const Team& team)
    : stream_(std::move(stream)), plan_(plan), team_(team), next_(0) {
  int offset = 0;
  for (const int source : {0, 1}) {
    if (plan.streams_left_side) {
      starts_[source] = offset;
      offset += copies_.emplace_back(Copy{source, LdsImage(plan, stream_.sources[source]), offset})
                    .image.bytes();
      continue;
    }
    for (const bool transposed : {false, true}) {
      if ((stream_.summed[source] & (transposed ? kOverRows : kOverColumns)) == 0) continue;
      starts_[source] = offset - (transposed ? plan.ImageBytes(plan.depth) : 0);
      offset +=
          copies_.emplace_back(Copy{source, LdsImage(plan, transposed), offset}).image.bytes();
    }
  }
  int stored_offset = plan.blueprint.stages * plan.stage_bytes;
  for (Copy& copy : copies_) {
    const Matrix& source = stream_.sources[copy.source];
    if (!plan.decodes[copy.source]) continue;
    stored_offset +=
        copy.stored.emplace(stored_offset, stream_.block, source.format(), source.MostColumns())
            .bytes();
  }
  Fetch(stream_.rows.begin);
  if (plan.blueprint.stages == 1) return;
  Commit(0);
  Fetch(stream_.Ahead(stream_.rows.begin, 1));
}

void LdsRing::ForEachPiece(const Copy& copy, const Matrix& block,
                           const std::function<void(const StoredRows::Piece&, int)>& visit) const {
  // Or LLVM would keep each piece's addresses in registers through the loop.
  const Team afresh{gcn::Opaque(team_.member), team_.size};
  for (const StoredRows::Copy& each : copy.stored->CopiesOf(block, plan_.aligned, afresh)) {
    for (int step = 0; step < each.steps; ++step) visit(each.at(step), each.bytes);
  }
}

// A block past the end has no rows, so it costs no traffic, and needs no branch unless its rows are
// looked up or decoded.
void LdsRing::Fetch(const Expr& first_row) {
  const bool branches = stream_.sources[0].mapped() || plan_.stored_bytes > 0;
  If(branches ? first_row < stream_.rows.end : tile::Bool(true), [&] {
    for (Copy& copy : copies_) {
      const Matrix block = BlockOf(stream_.sources[copy.source], first_row, stream_.block);
      tile::Registers share = copy.stored ? tile::Registers() : copy.image.Fetch(block, team_);
      if (copy.stored) {
        ForEachPiece(copy, block, [&](const StoredRows::Piece& piece, int bytes) {
          share.push_back(Load(TypeOfBytes(bytes), piece.global, bytes));
        });
      }
      if (copy.in_flight.empty())
        copy.in_flight = std::vector<tile::Variable>(share.begin(), share.end());
      for (size_t word = 0; word < share.size(); ++word) copy.in_flight[word].Set(share[word]);
    }
  });
}

void LdsRing::Commit(const Expr& stage) const {
  for (const Copy& copy : copies_) {
    const Matrix& source = stream_.sources[copy.source];
    if (!copy.stored) {
      copy.image.Commit(ValuesOf(copy.in_flight), source.dtype, stage + copy.offset, team_);
      continue;
    }
    auto next = copy.in_flight.begin();
    ForEachPiece(copy, source, [&](const StoredRows::Piece& piece, int bytes) {
      const Expr value = next++->Get();
      If(piece.exists, [&] { Store(value, SharedPointer(piece.shared), bytes); });
    });
  }
  if (plan_.stored_bytes > 0) gcn::SyncBlock();
  for (const Copy& copy : copies_) {
    if (copy.stored) copy.image.Decode(*copy.stored, stage + copy.offset, team_);
  }
}

std::vector<Matrix> LdsRing::Acquire(const Expr& first_row) {
  const int stages = plan_.blueprint.stages;
  const Expr stage = stages == 1 ? 0 : next_.Get();
  const Expr other = stages == 1 ? 0 : plan_.stage_bytes - stage;
  next_.Set(other);
  gcn::SyncBlock();
  Commit(other);
  Fetch(stream_.Ahead(first_row, stages));
  if (stages == 1) gcn::SyncBlock();

  std::vector<Matrix> blocks;
  for (size_t i = 0; i < starts_.size(); ++i) {
    blocks.push_back(BlockOf(stream_.sources[i], first_row, stream_.block));
    blocks.back().data = stage + starts_[i];
  }
  return blocks;
}

}  // namespace jitattn::amd
