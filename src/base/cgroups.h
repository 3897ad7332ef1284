// The control groups that count this process's memory, in either version. A scheduler sets its
// limit on a group above the process's own, so all of those matter too.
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
  int64_t limit = 0;  ///< In bytes, without swap.
};

/// Those that have a limit, the innermost first. `root` holds `proc` and `sys`.
std::vector<Cgroup> memory_cgroups(const Path& root);

/// The number behind `key` on a line of one of the kernel's files, or without a key its first.
/// "max" is none.
std::optional<int64_t> read_figure(const Path& path, const std::string& key = "");

}  // namespace megalith
