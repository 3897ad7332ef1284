#include <fmt/format.h>
#include <gtest/gtest.h>

#include <fstream>

#include "cluster/launch/core_blocks.h"
#include "cluster/launch/host_list.h"
#include "cluster/local_rank.h"
#include "support/scratch_folder.h"

namespace megalith {
namespace {

/// Two sockets of 52 cores with two threads each, and three GPUs of two tiles on each socket.
class AuroraNode : public testing::Test {
 protected:
  AuroraNode() {
    for (int cpu = 0; cpu < 208; ++cpu) {
      add_file(fmt::format("sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu),
               fmt::format("{},{}", cpu % 104, cpu % 104 + 104));
      allowed.push_back(cpu);
    }
    for (int gpu = 0; gpu < 6; ++gpu) {
      const std::string address = fmt::format("000{}:0{}:00.0", gpu / 3, gpu);
      add_file("sys/bus/pci/devices/" + address + "/local_cpulist",
               gpu < 3 ? "0-51,104-155" : "52-103,156-207");
      tiles.insert(tiles.end(), 2, address);
    }
  }

  std::string binding(const std::vector<std::string>& gpus) const {
    std::string list;
    for (const auto& block : core_blocks(root_.path(), gpus, allowed))
      list += core_ranges(block) + " ";
    return list;
  }

  std::vector<int> allowed;
  std::vector<std::string> tiles;

 private:
  void add_file(const Path& path, const std::string& text) {
    make_folder(root_ / path.parent_path());
    std::ofstream(root_ / path) << text << '\n';
  }

  ScratchFolder root_;
};

TEST_F(AuroraNode, GetsTheBindingOfAlcfsGuideWhetherOrNotItHidesTheReservedCores) {
  const char* alcfs = "1-8 9-16 17-24 25-32 33-40 41-48 53-60 61-68 69-76 77-84 85-92 93-100 ";
  EXPECT_EQ(binding(tiles), alcfs);
  std::erase_if(allowed, [](int cpu) { return cpu % 52 == 0; });
  EXPECT_EQ(binding(tiles), alcfs);
}

TEST_F(AuroraNode, BindsEachRankOnTheSocketOfItsTile) {
  std::erase(allowed, 3);
  EXPECT_EQ(binding({tiles[11], tiles[0], tiles[1]}), "53-103 1-2,4-26 27-51 ");
}

TEST_F(AuroraNode, BindsNothingIfCoresAreUnknownOrTooFew) {
  EXPECT_EQ(binding({tiles[0], "0000:99:00.0"}), "");
  allowed.resize(57);
  EXPECT_EQ(binding(tiles), "");
}

TEST(JobDetails, GiveTheFewestGpusOfAnyNode) {
  EXPECT_EQ(gpus_in_job_details("JOB_GRES=gpu:a100:11\n"
                                " Nodes=n[1-2] Mem=0 GRES=nic:1(IDX:0),gpu:a100:4(IDX:0-1,4-5)\n"
                                " Nodes=n3 Mem=0 GRES=gpu:a100:2(IDX:0,2),gpu:h100:1(IDX:3)\n"),
            3);
  EXPECT_EQ(gpus_in_job_details("JOB_GRES=(null)\n Nodes=n1 Mem=0 GRES=\n"), 0);
}

}  // namespace
}  // namespace megalith
