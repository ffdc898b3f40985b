#include "compiler/targets/cpu/dot/address_channel.h"

#include "compiler/targets/cpu/lookahead.h"
#include "support/integers.h"

namespace jitattn {
namespace {

using tile::Expr;
using tile::Matrix;
using tile::Primitives;

Expr Entry(const Expr& offsets, const Expr& row) {
  return Advance(offsets, Cast(row, tile::Scalar::kI64) * tile::kI64.bytes());
}

}  // namespace

AddressChannel::AddressChannel(tile::Stream stream, int planes)
    : stream_(std::move(stream)), planes_(planes) {
  Primitives& target = Primitives::Current();
  for (size_t i = 0; i < stream_.sources.size(); ++i) {
    const int values = CeilDiv(4 * stream_.block, target.lanes_per_value());
    offsets_.push_back(target.Allocate(values, tile::Lifetime::kTurn).Address(0));
  }
  If(stream_.rows.begin < stream_.rows.end, [&] { MoveOn(stream_.rows.begin); });
}

std::vector<Matrix> AddressChannel::Acquire(const Expr& first_row) {
  asked_.Set(0);
  owed_.Set(0);
  MoveOn(stream_.Ahead(first_row, 1));
  std::vector<Matrix> blocks;
  for (size_t i = 0; i < offsets_.size(); ++i) {
    Matrix& block = blocks.emplace_back(stream_.sources[i]);
    const Matrix part = BlockOf(block, first_row, stream_.block);
    block.rows = part.rows;
    block.scales = part.scales;
    block.place.row = 0;
    block.row_offset = [offsets = offsets_[i]](const Expr& row) {
      return tile::Load(tile::kI64, Entry(offsets, row));
    };
  }
  return blocks;
}

void AddressChannel::MoveOn(const Expr& next_block) const {
  tile::For({0, stream_.block}, 1, [&](const Expr& row) {
    for (size_t i = 0; i < offsets_.size(); ++i) {
      const Matrix& source = stream_.sources[i];
      const Expr nearest = Max(Min(next_block + row, source.rows.end - 1), source.rows.begin);
      const Expr ahead = Entry(offsets_[i], row + stream_.block);
      tile::Store(tile::Load(tile::kI64, ahead), Entry(offsets_[i], row));
      tile::Store(source.RowOffset(nearest), ahead);
    }
  });
}

void AddressChannel::AskForARow() const {
  const Expr row = Min(asked_.Get(), planes_ * stream_.block - 1);
  asked_.Set(row + 1);
  for (size_t i = 0; i < (stream_.nested ? 1 : offsets_.size()); ++i) {
    const Matrix& source = stream_.sources[i];
    const Expr offset = Load(tile::kI64, Entry(offsets_[i], row / planes_ + stream_.block));
    PrefetchRow(
        source,
        Advance(source.data, (offset + row % planes_ * source.warp_stride) * SizeOf(source.dtype)),
        CacheLevel::kSecond);
  }
}

void AddressChannel::Progress(int parts) const {
  constexpr int kWholeRow = 1 << 16;
  const int share = CeilDiv(stream_.block * kWholeRow, parts);
  for (int i = 0; i < share / kWholeRow; ++i) AskForARow();
  if (share % kWholeRow == 0) return;
  const Expr owed = owed_.Get() + share % kWholeRow;
  owed_.Set(owed % kWholeRow);
  If(owed >= kWholeRow, [&] { AskForARow(); });
}

Matrix OwnPlane(const Matrix& block) {
  return block.WithEach([](Matrix each) {
    each.data = Advance(each.data,
                        Primitives::Current().WarpIndex() * each.warp_stride * SizeOf(each.dtype));
    return each;
  });
}

}  // namespace jitattn
