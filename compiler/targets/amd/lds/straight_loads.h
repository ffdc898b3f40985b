#pragma once

namespace llvm {
class Function;
}

namespace jitattn::amd {

// Tells LLVM that no other access to LDS touches what a load straight into it is writing. The ring
// sees to that, and LLVM would otherwise wait for the next block before it read this one.
void SetStraightLoadsApart(llvm::Function& kernel);

}  // namespace jitattn::amd
