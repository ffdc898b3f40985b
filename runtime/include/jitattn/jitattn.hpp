// jitattn for C++17: owning handles, and exceptions in place of statuses.
#ifndef JITATTN_JITATTN_HPP_
#define JITATTN_JITATTN_HPP_

#include <memory>
#include <stdexcept>
#include <string>

#include "jitattn.h"

namespace jitattn {
inline namespace api {

class Exception : public std::runtime_error {
 public:
  Exception(jitattn_status status, const char* message)
      : std::runtime_error(message), status_(status) {}
  jitattn_status status() const { return status_; }

 private:
  jitattn_status status_;
};

inline void ThrowIfFailed(jitattn_status status) {
  if (status != JITATTN_OK) throw Exception(status, jitattn_last_error());
}

// A C struct that starts out zeroed, with its size set.
template <typename Struct>
struct Sized : Struct {
  Sized() : Struct{} { this->struct_size = sizeof(Struct); }
};

using AppendArgs = Sized<jitattn_append_args>;
using AttentionArgs = Sized<jitattn_attention_args>;
using CacheRequest = Sized<jitattn_cache_request>;
using ContextOptions = Sized<jitattn_context_options>;
using TiledMatmulArgs = Sized<jitattn_matmul_args>;
using MergeArgs = Sized<jitattn_merge_args>;
using Request = Sized<jitattn_request>;
using Table = Sized<jitattn_table>;

// Copies share one context.
class Context {
 public:
  // The process's default context.
  Context() = default;
  explicit Context(const jitattn_context_options& options) {
    jitattn_context* context = nullptr;
    ThrowIfFailed(jitattn_context_create(&options, &context));
    handle_.reset(context, jitattn_context_destroy);
  }

  jitattn_context* get() const { return handle_.get(); }

  void Attention(const jitattn_attention_args& args) const {
    ThrowIfFailed(jitattn_attention(get(), &args));
  }

  void Append(const jitattn_append_args& args) const {
    ThrowIfFailed(jitattn_append(get(), &args));
  }
  void BlockMap(const jitattn_attention_args& args) const {
    ThrowIfFailed(jitattn_block_map(get(), &args));
  }

  void Merge(const jitattn_merge_args& args) const { ThrowIfFailed(jitattn_merge(get(), &args)); }

  void TiledMatmul(const jitattn_matmul_args& args) const {
    ThrowIfFailed(jitattn_tiled_matmul(get(), &args));
  }

  // These return JSON.
  std::string Blueprints(const jitattn_request& request) const {
    return Text([&](char** json) { return jitattn_blueprints(get(), &request, json); });
  }
  std::string Explain(const jitattn_request& request) const {
    return Text([&](char** json) { return jitattn_explain(get(), &request, json); });
  }
  std::string Tune(const jitattn_request& request) const {
    return Text([&](char** json) { return jitattn_tune(get(), &request, json); });
  }
  std::string Check(const jitattn_request& request) const {
    return Text([&](char** json) { return jitattn_check(get(), &request, json); });
  }
  std::string Bench(const jitattn_request& request) const {
    return Text([&](char** json) { return jitattn_bench(get(), &request, json); });
  }
  std::string Cache(const jitattn_cache_request& request) const {
    return Text([&](char** json) { return jitattn_cache(get(), &request, json); });
  }
  std::string Doctor() const {
    return Text([&](char** json) { return jitattn_doctor(get(), json); });
  }
  std::string Stats() const {
    return Text([&](char** json) { return jitattn_stats(get(), json); });
  }

  std::string Dump(const jitattn_request& request) const {
    char* bytes = nullptr;
    size_t size = 0;
    ThrowIfFailed(jitattn_dump(get(), &request, &bytes, &size));
    return {Owned(bytes, jitattn_free).get(), size};
  }

 private:
  using Owned = std::unique_ptr<char, void (*)(char*)>;

  template <typename Call>
  static std::string Text(Call call) {
    char* text = nullptr;
    ThrowIfFailed(call(&text));
    return Owned(text, jitattn_free).get();
  }

  std::shared_ptr<jitattn_context> handle_;
};

// Keeps its context alive.
class Plan {
 public:
  Plan(const Context& context, const jitattn_attention_args& args) {
    jitattn_plan* plan = nullptr;
    ThrowIfFailed(jitattn_plan_create(context.get(), &args, &plan));
    handle_.reset(plan, [context](jitattn_plan* done) { jitattn_plan_destroy(done); });
  }

  size_t workspace_size() const { return jitattn_plan_workspace_size(handle_.get()); }
  std::string blueprint() const { return jitattn_plan_blueprint(handle_.get()); }

  void Run(const jitattn_attention_args& args, void* workspace, size_t size) const {
    ThrowIfFailed(jitattn_plan_run(handle_.get(), &args, workspace, size));
  }

 private:
  std::shared_ptr<jitattn_plan> handle_;
};

}  // namespace api
}  // namespace jitattn

#endif  // JITATTN_JITATTN_HPP_
