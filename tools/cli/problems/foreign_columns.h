// Columns of other projects' benchmarks, whose values are not those of any one field of ours.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace jitattn::cli {

inline constexpr std::string_view kKvDTypeColumn = "kv_dtype";
inline constexpr std::string_view kWindowLengthColumn = "sliding_window_size";
inline constexpr std::string_view kMaskKindColumn = "attn_mask";
inline constexpr std::string_view kPassColumn = "profile_pass";
inline constexpr std::string_view kLatentDimColumn = "head_dim_ckv";
inline constexpr std::string_view kRotaryDimColumn = "head_dim_kpe";
inline constexpr std::string_view kRoutineColumn = "routine";
inline constexpr std::string_view kTransposeAColumn = "ta";
inline constexpr std::string_view kTransposeBColumn = "tb";

struct Cell {
  size_t column;
  std::string_view heading;
  std::string key;
  std::string text;
};

struct Translation {
  // A row that times both passes is two problems, and one that we have no kernel for is none.
  std::vector<std::vector<Cell>> problems;
  // What was guessed or left out, to follow a count of rows.
  std::vector<std::string> remarks;
};

// Takes cells with plain values, none of them empty, and gives cells with only our own keys.
Translation Translate(const std::vector<Cell>& row, int line);

}  // namespace jitattn::cli
