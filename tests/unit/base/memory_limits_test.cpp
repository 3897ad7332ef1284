#include "base/memory_limits.h"

#include <gtest/gtest.h>

#include <map>

#include "support/scratch_folder.h"

namespace megalith {
namespace {

using LimitsByName = std::map<std::string, int64_t>;

LimitsByName cgroup_limits_with(const std::map<Path, std::string>& files) {
  const ScratchFolder root;
  for (const auto& [path, text] : files) {
    make_folder(root / path.parent_path());
    write_file(root / path, text + "\n");
  }
  LimitsByName found;
  for (const MemoryLimit& limit : memory_limits(root.path())) {
    if (limit.name.starts_with("the cgroup")) found[limit.name] = limit.bytes;
  }
  return found;
}

TEST(MemoryLimits, ASchedulersLimitLiesAboveTheGroupOfTheProcess) {
  EXPECT_EQ(cgroup_limits_with({{"proc/self/cgroup", "0::/slurm/job_7/task_0"},
                                {"sys/fs/cgroup/slurm/job_7/task_0/memory.max", "max"},
                                {"sys/fs/cgroup/slurm/job_7/memory.max", "4096"},
                                {"sys/fs/cgroup/slurm/job_7/memory.swap.max", "0"},
                                {"sys/fs/cgroup/slurm/job_8/memory.max", "1024"}}),
            LimitsByName({{"the cgroup /slurm/job_7", 4096}}));
}

TEST(MemoryLimits, AContainerOfVersion1SeesItsOwnGroupAsTheRoot) {
  EXPECT_EQ(cgroup_limits_with({{"proc/self/cgroup", "5:cpu:/other\n4:memory:/docker/a1\n0::/"},
                                {"sys/fs/cgroup/memory/other/memory.limit_in_bytes", "1024"},
                                {"sys/fs/cgroup/memory/memory.limit_in_bytes", "8192"},
                                {"sys/fs/cgroup/memory/memory.memsw.limit_in_bytes", "8192"}}),
            LimitsByName({{"the cgroup /", 8192}}));
}

TEST(MemoryLimits, Version1WritesNoLimitAsAHugeOne) {
  EXPECT_EQ(
      cgroup_limits_with({{"proc/self/cgroup", "4:memory:/"},
                          {"sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712"}}),
      LimitsByName());
}

}  // namespace
}  // namespace megalith
