#include "offload/spill_file.h"

#include <gtest/gtest.h>

#include <array>
#include <vector>

#include "base/error.h"
#include "support/scratch_folder.h"

namespace megalith {
namespace {

constexpr int64_t kBlock = SpillFile::kBlockBytes;
constexpr int64_t kBlocks = 100;  // More than the ring takes at once.

struct alignas(kBlock) Block {
  std::array<std::byte, kBlock> bytes{};
};

class WithRingOrThreads : public testing::TestWithParam<bool> {};

TEST_P(WithRingOrThreads, ReadsWhatItWroteAndHasNoName) {
  const ScratchFolder folder;
  SpillFile file(folder / "disk", (kBlocks + 1) * kBlock, GetParam());
  std::vector<Block> blocks(kBlocks);
  std::vector<std::future<void>> requests;
  for (int64_t i = 0; i < kBlocks; ++i) {
    blocks[i].bytes.fill(static_cast<std::byte>(i + 1));
    requests.push_back(file.write(i * kBlock, blocks[i].bytes));
  }
  for (std::future<void>& request : requests) request.get();

  std::vector<Block> found(kBlocks + 1);
  file.read(0, std::as_writable_bytes(std::span(found))).get();
  for (int64_t i = 0; i < kBlocks; ++i) EXPECT_EQ(found[i].bytes, blocks[i].bytes);
  EXPECT_EQ(found.back().bytes, Block().bytes);
  EXPECT_TRUE(std::filesystem::is_empty(folder / "disk"));
}

TEST_P(WithRingOrThreads, AFailedReadNamesTheFolderAndTheSpace) {
  const ScratchFolder folder;
  SpillFile file(folder / "disk", kBlock, GetParam());
  Block block;
  try {
    file.read(kBlock, block.bytes).get();
    FAIL() << "it read past the end";
  } catch (const Error& error) {
    EXPECT_PRED_FORMAT2(testing::IsSubstring, (folder / "disk").string(), error.what());
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "needs 1 MiB", error.what());
  }
}

INSTANTIATE_TEST_SUITE_P(SpillFile, WithRingOrThreads, testing::Bool());

}  // namespace
}  // namespace megalith
