#include "integrations/onnxruntime/attend.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <functional>

#include "integrations/onnxruntime/mask_bounds.h"
#include "integrations/onnxruntime/rows.h"

namespace jitattn::ort {
namespace {

bool AllEqual(const std::vector<int64_t>& numbers) {
  return std::ranges::adjacent_find(numbers, std::not_equal_to()) == numbers.end();
}

// A cache's spare room is cut off, so an even batch needs no lengths.
void DropUnusedKeys(Attention& attention) {
  const int64_t keys = std::ranges::max(attention.lengths);
  for (Tensor* rows : {&attention.k, &attention.v}) *rows = rows->Slice(kTokens, 0, keys);
  for (Tensor* scores : {&attention.mask, &attention.padding}) {
    Require(!*scores || (*scores)[kColumns] >= keys, *scores, ", but there are ", keys, " keys");
    *scores = scores->Slice(kColumns, 0, keys);
  }
}

// The arguments of one jitattn call, with all that they point to.
class Call {
 public:
  Call(Run& run, const Attention& attention) : run_(run) {
    args.q = Hold(attention.q);
    args.k = Hold(attention.k);
    args.v = Hold(attention.v);
    args.out = Hold(attention.out);
    args.sinks = Hold(attention.sinks);
    if (!AllEqual(attention.lengths)) args.kv_lengths = Hold("the lengths", attention.lengths);
    args.has_scale = attention.scale.has_value();
    args.scale = attention.scale.value_or(0);
    args.softcap = attention.softcap;
    SetDiagonal(attention);
    (attention.mask.type() == kBool ? args.mask : args.bias) = Hold(attention.mask);
    if (attention.padding && args.bias == nullptr) {
      args.bias = Hold(attention.padding);
    } else if (attention.padding) {
      AddTable("padding", attention.padding);
      added_ = " + padding[b, h, q, kv]";
    }
    args.lend_workspace = Lend;
    args.lender = &run;
  }

  void AddTable(const char* name, const Tensor& tensor) { NewTable(name).tensor = Hold(tensor); }
  void AddNumber(const char* name, double number) { NewTable(name).number = number; }
  // The score becomes that expression, before anything is added to it.
  void ReplaceScores(const char* expression) { score_ = expression; }

  void Launch() {
    const std::string modifier = score_ + added_;
    if (!tables_.empty()) args.score_mod = modifier.c_str();
    args.tables = tables_.data();
    args.table_count = tables_.size();
    run_.context().Attention(args);
  }

  AttentionArgs args;

 private:
  static void* Lend(void* run, size_t bytes) noexcept {
    void* memory = nullptr;
    Succeeded(Guard([&] { memory = static_cast<Run*>(run)->Allocate(bytes); }));
    return memory;
  }

  const DLTensor* Hold(const Tensor& tensor) {
    if (!tensor) return nullptr;
    auto& [view, described] = held_.emplace_back(tensor, DLTensor());
    described = view.dlpack();
    return &described;
  }
  const DLTensor* Hold(const char* name, const std::vector<int64_t>& numbers) {
    return Hold(Tensor(name, numbers.data(), kInt64, Shape{std::ssize(numbers)}));
  }

  jitattn_table& NewTable(const char* name) {
    jitattn_table& table = tables_.emplace_back(Table());
    table.name = name;
    return table;
  }

  // An offset is given only where it must be, so the usual call is one that a cache is warmed for.
  void SetDiagonal(const Attention& attention) {
    args.causal = attention.causal ? JITATTN_CAUSAL_BOTTOM_RIGHT : JITATTN_CAUSAL_NONE;
    if (attention.has_window()) {
      args.has_window = 1;
      args.window_left = attention.window_left;
      args.window_right = attention.window_right;
    }
    if (!attention.causal && !attention.has_window()) return;
    const auto ends_at = [&](int64_t offset, int64_t keys) {
      return offset + attention.q[kTokens] == keys;
    };
    if (std::ranges::equal(attention.offsets, attention.lengths, ends_at)) return;
    if (AllEqual(attention.offsets)) {
      args.has_q_offset = 1;
      args.q_offset = attention.offsets[0];
    } else {
      args.q_offsets = Hold("the offsets", attention.offsets);
    }
  }

  Run& run_;
  std::deque<std::pair<Tensor, DLTensor>> held_;
  std::vector<jitattn_table> tables_;
  std::string score_ = "score", added_;
};

// Every q.k, as [B, H, S, keys].
Tensor Products(Run& run, const Tensor& q, const Tensor& k) {
  const Tensor products = run.Scratch("q.k", kF32, {q[kBatch], q[kHeads], q[kTokens], k[kTokens]});
  for (int64_t batch = 0; batch < q[kBatch]; ++batch) {
    for (int64_t head = 0; head < q[kHeads]; ++head) {
      const Tensor left = q.Select(0, batch).Select(0, head);
      const Tensor right = k.Select(0, batch).Select(0, head * k[kHeads] / q[kHeads]).Swap(0, 1);
      const Tensor result = products.Select(0, batch).Select(0, head);
      const DLTensor a = left.dlpack(), b = right.dlpack(), out = result.dlpack();
      const DLTensor *a_tile = &a, *b_tile = &b, *out_tile = &out;
      TiledMatmulArgs args;
      args.m_tiles = args.n_tiles = args.k_tiles = 1;
      args.a = &a_tile, args.b = &b_tile, args.out = &out_tile;
      run.context().TiledMatmul(args);
    }
  }
  return products;
}

// A model need not say how wide its heads are, so a node that was claimed may meet any. The scores
// then come from a table of products, and V is taken in slices.
void AttendWithWideHeads(Run& run, const Attention& attention) {
  const Tensor products = Products(run, attention.q, attention.k);
  Attention part = attention;
  part.q = attention.q.Slice(kColumns, 0, 1);
  part.k = attention.k.Slice(kColumns, 0, 1);
  part.softcap = 0;
  for (int64_t first = 0; first < attention.v[kColumns]; first += kMostColumns) {
    const int64_t count = std::min(kMostColumns, attention.v[kColumns] - first);
    part.v = attention.v.Slice(kColumns, first, count);
    part.out = attention.out.Slice(kColumns, first, count);
    Call call(run, part);
    call.AddTable("products", products);
    call.AddNumber("factor", attention.scale.value_or(1 / std::sqrt(attention.q[kColumns])));
    if (attention.softcap == 0) {
      call.ReplaceScores("factor * products[b, h, q, kv]");
    } else {
      call.AddNumber("cap", attention.softcap);
      call.ReplaceScores("cap * tanh(factor * products[b, h, q, kv] / cap)");
    }
    call.Launch();
  }
}

}  // namespace

void CheckHeads(const Tensor& q, const Tensor& k, const Tensor& v) {
  for (const Tensor* each : {&q, &k, &v}) Require(each->rank() == 4, *each, ", but needs 4 dims");
  Require(k[kHeads] > 0 && q[kHeads] % k[kHeads] == 0, "K has ", k[kHeads],
          " heads, which does not divide Q's ", q[kHeads]);
  Require(k[kBatch] == q[kBatch] && k[kColumns] == q[kColumns],
          "as [batch, heads, tokens, head size], ", k, ", which does not suit this: ", q);
  Require(v.HasShape({k[kBatch], k[kHeads], k[kTokens], v[kColumns]}),
          "as [batch, heads, tokens, head size], ", v, ", which does not suit this: ", k);
}

void Attend(Run& run, Attention attention) {
  if (attention.out.count() == 0) return;
  DropUnusedKeys(attention);
  BoundByMask(attention);
  DropUnusedKeys(attention);
  if (attention.k[kTokens] == 0) {
    const Tensor& out = attention.out;
    ForSpans(run, out, [&](int64_t batch, int64_t head, int64_t first, int64_t count) {
      for (int64_t token = first; token < first + count; ++token) {
        std::fill_n(out.Row(batch, head, token), out.row_bytes(), 0);
      }
    });
  } else if (std::max(attention.q[kColumns], attention.v[kColumns]) > kMostColumns) {
    AttendWithWideHeads(run, attention);
  } else {
    Call(run, attention).Launch();
  }
}

}  // namespace jitattn::ort
