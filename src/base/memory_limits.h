// What bounds the memory of this process, whatever other programs hold at the moment.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/files.h"

namespace megalith {

struct MemoryLimit {
  std::string name;  ///< For people: "the cgroup /slurm/job_7".
  int64_t bytes = 0;
  bool is_shared = true;  ///< By the processes of this host that have a limit of the same name.
};

/// The machine's memory, and each lower limit of a cgroup around this process, all with the swap
/// that they allow. Then what `ulimit -v` and `ulimit -d` leave. `root` is where /proc and /sys
/// are.
std::vector<MemoryLimit> memory_limits(const Path& root = "/");

}  // namespace megalith
