#include "tools/cli/problems/foreign_columns.h"

#include <absl/strings/match.h>
#include <absl/strings/numbers.h>

#include <algorithm>

#include "ir/problem/limits.h"
#include "support/dtype.h"
#include "support/text.h"
#include "tools/cli/problems/records.h"

namespace jitattn::cli {
namespace {

bool IsBlockScaled(std::string_view dtype) {
  return dtype == "mxfp8" || dtype == "mxfp4" || dtype == "nvfp4" || dtype == "fp4";
}

bool NamesADType(std::string_view text) {
  return text == "fp8" || IsBlockScaled(text) || ParseDType(text);
}

// FlashInfer's results hold every kind of kernel, and its rotary ones have lengths and heads too.
bool IsAttentionRoutine(std::string_view name) {
  return name.starts_with("batchprefill") || name.starts_with("batchdecode") ||
         absl::StrContains(name, "attention");
}

class Translator {
 public:
  Translator(const std::vector<Cell>& row, int line) : row_(row), line_(line) {}

  Translation Run() && {
    if (const Cell* routine = Find(kRoutineColumn); routine && !IsAttentionRoutine(routine->text))
      return {.remarks = {"left out, since the routine is not attention"}};
    for (const Cell& cell : row_) {
      if (cell.key.ends_with("dtype") && IsBlockScaled(cell.text))
        return {.remarks = {Format("left out, since no kernel takes {}", cell.text)}};
    }
    cells_.reserve(row_.size());
    for (const Cell& cell : row_) Read(cell);
    if (const Cell* latent = Find(kLatentDimColumn)) ReadLatentDims(*latent);

    const Cell* pass = Find(kPassColumn);
    const size_t passes = pass ? Choice(*pass, {"fwd", "bwd", "both"}) : 0;
    if (passes != 1) result_.problems.push_back(cells_);
    if (passes != 0) AddBackward(*pass);
    return std::move(result_);
  }

 private:
  const Cell* Find(std::string_view key) const {
    const auto found = std::ranges::find(row_, key, &Cell::key);
    return found == row_.end() ? nullptr : &*found;
  }

  size_t Choice(const Cell& cell, const std::vector<std::string>& choices) const {
    return Field{Place(line_, cell.column), Printable(cell.heading), cell.text}.Choice(choices);
  }

  int64_t Integer(const Cell& cell, int64_t least, int64_t most) const {
    return Field{Place(line_, cell.column), Printable(cell.heading), cell.text}.Integer(least,
                                                                                        most);
  }

  void Put(const Cell& from, std::string key, std::string text) {
    cells_.push_back({from.column, from.heading, std::move(key), std::move(text)});
  }

  std::string DTypeOf(const Cell& cell) {
    if (cell.text != "fp8") return cell.text;
    constexpr std::string_view kGuess = "read with e4m3 for fp8";
    if (std::ranges::count(result_.remarks, kGuess) == 0) result_.remarks.emplace_back(kGuess);
    return "e4m3";
  }

  void Read(const Cell& cell) {
    const std::string& key = cell.key;
    double number = 0;
    if (key == kKvDTypeColumn) {
      if (cell.text == "auto") return;
      for (const char* each : {"k_dtype", "v_dtype"}) Put(cell, each, DTypeOf(cell));
    } else if (key.ends_with("dtype")) {
      Put(cell, key, DTypeOf(cell));
    } else if (key == "precision" && NamesADType(cell.text)) {
      Put(cell, "dtype", DTypeOf(cell));
    } else if ((key == "dropout" || key == "softcap") && absl::SimpleAtod(cell.text, &number) &&
               number > 0) {
      Put(cell, key, "1");
    } else if (key == kWindowLengthColumn) {
      // The length counts the key on the diagonal, and window_left does not.
      if (const int64_t length = Integer(cell, -1, kMaxExtent); length > 0)
        Put(cell, "window_left", std::to_string(length - 1));
    } else if (key == kMaskKindColumn) {
      ReadMaskKind(cell);
    } else if (key == kTransposeAColumn || key == kTransposeBColumn) {
      // PlainValue has made "N" false.
      const bool transposed = Choice(cell, {"n", "t", "false", "true", "0", "1"}) % 2 == 1;
      Put(cell, key == kTransposeAColumn ? "a_layout" : "b_layout",
          transposed ? "columns" : "rows");
    } else if (key == kRoutineColumn) {
      if (cell.text.starts_with("batchprefill")) Put(cell, "cu_seqlens_q", "1");
      if (cell.text.starts_with("batchprefillwithragged")) Put(cell, "cu_seqlens_k", "1");
    } else if (key != kPassColumn && key != kLatentDimColumn && key != kRotaryDimColumn) {
      cells_.push_back(cell);
    }
  }

  void ReadMaskKind(const Cell& cell) {
    Choice(cell, {"no_mask", "top_left", "bottom_right", "causal", "0", "1", "false", "true"});
    if (cell.text == "top_left" || cell.text == "bottom_right") {
      Put(cell, "causal", cell.text);
    } else if (cell.text == "causal") {
      Put(cell, "causal", "1");
    } else if (cell.text != "no_mask") {
      Put(cell, "mask", cell.text);
    }
  }

  // In multi-head latent attention, all heads share one K, whose first columns are V.
  void ReadLatentDims(const Cell& latent) {
    const Cell* rotary = Find(kRotaryDimColumn);
    const int64_t extra = rotary ? Integer(*rotary, 0, kMaxHeadDim) : 0;
    std::erase_if(cells_, [](const Cell& cell) { return cell.key == "hkv"; });
    Put(latent, "hkv", "1");
    Put(latent, "d", std::to_string(Integer(latent, 1, kMaxHeadDim) + extra));
    Put(latent, "dv", latent.text);
    if (extra > 0) Put(latent, "v_in_k", "1");
  }

  void AddBackward(const Cell& pass) {
    const bool has_fp8 = std::ranges::any_of(cells_, [](const Cell& cell) {
      return cell.key.ends_with("dtype") && IsFp8(ParseDType(cell.text).value_or(DType::kF32));
    });
    if (has_fp8) {
      result_.remarks.emplace_back("without a backward problem, since fp8 has no gradient");
      return;
    }
    Put(pass, "op", "backward");
    result_.problems.push_back(cells_);
  }

  const std::vector<Cell>& row_;
  int line_;
  std::vector<Cell> cells_;
  Translation result_;
};

}  // namespace

Translation Translate(const std::vector<Cell>& row, int line) {
  return Translator(row, line).Run();
}

}  // namespace jitattn::cli
