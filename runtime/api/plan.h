#pragma once

#include <jitattn/jitattn.h>

#include "runtime/call/attention_call.h"
#include "runtime/engine/engine.h"

// The kernels for calls like one, loaded and checked in advance.
struct jitattn_plan {
 public:
  jitattn_plan(jitattn::Engine& engine, jitattn::AttentionCall& call,
               const std::optional<jitattn::Blueprint>& forced, void* stream);

  size_t workspace_bytes() const { return workspace_bytes_; }
  const std::string& blueprint() const { return whole_.loaded->id.blueprint; }

  // It allocates nothing.
  void Run(jitattn::AttentionCall& call, void* stream, void* workspace, size_t bytes) const;

 private:
  struct PlannedPart {
    jitattn::Part::Kind kind;
    jitattn::Attention problem;
    jitattn::Serving serving;
  };

  // False if it ran nothing, since the call has other parts than the plan's.
  bool RunInParts(jitattn::AttentionCall& call, void* stream, void* workspace, size_t bytes) const;

  jitattn::Engine& engine_;
  jitattn::Device& device_;
  jitattn::Attention problem_;
  int64_t mask_map_cells_;  // That its workspace has room for.
  jitattn::Serving whole_;
  std::vector<PlannedPart> parts_;
  size_t workspace_bytes_;
};
