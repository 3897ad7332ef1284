// What this process may use of the machine.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace megalith {

std::string host_name();

/// The numbers of the cores in the affinity mask.
std::vector<int> allowed_cores();

/// The cores that all processes of this container have together: the machine's, or its CPU quota.
int core_quota();

/// The cores of the affinity mask, or fewer where a container's CPU quota says so.
int usable_cores();

/// The machine's memory and swap, or less where a container's limit says so.
int64_t usable_memory_bytes();

}  // namespace megalith
