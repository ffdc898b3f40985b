// Names for the stretches of a kernel, which a dump shows as comments.
#pragma once

#include <string_view>
#include <vector>

namespace jitattn::tile {

// What is emitted from here on has this name, which must outlive the kernel.
void Mark(std::string_view name);

// Marks do nothing unless this thread has one of these. While it does, the emitter gives each
// operation a debug location, whose line is the number of its mark.
class Marks {
 public:
  Marks();
  Marks(const Marks&) = delete;
  ~Marks();

  static bool kept();
  // From 1; zero before the first mark.
  static int CurrentLine();
  // Goes back to an earlier mark, and returns the current one.
  static int Resume(int line);

  // Line 1's is first.
  const std::vector<std::string_view>& names() const { return names_; }

 private:
  friend void Mark(std::string_view name);

  std::vector<std::string_view> names_;
  int line_ = 0;
};

}  // namespace jitattn::tile
