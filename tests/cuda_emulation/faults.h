// Makes a stand-in library give wrong values, so that a test can see whether they are caught.
#pragma once

#include <cstdlib>
#include <string_view>

namespace megalith::emulation {

/// Whether EMULATED_FAULTS names it.
inline bool has_fault(std::string_view name) {
  const char* faults = std::getenv("EMULATED_FAULTS");
  return faults != nullptr && std::string_view(faults).find(name) != std::string_view::npos;
}

/// 1, unless there is such a fault.
inline float fault_factor(std::string_view name) { return has_fault(name) ? 1.1F : 1; }

}  // namespace megalith::emulation
