#include "base/cgroups.h"

#include <gtest/gtest.h>

#include <map>

#include "support/scratch_folder.h"

namespace megalith {
namespace {

std::optional<int64_t> core_quota_with(const std::map<Path, std::string>& files) {
  const ScratchFolder root;
  for (const auto& [path, text] : files) {
    make_folder(root / path.parent_path());
    write_file(root / path, text + "\n");
  }
  return cgroup_core_quota(root.path());
}

TEST(CoreQuota, IsTheLowestOfTheGroupAndItsAncestors) {
  EXPECT_EQ(core_quota_with({{"proc/self/cgroup", "0::/pod/job/task"},
                             {"sys/fs/cgroup/pod/job/task/cpu.max", "max 100000"},
                             {"sys/fs/cgroup/pod/job/cpu.max", "250000 100000"},
                             {"sys/fs/cgroup/pod/other/cpu.max", "100000 100000"},
                             {"sys/fs/cgroup/pod/cpu.max", "400000 50000"}}),
            3);
}

TEST(CoreQuota, Version1HasItInTheCpuController) {
  std::map<Path, std::string> files = {
      {"proc/self/cgroup", "3:cpuset:/other\n2:cpu,cpuacct:/job/task\n0::/"},
      {"sys/fs/cgroup/cpu/other/cpu.cfs_quota_us", "100000"},
      {"sys/fs/cgroup/cpu/other/cpu.cfs_period_us", "100000"},
      {"sys/fs/cgroup/cpu/job/cpu.cfs_quota_us", "-1"},
      {"sys/fs/cgroup/cpu/job/cpu.cfs_period_us", "100000"}};
  EXPECT_EQ(core_quota_with(files), std::nullopt);
  files["sys/fs/cgroup/cpu/job/cpu.cfs_quota_us"] = "200000";
  EXPECT_EQ(core_quota_with(files), 2);
}

}  // namespace
}  // namespace megalith
