// How much host memory this process may use, according to the machine, its cgroups and ulimit.
// `root` is the folder that holds `proc` and `sys`.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/files.h"

namespace megalith {

struct MemoryLimit {
  std::string name;  ///< For messages: "the cgroup /slurm/job_7".
  int64_t bytes = 0;
  bool is_shared = true;  ///< By the processes of this host that have a limit of the same name.
};

/// The machine's memory and each lower cgroup limit, with the swap that they allow, followed by
/// what is left of `ulimit -v` and `ulimit -d`. What other programs currently use is not
/// subtracted.
std::vector<MemoryLimit> memory_limits(const Path& root = "/");

/// How much more this process could allocate now without swapping or being OOM-killed. The page
/// cache counts as free.
int64_t free_memory_bytes(const Path& root = "/");

/// The number after `key` in a file of /proc or /sys, or without a key the file's first number.
/// Nothing if it is missing or "max".
std::optional<int64_t> read_kernel_number(const Path& path, const std::string& key = "");

}  // namespace megalith
