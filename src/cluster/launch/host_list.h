// Parsers for host files and for Slurm's lists. They refuse what is malformed.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"

namespace megalith {

struct ListedHost {
  std::string name;
  std::optional<int64_t> slots;  ///< Where the list gives a count.
  int64_t mentions = 1;
};

/// One host per line: `name`, `name slots=N` (DeepSpeed, Open MPI) or `name:N` (MPICH), with `#`
/// comments. A host that is repeated keeps its first position, and its slots add up.
std::vector<ListedHost> read_host_file(const Path& path);

/// The names of a Slurm list such as `login,nid[001-003,007]`.
std::vector<std::string> expand_host_ranges(std::string_view list);

/// The numbers of a Slurm list such as `64(x2),32`.
std::vector<int64_t> expand_counts(std::string_view list);

/// The fewest GPUs of any node in the output of `scontrol --details show job`.
int64_t gpus_in_job_details(const std::string& details);

}  // namespace megalith
