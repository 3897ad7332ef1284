#include "base/free_memory.h"

#include <algorithm>
#include <string>

#include "base/cgroups.h"
#include "base/integers.h"

namespace megalith {
namespace {

/// With the groups below it, and without its cached files.
int64_t bytes_used_by(const Cgroup& group) {
  const char* usage = group.is_version_1 ? "memory.usage_in_bytes" : "memory.current";
  const std::string prefix = group.is_version_1 ? "total_" : "";
  int64_t used = read_figure(group.folder / usage).value_or(0);
  for (const char* cache : {"active_file ", "inactive_file "})
    used -= read_figure(group.folder / "memory.stat", prefix + cache).value_or(0);
  return std::clamp<int64_t>(used, 0, group.limit);
}

}  // namespace

int64_t free_memory_bytes(const Path& root) {
  int64_t bytes = kKiB * read_figure(root / "proc/meminfo", "MemAvailable:").value_or(0);
  for (const Cgroup& group : memory_cgroups(root))
    bytes = std::min(bytes, group.limit - bytes_used_by(group));
  return bytes;
}

}  // namespace megalith
