#include "base/memory_limits.h"

#include <gtest/gtest.h>

#include "support/scratch_folder.h"

namespace megalith {
namespace {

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

TEST_F(FreeMemory, HeedsAGroupAboveItsOwn) {
  put("proc/self/cgroup", "0::/job/task\n");
  put("sys/fs/cgroup/job/task/memory.max", "max\n");
  put("sys/fs/cgroup/job/memory.max", "5000\n");
  put("sys/fs/cgroup/job/memory.current", "4000\n");
  put("sys/fs/cgroup/job/memory.stat", "anon 3000\ninactive_file 200\nactive_file 30\n");
  EXPECT_EQ(free_memory_bytes(root.path()), 1230);
}

TEST_F(FreeMemory, ReadsTheOlderControlGroups) {
  put("proc/self/cgroup", "5:cpu:/other\n4:memory:/job\n0::/\n");
  put("sys/fs/cgroup/memory/job/memory.limit_in_bytes", "5000\n");
  put("sys/fs/cgroup/memory/job/memory.usage_in_bytes", "4000\n");
  put("sys/fs/cgroup/memory/job/memory.stat", "inactive_file 1\ntotal_inactive_file 200\n");
  EXPECT_EQ(free_memory_bytes(root.path()), 1200);
}

}  // namespace
}  // namespace megalith
