#include "base/cgroups.h"

#include <fstream>
#include <sstream>

namespace megalith {

std::vector<Cgroup> memory_cgroups(const Path& root) {
  std::vector<Cgroup> groups;
  std::ifstream own(root / "proc/self/cgroup");
  for (std::string line; std::getline(own, line);) {  // NUMBER:CONTROLLERS:PATH
    const size_t start = line.find(':') + 1;
    const size_t end = line.find(':', start);
    const std::string controllers = line.substr(start, end - start);
    const bool is_version_1 = !controllers.empty();
    if (is_version_1 && controllers.find("memory") == std::string::npos) continue;
    const Path mount = root / (is_version_1 ? "sys/fs/cgroup/memory" : "sys/fs/cgroup");
    for (Path name = line.substr(end + 1);; name = name.parent_path()) {
      const Path folder = mount / name.relative_path();
      if (const auto limit =
              read_figure(folder / (is_version_1 ? "memory.limit_in_bytes" : "memory.max")))
        groups.push_back({name, folder, is_version_1, *limit});
      if (!name.has_relative_path()) break;
    }
  }
  return groups;
}

std::optional<int64_t> read_figure(const Path& path, const std::string& key) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (!line.starts_with(key)) continue;
    if (int64_t figure = 0; std::istringstream(line.substr(key.size())) >> figure) return figure;
  }
  return std::nullopt;
}

}  // namespace megalith
