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

class FreeMemory : public testing::Test {
 protected:
  void SetUp() override { put("proc/meminfo", "MemTotal: 9000 kB\nMemAvailable:    100 kB\n"); }

  void put(const Path& name, std::string_view text) const {
    make_folder((root.path() / name).parent_path());
    write_file(root.path() / name, text);
  }

  ScratchFolder root;
};

TEST_F(FreeMemory, IsTheMachinesWithoutALimit) {
  put("proc/self/cgroup", "0::/\n");
  put("sys/fs/cgroup/memory.max", "max\n");
  EXPECT_EQ(free_memory_bytes(root.path()), 102400);
  EXPECT_GT(free_memory_bytes(), 0);
}

TEST_F(FreeMemory, IncludesTheLimitOfAnAncestorGroup) {
  put("proc/self/cgroup", "0::/job/task\n");
  put("sys/fs/cgroup/job/task/memory.max", "max\n");
  put("sys/fs/cgroup/job/memory.max", "5000\n");
  put("sys/fs/cgroup/job/memory.current", "4000\n");
  put("sys/fs/cgroup/job/memory.stat", "anon 3000\ninactive_file 200\nactive_file 30\n");
  EXPECT_EQ(free_memory_bytes(root.path()), 1230);
}

TEST_F(FreeMemory, ReadsCgroupsOfVersion1) {
  put("proc/self/cgroup", "5:cpu:/other\n4:memory:/job\n0::/\n");
  put("sys/fs/cgroup/memory/job/memory.limit_in_bytes", "5000\n");
  put("sys/fs/cgroup/memory/job/memory.usage_in_bytes", "4000\n");
  put("sys/fs/cgroup/memory/job/memory.stat", "inactive_file 1\ntotal_inactive_file 200\n");
  EXPECT_EQ(free_memory_bytes(root.path()), 1200);
}

}  // namespace
}  // namespace megalith
