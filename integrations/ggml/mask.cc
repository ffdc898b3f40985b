#include "mask.h"

#include <algorithm>
#include <span>
#include <stdexcept>
#include <string>

#include "team.h"

namespace jitattn::ggml {
namespace {

constexpr int64_t kBlock = Verdict::kBlock;
constexpr uint16_t kHidden = 0xFC00;  // -inf
constexpr uint16_t kMagnitude = 0x7FFF;

// What one query sees, in any head.
struct Row {
  int64_t first = INT64_MAX, end = 0;
  int64_t shown = 0;  // Summed over the mask's heads.
  bool biased = false;

  bool IsOneRun() const { return shown > 0 && shown == end - first && !biased; }
};

struct Scan {
  std::vector<Row> rows;        // [slices, queries]
  std::vector<uint8_t> blocks;  // [slices, queries / kBlock, keys / kBlock]: whether it shows any
};

std::span<const uint16_t> MaskRow(const Node& node, int64_t slice, int64_t head, int64_t query) {
  const ggml_tensor& mask = *node.mask;
  const char* bytes = static_cast<const char*>(mask.data) + slice % mask.ne[3] * mask.nb[3] +
                      head * mask.nb[2] + query * mask.nb[1];
  return {reinterpret_cast<const uint16_t*>(bytes), static_cast<size_t>(node.keys())};
}

std::span<const int32_t> Cells(const Node& node, int64_t slice) {
  return {static_cast<const int32_t*>(node.cells->data) + slice * node.keys(),
          static_cast<size_t>(node.keys())};
}

void ScanRow(std::span<const uint16_t> values, Row& row, uint8_t* blocks) {
  const int64_t keys = std::ssize(values);
  int64_t first = keys, end = 0;
  uint16_t shown_bits = 0;
  for (int64_t start = 0; start < keys; start += kBlock) {
    const int64_t count = std::min(kBlock, keys - start);
    uint16_t shown = 0;
    for (const uint16_t value : values.subspan(start, count)) {  // No branch, so it is vectorised.
      shown += value != kHidden;
      shown_bits |= value != kHidden ? value : 0;
    }
    if (shown == 0) continue;
    blocks[start / kBlock] = 1;
    row.shown += shown;
    first = std::min(first, start);
    end = start + count;
  }
  if (end == 0) return;
  while (values[first] == kHidden) ++first;
  while (values[end - 1] == kHidden) --end;
  row.first = std::min(row.first, first);
  row.end = std::max(row.end, end);
  row.biased |= (shown_bits & kMagnitude) != 0;
}

Scan ScanMask(const Node& node) {
  const int64_t strips = Blocks(node.queries()), width = Blocks(node.keys());
  Scan scan{std::vector<Row>(node.slices() * node.queries()),
            std::vector<uint8_t>(node.slices() * strips * width)};
  Team::ParallelFor(static_cast<int32_t>(node.slices() * strips), [&](int64_t strip) {
    const int64_t slice = strip / strips, first = strip % strips * kBlock;
    for (int64_t query = first; query < std::min(first + kBlock, node.queries()); ++query) {
      for (int64_t head = 0; head < node.mask->ne[2]; ++head) {
        ScanRow(MaskRow(node, slice, head, query), scan.rows[slice * node.queries() + query],
                &scan.blocks[strip * width]);
      }
    }
  });
  return scan;
}

// Adds the next query to the piece, if they still make a rectangle, a triangle or a band.
bool Extend(Piece& piece, const Row& row) {
  const bool single = piece.queries.count == 1;
  if (row.end == piece.keys.end() + 1 && (single || piece.causal)) {
    const bool slides = piece.window == 0 && row.first == piece.keys.first + 1;
    const int64_t window = slides ? row.shown : piece.window;
    if (window != 0 ? row.shown != window : row.first != piece.keys.first) return false;
    piece.causal = true;
    piece.window = window;
    ++piece.keys.count;
  } else if (piece.causal || row.first != piece.keys.first || row.end != piece.keys.end()) {
    return false;
  }
  ++piece.queries.count;
  return true;
}

// One call for a batch keeps more threads busy than one for each slice.
void JoinSlices(std::vector<Piece>& pieces, int64_t slices) {
  Piece& whole = pieces.front();
  const bool alike = std::ranges::all_of(pieces, [&](const Piece& piece) {
    return piece.keys.first == whole.keys.first && piece.causal == whole.causal &&
           piece.window == whole.window;
  });
  if (std::ssize(pieces) != slices || !alike) return;
  for (const Piece& piece : std::span(pieces).subspan(1)) {
    whole.lengths.push_back(piece.lengths.front());
    whole.keys.count = std::max(whole.keys.count, piece.keys.count);
  }
  whole.slices.count = slices;
  pieces.resize(1);
}

// Pieces that need no mask at all, or none if there are no such pieces or they would be tiny.
std::vector<Piece> FindBands(const Node& node, const Scan& scan) {
  if (node.mask->ne[2] != 1 || !std::ranges::all_of(scan.rows, &Row::IsOneRun)) return {};
  constexpr int64_t kQueriesWorthACall = 16;
  const int64_t most = node.slices() * (1 + node.queries() / kQueriesWorthACall);
  std::vector<Piece> pieces;
  for (int64_t slice = 0; slice < node.slices(); ++slice) {
    for (int64_t query = 0; query < node.queries(); ++query) {
      const Row& row = scan.rows[slice * node.queries() + query];
      if (query > 0 && Extend(pieces.back(), row)) continue;
      if (std::ssize(pieces) == most) return {};
      pieces.push_back({{slice, 1}, {query, 1}, {row.first, row.shown}});
    }
  }
  for (Piece& piece : pieces) piece.lengths = {static_cast<int32_t>(piece.keys.count)};
  JoinSlices(pieces, node.slices());
  return pieces;
}

// Every query, with the keys from the first block that any sees to the last key.
Piece Enclose(const Node& node, const Scan& scan) {
  const int64_t end = std::max<int64_t>(std::ranges::max(scan.rows, {}, &Row::end).end, 1);
  const int64_t least = std::ranges::min(scan.rows, {}, &Row::first).first;
  const int64_t first = std::min(least, end - 1) / kBlock * kBlock;
  Piece piece{{0, node.slices()}, {0, node.queries()}, {first, end - first}};
  for (int64_t slice = 0; slice < node.slices(); ++slice) {
    const auto rows = std::span(scan.rows).subspan(slice * node.queries(), node.queries());
    const int64_t length = std::ranges::max(rows, {}, &Row::end).end - first;
    piece.lengths.push_back(static_cast<int32_t>(std::max<int64_t>(length, 0)));
  }
  return piece;
}

std::vector<int32_t> ListKeys(const Node& node, Range keys, int64_t longest) {
  const int64_t rows = node.slices() * node.queries();
  std::vector<int32_t> lists(rows * longest, -1);
  Team::ParallelFor(static_cast<int32_t>(rows), [&](int64_t row) {
    const auto values = MaskRow(node, row / node.queries(), 0, row % node.queries());
    int32_t* next = &lists[row * longest];
    for (int32_t key = 0; key < keys.count; ++key) {
      if (values[keys.first + key] != kHidden) *next++ = key;
    }
  });
  return lists;
}

// For a mask of no simple shape: lists of keys if it is very sparse, or else a table of its blocks.
Verdict JudgeIrregular(const Node& node, const Scan& scan) {
  Verdict verdict{.pieces = {Enclose(node, scan)}, .needs_values = true};
  const Piece& piece = verdict.pieces.front();
  const int64_t strips = Blocks(node.queries());
  int64_t enclosed = 0;
  std::vector<uint8_t> blocks;
  for (int64_t strip = 0; strip < node.slices() * strips; ++strip) {
    const uint8_t* first = &scan.blocks[strip * Blocks(node.keys()) + piece.keys.first / kBlock];
    blocks.insert(blocks.end(), first, first + Blocks(piece.keys.count));
    enclosed += Blocks(piece.lengths[strip / strips]);
  }
  const int64_t shown = std::ranges::count(blocks, 1);

  // Queries share no list, so the more of them there are, the more a listed key costs.
  const int64_t listed_cost = std::clamp<int64_t>(node.queries(), 2, 8);
  const int64_t longest = std::ranges::max(scan.rows, {}, &Row::shown).shown;
  if (node.mask->ne[2] == 1 && longest * listed_cost * node.slices() * strips < shown * kBlock) {
    verdict.listed_keys = ListKeys(node, piece.keys, longest);
    verdict.needs_values = std::ranges::any_of(scan.rows, &Row::biased);
  } else if (shown * 8 <= enclosed * 7) {
    verdict.shown_blocks = std::move(blocks);
  }
  return verdict;
}

// ggml pads a list of cells with negative numbers, which its mask must hide.
std::vector<int32_t> PagesOf(const Node& node, const Scan& scan) {
  std::vector<int32_t> pages(node.slices() * node.keys());
  for (int64_t slice = 0; slice < node.slices(); ++slice) {
    const auto cells = Cells(node, slice);
    const int32_t last = std::max(std::ranges::max(cells), 0);
    if (last >= node.k->ne[1]) {
      throw std::invalid_argument("kv_rows names row " + std::to_string(last) + " of a K with " +
                                  std::to_string(node.k->ne[1]) + " rows");
    }
    const auto rows = std::span(scan.rows).subspan(slice * node.queries(), node.queries());
    const int64_t end = std::ranges::max(rows, {}, &Row::end).end;
    for (int64_t key = 0; key < node.keys(); ++key) {
      pages[slice * node.keys() + key] = cells[key] >= 0 ? cells[key] : last;
      if (cells[key] >= 0 || key >= end) continue;
      for (int64_t row = 0; row < node.mask->ne[2] * node.queries(); ++row) {
        if (MaskRow(node, slice, row / node.queries(), row % node.queries())[key] != kHidden) {
          throw std::invalid_argument("the mask shows a key whose entry in kv_rows is padding");
        }
      }
    }
  }
  return pages;
}

std::optional<int64_t> FirstCell(const Node& node, const Piece& piece) {
  if (node.cells == nullptr) return piece.keys.first;
  const auto cells = Cells(node, piece.slices.first).subspan(piece.keys.first, piece.keys.count);
  const auto is_gap = [](int32_t cell, int32_t next) { return next != cell + 1; };
  const bool adjacent = std::ranges::adjacent_find(cells, is_gap) == cells.end();
  if (piece.slices.count > 1 || cells.front() < 0 || !adjacent) return std::nullopt;
  return cells.front();
}

}  // namespace

Verdict Judge(const Node& node) {
  if (node.mask == nullptr) {
    Piece whole{{0, node.slices()}, {0, node.queries()}, {0, node.keys()}};
    whole.lengths.assign(node.slices(), static_cast<int32_t>(node.keys()));
    whole.first_cell = 0;
    return {.pieces = {whole}};
  }
  const Scan scan = ScanMask(node);
  Verdict verdict{.pieces = FindBands(node, scan)};
  if (verdict.pieces.empty()) verdict = JudgeIrregular(node, scan);
  if (node.cells != nullptr) verdict.pages = PagesOf(node, scan);
  for (Piece& piece : verdict.pieces) piece.first_cell = FirstCell(node, piece);
  return verdict;
}

}  // namespace jitattn::ggml
