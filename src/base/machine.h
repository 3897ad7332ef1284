// The cores and memory that this process may use. A "core" is a logical CPU. hwloc provides the
// topology and the affinity; it does not read CFS quotas or memory limits, so those are read here.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace megalith {

std::string host_name();

/// The OS indices of the cores in this thread's affinity mask, in ascending order.
std::vector<int> allowed_cores();

/// Narrows `allowed` to the cores nearest to a PCI device such as "0000:3b:00.0". Returns it
/// unchanged if the process is bound to fewer cores than its cgroup has, or if none is near.
std::vector<int> cores_near(const std::string& pci_address, const std::vector<int>& allowed);

/// Sets the affinity of all threads of this process, if the system permits it.
void bind_to_cores(const std::vector<int>& cores);

/// The cores that all processes of this container have together: the machine's, or its CPU quota.
int core_quota();

/// The cores of the affinity mask, or fewer where a container's CPU quota says so.
int usable_cores();

/// The machine's memory and swap, or less where a container's limit says so.
int64_t usable_memory_bytes();

}  // namespace megalith
