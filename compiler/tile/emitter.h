// Builds one kernel in MLIR's LLVM dialect. It is the only part of the tile library that includes
// MLIR, which keeps everything else quick to compile.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/tile/expr.h"

namespace mlir {
class Block;
class Operation;
}  // namespace mlir

namespace jitattn::tile {

enum class Comparison { kLess, kLessOrEqual, kEqual, kNotEqual };

class Emitter {
 public:
  // While it lives, it is this thread's current emitter.
  explicit Emitter(std::string kernel_name);
  ~Emitter();
  static Emitter& Current();

  // Starts the kernel, and returns its parameters.
  std::vector<Expr> Open(const std::vector<Type>& parameters);
  // Ends and verifies it.
  void Finish();
  mlir::Operation* module() const;
  std::string ToText() const;

  // An operation that has no attributes, by its name.
  Expr Op(std::string_view name, Type result, const std::vector<Expr>& operands);
  Expr Compare(Comparison comparison, const Expr& a, const Expr& b);
  // A sum that the caller knows not to overflow, which lets LLVM widen loop counters.
  Expr AddWithoutOverflow(const Expr& a, const Expr& b);
  Expr Shuffle(const Expr& a, const Expr& b, const std::vector<int>& lanes);
  std::vector<Expr> Intrinsic(std::string_view name, const std::vector<Type>& results,
                              const std::vector<Expr>& operands);
  // Inline assembly. It keeps its place among other such, and among loads and stores.
  std::vector<Expr> Assembly(std::string_view text, std::string_view constraints,
                             const std::vector<Type>& results, const std::vector<Expr>& operands);

  // Calls a function of the attachments, which is then inlined.
  Expr Call(std::string_view name, Type result, const std::vector<Expr>& operands);
  // Bitcode to link into the kernel, or assembly to go before it.
  void Attach(const std::string& code);
  const std::vector<std::string>& attachments() const;

  // The address, as an i32, of the memory in `address_space` whose size the launch gives.
  Expr DynamicMemory(int address_space);
  // Private memory. LLVM keeps it in registers if every index is static.
  Expr Reserve(Type type, int count, int address_space = 0);
  Expr Advance(const Expr& pointer, const Expr& bytes);
  Expr Load(Type type, const Expr& pointer, int alignment, bool constant = false);
  // `array[index]` in each lane.
  Expr Gather(Scalar element, const Expr& array, const Expr& index);
  void Store(const Expr& value, const Expr& pointer, int alignment);
  // Orders this thread's accesses as the rest of its block sees them.
  void Fence(bool release);
  // For an i32 that other blocks use meanwhile. `scope` is LLVM's name for all who share it.
  Expr FetchAdd(const Expr& value, const Expr& pointer, std::string_view scope = "");
  Expr LoadAcquiring(const Expr& pointer, std::string_view scope = "");
  void StoreReleasing(const Expr& value, const Expr& pointer, std::string_view scope = "");

  mlir::Block* NewBlock();
  // Moves the block to the end, so that the text reads in the order of emission.
  void Enter(mlir::Block* block);
  void Jump(mlir::Block* to);
  void Branch(const Expr& condition, mlir::Block* yes, mlir::Block* no);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace jitattn::tile
