#include "base/machine.h"

#include <hwloc.h>
#include <hwloc/linux.h>
#include <sys/utsname.h>

#include <algorithm>
#include <cstdlib>
#include <memory>

#include "base/cgroups.h"
#include "base/environment.h"
#include "base/error.h"
#include "base/memory_limits.h"

namespace megalith {
namespace {

using Topology = std::unique_ptr<hwloc_topology, decltype(&hwloc_topology_destroy)>;
using CpuSet = std::unique_ptr<hwloc_bitmap_s, decltype(&hwloc_bitmap_free)>;

/// hwloc's plugins load libxml2, OpenCL and X11, none of which is needed here. Only a variable
/// turns them off, and the environment is safe to change only while there is a single thread.
Topology create_topology() {
  constexpr const char* kPlugins = "HWLOC_PLUGINS_PATH";
  const bool skips_plugins =
      !has_env(kPlugins) && read_kernel_number("/proc/self/status", "Threads:") == 1;
  if (skips_plugins) setenv(kPlugins, "", 1);
  hwloc_topology_t topology = nullptr;
  const int status = hwloc_topology_init(&topology);
  if (skips_plugins) unsetenv(kPlugins);
  if (status != 0) fail("cannot initialize hwloc: {}", system_reason());
  return {topology, hwloc_topology_destroy};
}

/// Discovers as little as possible: cores and NUMA nodes, and PCI devices only on request.
Topology load_topology(bool with_pci) {
  Topology topology = create_topology();
  uint64_t flags = HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED;
#if HWLOC_API_VERSION >= 0x00020800
  flags |= HWLOC_TOPOLOGY_FLAG_NO_DISTANCES | HWLOC_TOPOLOGY_FLAG_NO_MEMATTRS |
           HWLOC_TOPOLOGY_FLAG_NO_CPUKINDS;
#endif
  hwloc_topology_set_flags(topology.get(), flags);
  // This component would migrate the thread to every core in turn.
  hwloc_topology_set_components(topology.get(), HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
  hwloc_topology_set_all_types_filter(topology.get(), HWLOC_TYPE_FILTER_KEEP_NONE);
  if (with_pci) {
    for (const hwloc_obj_type_t type : {HWLOC_OBJ_PACKAGE, HWLOC_OBJ_GROUP, HWLOC_OBJ_PCI_DEVICE}) {
      hwloc_topology_set_type_filter(
          topology.get(), type,
          type == HWLOC_OBJ_GROUP ? HWLOC_TYPE_FILTER_KEEP_STRUCTURE : HWLOC_TYPE_FILTER_KEEP_ALL);
    }
  }
  if (hwloc_topology_load(topology.get()) != 0)
    fail("hwloc cannot read this machine's topology: {}", system_reason());
  return topology;
}

hwloc_topology_t cpu_topology() {
  static const Topology topology = load_topology(/*with_pci=*/false);
  return topology.get();
}

CpuSet to_cpu_set(const std::vector<int>& cores) {
  CpuSet set(hwloc_bitmap_alloc(), hwloc_bitmap_free);
  for (const int core : cores) hwloc_bitmap_set(set.get(), core);
  return set;
}

std::vector<int> to_cores(hwloc_const_cpuset_t set) {
  std::vector<int> cores;
  for (int core = -1; (core = hwloc_bitmap_next(set, core)) >= 0;) cores.push_back(core);
  return cores;
}

}  // namespace

std::string host_name() {
  utsname system{};
  uname(&system);
  return system.nodename;
}

std::vector<int> allowed_cores() {
  const CpuSet mask = to_cpu_set({});
  // Unlike hwloc_get_cpubind, this asks the kernel even where a site sets HWLOC_XMLFILE.
  const bool is_known = hwloc_linux_get_tid_cpubind(cpu_topology(), 0, mask.get()) == 0;
  return to_cores(is_known ? mask.get() : hwloc_topology_get_allowed_cpuset(cpu_topology()));
}

std::vector<int> cores_near(const std::string& pci_address, const std::vector<int>& allowed) {
  const Topology topology = load_topology(/*with_pci=*/true);
  const CpuSet set = to_cpu_set(allowed);
  const bool is_bound =
      hwloc_bitmap_isincluded(hwloc_topology_get_allowed_cpuset(topology.get()), set.get()) == 0;
  hwloc_obj_t device = hwloc_get_pcidev_by_busidstring(topology.get(), pci_address.c_str());
  if (is_bound || device == nullptr) return allowed;
  hwloc_bitmap_and(set.get(), set.get(),
                   hwloc_get_non_io_ancestor_obj(topology.get(), device)->cpuset);
  return hwloc_bitmap_iszero(set.get()) != 0 ? allowed : to_cores(set.get());
}

void bind_to_cores(const std::vector<int>& cores) {
  hwloc_set_cpubind(cpu_topology(), to_cpu_set(cores).get(), HWLOC_CPUBIND_PROCESS);
}

int core_quota() {
  const int64_t cores = std::max(hwloc_get_nbobjs_by_type(cpu_topology(), HWLOC_OBJ_PU), 1);
  return static_cast<int>(std::min(cores, cgroup_core_quota().value_or(cores)));
}

int usable_cores() { return std::min(static_cast<int>(allowed_cores().size()), core_quota()); }

int64_t usable_memory_bytes() {
  int64_t bytes = INT64_MAX;
  for (const MemoryLimit& limit : memory_limits()) {
    if (limit.is_shared) bytes = std::min(bytes, limit.bytes);
  }
  return bytes;
}

}  // namespace megalith
