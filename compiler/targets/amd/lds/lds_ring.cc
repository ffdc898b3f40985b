#include "compiler/targets/amd/lds/lds_ring.h"

#include "compiler/targets/amd/lds/transposed_image.h"

namespace jitattn::amd {
namespace {

using tile::Axis;
using tile::Expr;
using tile::Matrix;

// A factor may be staged transposed, and a product then sums over the columns of its image.
bool SumsColumns(const Matrix& source, Summed summed) {
  return summed == kOverColumns || source.staged_transposed();
}

bool IsTransposed(const MatrixPlan& plan, const Matrix& source, Summed summed) {
  return !plan.one_image && !SumsColumns(source, summed);
}

LdsImage::Shape ShapeOf(const MatrixPlan& plan, const Matrix& source, Summed summed) {
  const int block = plan.blueprint.block_k;
  const int columns = plan.streams_left_side ? source.width : plan.ImageColumns(source.column_axis);
  const DType dtype = plan.StreamDType(source.column_axis);
  // The slots of a left side are the block's rows, in order.
  const int run = source.column_axis == Axis::kRow ? plan.fragments.adjacent_rows : plan.column_run;
  if (source.staged_transposed()) return {columns, block, dtype, run};
  return {block, columns, dtype, IsTransposed(plan, source, summed) ? run : plan.run};
}

}  // namespace

Staged::Staged(const MatrixPlan& plan, const Matrix& block, Summed summed) : start(block.data) {
  const LdsImage::Shape shape = ShapeOf(plan, block, summed);
  const bool is_left = block.column_axis == Axis::kRow;
  const int wide = is_left ? plan.blueprint.warp_rows() : plan.Columns(block.column_axis);
  const Expr first = is_left ? tile::Primitives::Current().WarpIndex() * wide : 0;
  if (IsTransposed(plan, block, summed)) {
    const TransposedImage image(plan, shape);
    side = image.OverRows(first, wide);
    if (!plan.streams_left_side) start = start + image.bytes();
    return;
  }
  const RowImage image(plan, shape);
  side = summed == kOverColumns      ? image.OverColumns(wide, 0, shape.rows)
         : block.staged_transposed() ? image.OverColumns(shape.columns, first, wide)
                                     : image.OverRows(first, wide);
}

LdsRing::LdsRing(tile::Stream stream, const MatrixPlan& plan, const Team& team)
    : stream_(std::move(stream)), plan_(plan), team_(team), next_(0) {
  int offset = 0;
  for (int source = 0; source < (plan.nested ? 1 : 2); ++source) {
    const int summed = plan.streams_left_side ? kOverRows : stream_.summed[source];
    if ((summed & kOverColumns) != 0) AddCopy(source, kOverColumns, offset);
    if (summed == kOverRows || ((summed & kOverRows) != 0 && !plan.one_image))
      AddCopy(source, kOverRows, offset);
  }
  if (stream_.sources[0].mapped() && RowFinder::Suits(plan)) finder_.emplace(stream_, plan);

  const Expr& first = stream_.rows.begin;
  if (finder_) finder_->Reach(first);
  FetchStraight(first, 0);
  Fetch(first, std::nullopt);
  if (plan.blueprint.stages == 1) return;
  const Expr second = stream_.Ahead(first, 1);
  if (finder_) finder_->Reach(second);
  Commit(0, std::nullopt);
  Fetch(second, first);
}

void LdsRing::AddCopy(int source, Summed summed, int& offset) {
  const Matrix& matrix = stream_.sources[source];
  const LdsImage::Shape shape = ShapeOf(plan_, matrix, summed);
  const bool transposed = IsTransposed(plan_, matrix, summed);
  Copy copy{.source = source, .offset = offset, .late = plan_.blueprint.stagger != 0 && source > 0};
  if (transposed) {
    copy.image = std::make_unique<TransposedImage>(plan_, shape);
  } else {
    copy.image = std::make_unique<RowImage>(plan_, shape);
  }
  copy.straight = !transposed && plan_.blueprint.direct != 0;
  if (plan_.decodes[source]) {
    int address = plan_.blueprint.stages * plan_.stage_bytes;
    for (const Copy& other : copies_) address += other.stored ? other.stored->bytes() : 0;
    copy.stored.emplace(address, stream_.block, matrix.format(), matrix.MostColumns());
  }
  const int bytes = copy.image->bytes();
  starts_[source] = transposed && !plan_.streams_left_side ? offset - bytes : offset;
  offset += bytes;
  copies_.push_back(std::move(copy));
}

Crew LdsRing::CrewOf(const Copy& copy) const {
  Crew crew = finder_ ? finder_->crew() : Crew{team_, 0, copy.image->rows()};
  if (plan_.addresses_afresh) crew.team.member = gcn::Opaque(crew.team.member) % crew.team.size;
  return crew;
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
void LdsRing::Fetch(const Expr& first_row, const std::optional<Expr>& late_row) {
  const bool branches = stream_.sources[0].mapped() || plan_.stored_bytes > 0;
  If(branches ? first_row < stream_.rows.end : tile::Bool(true), [&] {
    for (Copy& copy : copies_) {
      if (copy.straight || (copy.late && !late_row)) continue;
      const Expr& first = copy.late ? *late_row : first_row;
      const Matrix block = finder_ ? finder_->BlockOf(copy.source, first)
                                   : BlockOf(stream_.sources[copy.source], first, stream_.block);
      tile::Registers share =
          copy.stored ? tile::Registers() : copy.image->Fetch(block, CrewOf(copy));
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

void LdsRing::FetchStraight(const Expr& first_row, const Expr& stage) const {
  for (const Copy& copy : copies_) {
    if (!copy.straight) continue;
    const Matrix block = BlockOf(stream_.sources[copy.source], first_row, stream_.block);
    static_cast<const RowImage&>(*copy.image)
        .FetchStraight(RowReader(block.AsStaged(), /*near=*/true), stage + copy.offset, team_);
  }
}

void LdsRing::Commit(const Expr& stage, const std::optional<Expr>& late_stage) const {
  for (const Copy& copy : copies_) {
    if (copy.straight || (copy.late && !late_stage)) continue;
    const Matrix& source = stream_.sources[copy.source];
    if (!copy.stored) {
      copy.image->Commit(ValuesOf(copy.in_flight), source.dtype,
                         (copy.late ? *late_stage : stage) + copy.offset, CrewOf(copy));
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
    if (copy.stored) copy.image->Decode(*copy.stored, stage + copy.offset, team_);
  }
}

std::vector<Matrix> LdsRing::Acquire(const Expr& first_row) {
  const int stages = plan_.blueprint.stages;
  const Expr stage = stages == 1 ? 0 : next_.Get();
  const Expr other = stages == 1 ? 0 : plan_.stage_bytes - stage;
  next_.Set(other);
  const Expr fetched = stream_.Ahead(first_row, stages);
  // A table's entries then arrive along with the block that is on its way.
  if (finder_) finder_->Reach(fetched);
  if (plan_.blueprint.direct != 0) gcn::AwaitLoads();
  if (plan_.blueprint.stagger == 0) gcn::SyncBlock();
  Commit(other, stage);
  FetchStraight(stream_.Ahead(first_row, 1), other);
  Fetch(fetched, stream_.Ahead(first_row, 1));
  if (stages == 1) gcn::SyncBlock();

  std::vector<Matrix> blocks;
  for (size_t i = 0; i < starts_.size(); ++i) {
    blocks.push_back(BlockOf(stream_.sources[i], first_row, stream_.block));
    blocks.back().data = stage + starts_[i];
  }
  return blocks;
}

}  // namespace jitattn::amd
