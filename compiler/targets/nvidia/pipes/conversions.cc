#include "compiler/targets/nvidia/pipes/conversions.h"

#include "compiler/targets/nvidia/chips.h"
#include "compiler/targets/nvidia/hopper_ptx.h"

namespace jitattn::nvidia {

using tile::Expr;

// Each warp takes 32 rows by 16 columns at a time, as four 8 x 8 matrices of byte pairs.
void Transpose(const SharedTile& from, const SharedTile& to, const Team& team) {
  const Expr lane = tile::Primitives::Current().LaneIndex();
  const Expr warp = ptx::Broadcast(team.member / kWarpLanes);
  // The consumers of so wide a block leave few registers for addresses.
  const int run = to.rows > 128 && to.rows % 32 == 0 ? 32 : to.rows;
  tile::For({warp * 32, from.rows}, team.size, [&](const Expr& first) {
    tile::For({0, to.rows}, run, [&](const Expr& start) {
      for (int column = 0; column < run; column += 16) {
        const Expr own = run == to.rows ? 0 : start;
        const std::vector<Expr> pairs =
            ptx::LoadMatrices(from.Address(first + lane, own, 0, column), true);
        std::vector<Expr> rows;
        for (const int half : {0, 2}) {
          for (const int even_or_odd : {0x6420, 0x7531}) {
            rows.push_back(ptx::PermuteBytes(pairs[half], pairs[half + 1], even_or_odd));
          }
        }
        ptx::StoreMatrices(
            to.Address(own + lane % 8 * 2 + lane / 8 % 2, first + lane / 16 * 16, column), rows);
      }
    });
  });
}

// Each thread takes a row, so that neighbours use different banks on both sides.
void Widen(const SharedTile& from, const SharedTile& to, const Team& team) {
  const int halves = 2 * from.rows <= team.size && to.row_bytes % (4 * kChunkBytes) == 0 ? 2 : 1;
  tile::For({team.member, from.rows * halves}, team.size, [&](const Expr& index) {
    const Expr row = index % from.rows;
    const Expr own = halves == 1 ? 0 : index / from.rows * kChunkBytes;
    for (int byte = 0; 2 * byte < to.row_bytes; byte += halves * kChunkBytes) {
      const std::vector<Expr> words = ptx::LoadSharedChunk(from.Address(row, own, 0, byte));
      for (const int half : {0, 1}) {
        std::vector<Expr> wide;
        for (const int word : {2 * half, 2 * half + 1}) {
          for (const Expr& pair : ptx::WidenFp8(words[word], from.dtype)) {
            const Expr floats = Cast(Bitcast(pair, {tile::Scalar::kF16, 2}), tile::Scalar::kF32);
            wide.push_back(to.dtype == DType::kF16
                               ? pair
                               : ptx::Pack(Lane(floats, 0), Lane(floats, 1), to.dtype));
          }
        }
        ptx::StoreShared(to.Address(row, 2 * own, 0, 2 * byte + half * kChunkBytes), wide);
      }
    }
  });
}

}  // namespace jitattn::nvidia
