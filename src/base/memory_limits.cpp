#include "base/memory_limits.h"

#include <sys/resource.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <fstream>
#include <sstream>
#include <tuple>

#include "base/cgroups.h"
#include "base/integers.h"

namespace megalith {
namespace {

struct MemoryCgroup : Cgroup {
  int64_t limit = 0;  ///< In bytes, without swap.
};

/// The cgroups that limit this process's memory, innermost first.
std::vector<MemoryCgroup> memory_cgroups(const Path& root) {
  std::vector<MemoryCgroup> groups;
  for (const Cgroup& group : own_cgroups(root, "memory")) {
    const char* file = group.is_version_1 ? "memory.limit_in_bytes" : "memory.max";
    if (const auto limit = read_kernel_number(group.folder / file))
      groups.push_back({group, *limit});
  }
  return groups;
}

/// Includes descendant cgroups, and excludes the page cache.
int64_t bytes_used_by(const MemoryCgroup& group) {
  const char* usage = group.is_version_1 ? "memory.usage_in_bytes" : "memory.current";
  const std::string prefix = group.is_version_1 ? "total_" : "";
  int64_t used = read_kernel_number(group.folder / usage).value_or(0);
  for (const char* cache : {"active_file ", "inactive_file "})
    used -= read_kernel_number(group.folder / "memory.stat", prefix + cache).value_or(0);
  return std::clamp<int64_t>(used, 0, group.limit);
}

int64_t swap_allowed(const MemoryCgroup& group, int64_t swap) {
  const auto number = read_kernel_number(
      group.folder / (group.is_version_1 ? "memory.memsw.limit_in_bytes" : "memory.swap.max"));
  if (!number) return swap;
  return std::min(swap, group.is_version_1 ? *number - group.limit : *number);
}

}  // namespace

std::optional<int64_t> read_kernel_number(const Path& path, const std::string& key) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (!line.starts_with(key)) continue;
    if (int64_t number = 0; std::istringstream(line.substr(key.size())) >> number) return number;
  }
  return std::nullopt;
}

int64_t free_memory_bytes(const Path& root) {
  int64_t bytes = kKiB * read_kernel_number(root / "proc/meminfo", "MemAvailable:").value_or(0);
  for (const MemoryCgroup& group : memory_cgroups(root))
    bytes = std::min(bytes, group.limit - bytes_used_by(group));
  return bytes;
}

std::vector<MemoryLimit> memory_limits(const Path& root) {
  struct sysinfo system{};
  sysinfo(&system);
  const auto memory = static_cast<int64_t>(system.totalram * system.mem_unit);
  const auto swap = static_cast<int64_t>(system.totalswap * system.mem_unit);
  std::vector<MemoryLimit> limits{{"the machine", memory + swap}};
  for (const MemoryCgroup& group : memory_cgroups(root)) {
    if (group.limit < memory)
      limits.push_back(
          {"the cgroup " + group.name.string(), group.limit + swap_allowed(group, swap)});
  }
  for (const auto& [resource, name, key] :
       {std::tuple{RLIMIT_AS, "the rest of ulimit -v", "VmSize:"},
        {RLIMIT_DATA, "the rest of ulimit -d", "VmData:"}}) {
    rlimit limit{};
    if (getrlimit(resource, &limit) != 0 || limit.rlim_cur > INT64_MAX) continue;
    const int64_t taken = kKiB * read_kernel_number(root / "proc/self/status", key).value_or(0);
    limits.push_back(
        {name, std::max<int64_t>(static_cast<int64_t>(limit.rlim_cur) - taken, 0), false});
  }
  return limits;
}

}  // namespace megalith
