#include "runtime/devices/cpu/loader.h"

#include <llvm/ExecutionEngine/JITLink/ELF_x86_64.h>
#include <llvm/ExecutionEngine/JITLink/JITLink.h>

#include "runtime/devices/cpu/code_pages.h"
#include "support/error.h"
#include "support/fork.h"
#include "support/stack.h"

namespace jitattn {
namespace {

namespace jitlink = llvm::jitlink;
namespace orc = llvm::orc;

// A kernel calls nothing and keeps no state. So it needs no ORC session with its tables of symbols,
// and its code and constants can share pages.
class Linker final : public jitlink::JITLinkMemoryManager {
 public:
  Linker(std::shared_ptr<CodePages> pages, const KernelImage& image)
      : pool_(std::move(pages)), image_(image) {}

  Loader::Code Link() {
    auto graph = jitlink::createLinkGraphFromELFObject_x86_64(
        {image_.code, image_.name}, std::make_shared<orc::SymbolStringPool>());
    if (graph) {
      jitlink::link_ELF_x86_64(std::move(*graph), std::make_unique<Context>(*this));
    } else {
      errors_ = llvm::toString(graph.takeError());
    }
    if (thrown_) std::rethrow_exception(thrown_);
    if (!errors_.empty()) Fail(Fault::kDevice, "cannot load a CPU kernel: {}", errors_);
    CodePages::Write(pages_, linked_);
    return std::move(code_);
  }

 private:
  static llvm::Error Failure(const std::string& why) { return llvm::createStringError(why); }

  struct Context final : jitlink::JITLinkContext {
    explicit Context(Linker& owner) : JITLinkContext(nullptr), linker(owner) {}

    JITLinkMemoryManager& getMemoryManager() override { return linker; }
    void notifyFailed(llvm::Error error) override {
      linker.errors_ = llvm::toString(std::move(error));
    }
    void lookup(const LookupMap& symbols,
                std::unique_ptr<jitlink::JITLinkAsyncLookupContinuation> next) override {
      if (symbols.empty()) return next->run(jitlink::AsyncLookupResult());
      next->run(Failure("it needs the symbol " + (*symbols.begin()->first).str()));
    }
    llvm::Error notifyResolved(jitlink::LinkGraph& graph) override {
      const auto* entry = graph.findDefinedSymbolByName(graph.intern(linker.image_.name));
      if (entry == nullptr) return Failure("it does not define " + linker.image_.name);
      linker.code_.entry = entry->getAddress().toPtr<Loader::Entry>();
      return llvm::Error::success();
    }
    void notifyFinalized(FinalizedAlloc allocation) override { allocation.release(); }

    Linker& linker;
  };

  // Link writes the pages, and Loader::Code frees them.
  struct Allocation final : InFlightAlloc {
    void finalize(OnFinalizedFunction done) override { done(FinalizedAlloc(orc::ExecutorAddr())); }
    void abandon(OnAbandonedFunction done) override { done(llvm::Error::success()); }
  };
  void deallocate(std::vector<FinalizedAlloc> allocations, OnDeallocatedFunction done) override {
    for (FinalizedAlloc& allocation : allocations) allocation.release();
    done(llvm::Error::success());
  }

  void allocate(const jitlink::JITLinkDylib* /*library*/, jitlink::LinkGraph& graph,
                OnAllocatedFunction done) override {
    jitlink::BasicLayout layout(graph);
    // No exception may pass through LLVM.
    try {
      Place(layout);
    } catch (const std::exception&) {
      thrown_ = std::current_exception();
      return done(Failure("it has no memory"));
    }
    if (llvm::Error error = layout.apply()) return done(std::move(error));
    done(std::make_unique<Allocation>());
  }

  void Place(jitlink::BasicLayout& layout) {
    std::vector<size_t> offsets;
    size_t bytes = 0;
    for (const auto& [group, segment] : layout.segments()) {
      const bool writable =
          (orc::toSysMemoryProtectionFlags(group.getMemProt()) & llvm::sys::Memory::MF_WRITE) != 0;
      if (writable || segment.Alignment.value() > CodePages::kPageBytes) {
        Fail(Fault::kDevice, "cannot load a CPU kernel: it has writable or overaligned data");
      }
      offsets.push_back(llvm::alignTo(bytes, segment.Alignment));
      bytes = offsets.back() + segment.ContentSize + segment.ZeroFillSize;
    }
    linked_.resize(bytes);
    pages_ = pool_->Take(bytes);
    code_.memory = {pages_.data(), [pool = pool_, pages = pages_](void*) { pool->Release(pages); }};
    auto offset = offsets.begin();
    for (auto& [group, segment] : layout.segments()) {
      segment.Addr = orc::ExecutorAddr::fromPtr(pages_.data() + *offset);
      segment.WorkingMem = linked_.data() + *offset++;
    }
  }

  const std::shared_ptr<CodePages> pool_;
  const KernelImage& image_;
  std::vector<char> linked_;  // What the pages will hold.
  std::span<char> pages_;
  Loader::Code code_;
  std::string errors_;
  std::exception_ptr thrown_;
};

}  // namespace

Loader::Loader() : pages_(std::make_shared<CodePages>()) {}

Loader::Code Loader::Load(const KernelImage& image) {
  const ForkDelay delay;
  return OnLargeStack([&] { return Linker(pages_, image).Link(); });
}

}  // namespace jitattn
