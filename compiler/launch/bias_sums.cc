#include "compiler/launch/bias_sums.h"

#include <algorithm>

#include "compiler/launch/attention_grid.h"
#include "support/integers.h"

namespace jitattn {
namespace {

constexpr int kBlocksForACore = 2;
// Copies that take no more than this are worth having even when there are blocks enough, since
// they keep each sum short, and so accurate.
constexpr int kSpareFloatsForARow = 16;
constexpr int kMostSpareCopies = 1024;

}  // namespace

std::array<int32_t, 4> BiasSums::OwnExtents(const AttentionSignature& signature,
                                            const AttentionKernelArgs& args) {
  const auto [batch, heads, queries, keys] = args.d_bias_extents;
  const bool ragged = signature.IsRagged(Operand::kQ);
  return {std::min(batch, args.batch), std::min(heads, args.heads),
          ragged ? queries : std::min(queries, args.queries),
          ragged ? keys : std::min(keys, args.keys)};
}

BiasSums::BiasSums(const AttentionSignature& signature, const AttentionKernelArgs& args,
                   const Blueprint& blueprint, int cores) {
  const auto [own_batch, own_heads, own_queries, own_keys] = OwnExtents(signature, args);
  const bool over_batch = own_batch == 1 && args.batch > 1;
  const bool over_heads = own_heads == 1 && args.heads > 1;
  const bool over_queries = own_queries == 1 && args.queries > 1;
  const bool over_keys = own_keys == 1 && args.keys > 1;
  // A pass sums along what it walks.
  const bool transposed = over_queries && !over_keys;
  const bool folds_rows = over_queries && over_keys;
  const auto items = ItemsOf<int64_t>(args, signature, blueprint, transposed);
  phase_ = transposed ? Phase::kKeys : Phase::kMain;
  args_.task = over_queries || over_keys  ? BiasTask::kAddRowSums
               : over_batch || over_heads ? BiasTask::kAdd
                                          : BiasTask::kStore;
  args_.shares_heads = over_heads ? 1 : 0;
  args_.folds_rows = folds_rows ? 1 : 0;
  extents_ = {own_batch, own_heads, own_queries, own_keys};

  const int64_t wanted = int64_t{kBlocksForACore} * cores;
  const int64_t slots = items.slots * items.entries;
  const int64_t mean_slots = CeilDiv(slots, args.batch);
  int64_t ways = items.slots;
  if (folds_rows) {
    ways = std::min(mean_slots, wanted);
    extents_[2] = ways * items.size;
  } else if (items.ragged) {
    // Each way looks at every sequence, however short.
    ways = std::min(CeilDiv<int64_t>(transposed ? own_keys : own_queries, items.size),
                    std::max(mean_slots, wanted));
  }
  ways = std::max<int64_t>(ways, 1);

  const int64_t size = int64_t{extents_[0]} * extents_[1] * extents_[2] * extents_[3];
  const int64_t spare = int64_t{kSpareFloatsForARow} * args.heads * items.entries *
                        (transposed ? args.keys : args.queries);
  const int64_t own_blocks = (over_batch ? ways : slots) * (over_heads ? 1 : items.heads);
  const int64_t fill = CeilDiv(wanted, std::max<int64_t>(own_blocks, 1));
  const int64_t copies =
      std::max(fill, std::min<int64_t>(spare / std::max<int64_t>(size, 1),
                                       kMostSpareCopies / (folds_rows ? items.size : 1)));
  const auto evenly = [](int64_t count, int64_t most) {
    return CeilDiv(count, CeilDiv(count, std::min(count, most)));
  };
  const int64_t head_parts = over_heads ? evenly(items.heads, copies) : 1;
  const int64_t units = items.ragged ? slots : args.batch;
  const int64_t batch_parts = over_batch ? evenly(units, copies / head_parts) : 1;

  args_.head_groups = over_heads ? head_parts : items.heads;
  if (over_batch || folds_rows) args_.ways = ways;
  if (over_batch) {
    args_.chunk = CeilDiv(units, batch_parts) * (slots / units);
    // Few copies leave work for many ways, and many copies for few.
    if (items.ragged && !folds_rows)
      args_.ways = std::min(ways, std::max(mean_slots, CeilDiv(wanted, batch_parts)));
  }
  blocks_ = (over_batch ? batch_parts * args_.ways : slots) * args_.head_groups;

  extents_[0] *= batch_parts;
  extents_[1] *= head_parts;
  const int64_t floats = size * batch_parts * head_parts;
  if (floats > size || folds_rows) copies_bytes_ = floats * sizeof(float);
  // Copies that are there to fill the device have about as many rows as the blocks that fill it.
  const double to_fill = 2.0 * wanted * items.size * (transposed ? 1 : own_keys);
  const double unshared = 1.0 * size * (over_batch ? units : 1) * (over_heads ? items.heads : 1);
  if (over_batch || over_heads) {
    const double most =
        std::min(std::max({to_fill, 1.0 * spare, fill > 1 ? 1.0 * fill * size : 0}), unshared);
    most_bytes_ = static_cast<size_t>(most) * sizeof(float);
  }
  most_bytes_ = std::max(most_bytes_, copies_bytes_);
}

}  // namespace jitattn
