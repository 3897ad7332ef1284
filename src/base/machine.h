// What this process may use of the machine.
#pragma once

#include <cstdint>

namespace megalith {

/// The cores of the affinity mask, or fewer where a container's CPU quota says so.
int usable_cores();

/// The machine's memory and swap, or less where a container's limit says so.
int64_t usable_memory_bytes();

}  // namespace megalith
