#include "offload/disk.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <vector>

#include "support/scratch_folder.h"

namespace megalith {
namespace {

TEST(Disk, GivesEachTensorItsOwnBlocksAndKeepsTheNeighboursOfASlice) {
  const ScratchFolder folder;
  Disk disk(folder / "disk");
  const Tensor first = disk.zeros(DType::kF32, 1500);
  const Tensor second = disk.zeros(DType::kF32, 3);
  EXPECT_EQ(disk.bytes(), 3 * SpillFile::kBlockBytes);
  disk.open();

  std::vector<float> expected(first.size());
  std::iota(expected.begin() + 1000, expected.end(), 1.0F);
  disk.upload(&expected[1000], first.column_range(1000, 500));

  std::vector<float> found(first.size(), -1);
  disk.download(first, found.data());
  EXPECT_EQ(found, expected);
  found.resize(second.size());
  std::ranges::fill(found, -1);
  disk.download(second, found.data());
  EXPECT_EQ(found, std::vector<float>(second.size()));
}

}  // namespace
}  // namespace megalith
