#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "compiler/contract/target.h"

namespace jitattn {

// A kernel's instructions in order, for counting those of its main loop.
class Listing {
 public:
  enum class Kind { kOther, kMatrix, kExp, kWideLoad };
  enum class Taken {
    kAlways,
    kSometimes,
    kWithNoLanes,  // It only skips what no lane would do.
  };

  void AddLabel(std::string_view name) { labels_.emplace(name, instructions_.size()); }
  void AddInstruction(std::string opcode, Kind kind);
  // The last instruction may jump there, or with no such label leave the kernel.
  void AddBranchTo(std::string_view label, Taken taken);
  // Counts loops that overlap as one, for a compiler that lays a loop out with several back edges.
  void JoinLoops();

  // By opcode: "loop_" with both sides of each branch, and "usual_" on the usual path. That is the
  // shortest way round that passes the loop's busiest stretch, and leaves out no load of a
  // stream. So it masks nothing, rescales nothing, and repeats no inner loop.
  Resources MainLoopMix() const;

 private:
  struct Instruction {
    std::string opcode;
    Kind kind;
    std::string target;
    Taken taken = Taken::kSometimes;
  };
  using Span = std::pair<size_t, size_t>;

  int64_t Count(const Span& span, Kind kind) const;
  Span MainLoop() const;
  // An instruction of its stretch without a branch that has the most of its work.
  size_t HeartOf(const Span& loop) const;
  std::vector<size_t> After(size_t at) const;
  std::vector<size_t> UsualPath(const Span& loop) const;
  Resources MixOf(const std::vector<size_t>& places, const std::string& prefix) const;

  std::vector<Instruction> instructions_;
  std::map<std::string, size_t, std::less<>> labels_;
  std::vector<Span> loops_;
};

}  // namespace jitattn
