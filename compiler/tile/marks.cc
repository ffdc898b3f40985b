#include "compiler/tile/marks.h"

#include <algorithm>
#include <utility>

namespace jitattn::tile {
namespace {

thread_local Marks* current = nullptr;

}  // namespace

void Mark(std::string_view name) {
  if (current == nullptr) return;
  std::vector<std::string_view>& names = current->names_;
  if (std::ranges::count(names, name) == 0) names.push_back(name);
  current->line_ = 1 + (std::ranges::find(names, name) - names.begin());
}

Marks::Marks() { current = this; }
Marks::~Marks() { current = nullptr; }

bool Marks::kept() { return current != nullptr; }
int Marks::CurrentLine() { return kept() ? current->line_ : 0; }
int Marks::Resume(int line) { return kept() ? std::exchange(current->line_, line) : 0; }

}  // namespace jitattn::tile
