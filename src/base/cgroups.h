// The control groups of this process, in version 1 or 2. A scheduler sets its limits on an ancestor
// of the process's own group. `root` is the folder that holds `proc` and `sys`.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/files.h"

namespace megalith {

struct Cgroup {
  Path name;  ///< "/slurm/job_7".
  Path folder;
  bool is_version_1 = false;
};

/// The process's group for a controller such as "memory", followed by its ancestors.
std::vector<Cgroup> own_cgroups(const Path& root, const std::string& controller);

/// The lowest CPU quota of those groups, in cores, rounded up.
std::optional<int64_t> cgroup_core_quota(const Path& root = "/");

}  // namespace megalith
