#include "base/memory_limits.h"

#include <sys/resource.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <tuple>

#include "base/cgroups.h"
#include "base/integers.h"

namespace megalith {
namespace {

int64_t swap_allowed(const Cgroup& group, int64_t swap) {
  const auto figure = read_figure(
      group.folder / (group.is_version_1 ? "memory.memsw.limit_in_bytes" : "memory.swap.max"));
  if (!figure) return swap;
  return std::min(swap, group.is_version_1 ? *figure - group.limit : *figure);
}

}  // namespace

std::vector<MemoryLimit> memory_limits(const Path& root) {
  struct sysinfo system{};
  sysinfo(&system);
  const auto memory = static_cast<int64_t>(system.totalram * system.mem_unit);
  const auto swap = static_cast<int64_t>(system.totalswap * system.mem_unit);
  std::vector<MemoryLimit> limits{{"the machine", memory + swap}};
  for (const Cgroup& group : memory_cgroups(root)) {
    if (group.limit < memory)
      limits.push_back(
          {"the cgroup " + group.name.string(), group.limit + swap_allowed(group, swap)});
  }
  for (const auto& [resource, name, key] :
       {std::tuple{RLIMIT_AS, "the rest of ulimit -v", "VmSize:"},
        {RLIMIT_DATA, "the rest of ulimit -d", "VmData:"}}) {
    rlimit limit{};
    if (getrlimit(resource, &limit) != 0 || limit.rlim_cur > INT64_MAX) continue;
    const int64_t taken = kKiB * read_figure(root / "proc/self/status", key).value_or(0);
    limits.push_back(
        {name, std::max<int64_t>(static_cast<int64_t>(limit.rlim_cur) - taken, 0), false});
  }
  return limits;
}

}  // namespace megalith
