#include "base/cgroups.h"

#include <algorithm>
#include <fstream>

#include "base/integers.h"

namespace megalith {

std::vector<Cgroup> own_cgroups(const Path& root, const std::string& controller) {
  std::vector<Cgroup> groups;
  std::ifstream own(root / "proc/self/cgroup");
  for (std::string line; std::getline(own, line);) {  // NUMBER:CONTROLLERS:PATH
    const size_t start = line.find(':') + 1;
    const size_t end = line.find(':', start);
    const std::string controllers = "," + line.substr(start, end - start) + ",";
    const bool is_version_1 = end > start;
    if (is_version_1 && controllers.find("," + controller + ",") == std::string::npos) continue;
    const Path mount = root / "sys/fs/cgroup" / (is_version_1 ? controller : "");
    for (Path name = line.substr(end + 1);; name = name.parent_path()) {
      groups.push_back({name, mount / name.relative_path(), is_version_1});
      if (!name.has_relative_path()) break;
    }
  }
  return groups;
}

std::optional<int64_t> cgroup_core_quota(const Path& root) {
  std::optional<int64_t> lowest;
  for (const Cgroup& group : own_cgroups(root, "cpu")) {
    // Without a quota, version 1 has -1, and version 2 "max", which does not parse.
    int64_t quota = 0;
    int64_t period = 0;
    if (group.is_version_1) {
      std::ifstream(group.folder / "cpu.cfs_quota_us") >> quota;
      std::ifstream(group.folder / "cpu.cfs_period_us") >> period;
    } else {
      std::ifstream(group.folder / "cpu.max") >> quota >> period;
    }
    if (quota > 0 && period > 0)
      lowest = std::min(lowest.value_or(INT64_MAX), divide_up(quota, period));
  }
  return lowest;
}

}  // namespace megalith
