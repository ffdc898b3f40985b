#pragma once

#include <nanobind/nanobind.h>

namespace jitattn::python {

// jitattn.append, with all its arguments by name.
void Append(const nanobind::dict& arguments);

}  // namespace jitattn::python
