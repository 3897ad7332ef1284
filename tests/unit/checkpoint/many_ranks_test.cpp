#include <gtest/gtest.h>

#include <cmath>
#include <random>
#include <set>

#include "checkpoint/box_index.h"
#include "checkpoint/save_folder.h"
#include "placed.h"
#include "support/scratch_folder.h"
#include "support/thread_world.h"

namespace megalith {
namespace {

using Names = std::set<std::string>;
using Failures = std::vector<std::string>;

constexpr Shape kShape{5, 6};

Placement part(const Box& box) { return {kShape, box.shape, {{box, {0, 0, box.shape}}}}; }

Names names_in(const Path& folder) {
  Names names;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    names.insert(entry.path().filename());
  }
  return names;
}

void expect_all_fail(const Failures& failures, const std::string& words) {
  for (const std::string& failure : failures) {
    EXPECT_NE(failure.find(words), std::string::npos) << failure;
  }
}

/// A rank with a device of its own.
struct Rank : CheckpointFixture {
  using CheckpointFixture::loaded;

  void save(const SaveFolder& folder, int64_t iteration, const std::vector<Box>& boxes,
            float first) {
    weights.clear();
    optimizer_state.clear();
    for (const Box& box : boxes) {
      weights.push_back(place("w", part(box), numbered(part(box), first)));
      optimizer_state.push_back(place("w.moment", part(box), numbered(part(box), 100)));
    }
    folder.save(device, contents(iteration));
  }
};

class ManyRanks : public testing::Test {
 protected:
  Failures save(int64_t iteration) {
    return run_ranks(
        4,
        [&](World& world) {
          const SaveFolder folder(world, scratch.path());
          Rank().save(folder, iteration, boxes[world.rank()], firsts[world.rank()]);
          folder.prune({.last = 1});
        },
        ranks_per_host);
  }

  Failures load(int ranks) {
    return run_ranks(ranks, [&](World& world) {
      const Checkpoint checkpoint(find_checkpoint(world, scratch.path()).value());
      const TensorSource weights = checkpoint.weights(world);
      const TensorSource state = checkpoint.optimizer_state(world);
      const Placement mine = part({world.rank() % 3, world.rank() % 2, {3, 5}});
      EXPECT_EQ(Rank().loaded(weights, "w", mine), numbered(mine));
      EXPECT_EQ(Rank().loaded(state, "w.moment", mine), numbered(mine, 100));
    });
  }

  void expect_only(const std::string& checkpoint) {
    EXPECT_EQ(names_in(scratch.path()), (Names{checkpoint, "latest_checkpointed_iteration.txt"}));
  }

  ScratchFolder scratch;
  int ranks_per_host = 1;
  // A tall box, and flat shards that end in the middle of a row. The first rank has none.
  std::vector<std::vector<Box>> boxes = {
      {}, {{0, 0, {5, 2}}}, {{0, 2, {2, 4}}, {2, 2, {1, 1}}}, {{2, 3, {1, 3}}, {3, 2, {2, 4}}}};
  std::vector<float> firsts = {0, 0, 0, 0};
};

TEST_F(ManyRanks, WriteTheirOwnFilesForAnyNumberOfReaders) {
  ASSERT_EQ(save(1), Failures(4));
  ASSERT_EQ(save(2), Failures(4));
  expect_only("iter_0000002");
  EXPECT_EQ(names_in(scratch / "iter_0000002"),
            (Names{"manifest.json", "tokenizer", "weights.index", "optimizer.index",
                   "weights-00001.safetensors", "weights-00002.safetensors",
                   "weights-00003.safetensors", "optimizer-00001.safetensors",
                   "optimizer-00002.safetensors", "optimizer-00003.safetensors"}));
  for (const int ranks : {1, 2, 7}) EXPECT_EQ(load(ranks), Failures(ranks));
}

TEST_F(ManyRanks, ShareTheFilesOfTheirHost) {
  ranks_per_host = 3;
  ASSERT_EQ(save(1), Failures(4));
  EXPECT_EQ(names_in(scratch / "iter_0000001"),
            (Names{"manifest.json", "tokenizer", "weights.index", "optimizer.index",
                   "weights-00000.safetensors", "weights-00003.safetensors",
                   "optimizer-00000.safetensors", "optimizer-00003.safetensors"}));
  for (const int ranks : {1, 5}) EXPECT_EQ(load(ranks), Failures(ranks));
}

TEST_F(ManyRanks, FailTogetherAndLeaveNothing) {
  ASSERT_EQ(save(1), Failures(4));
  firsts[2] = NAN;
  expect_all_fail(save(2), "not finite");
  firsts[2] = 0;
  boxes[0] = {{4, 5, {1, 1}}};
  expect_all_fail(save(2), "exactly once");
  boxes[0] = boxes[1] = {};
  expect_all_fail(save(2), "exactly once");
  expect_only("iter_0000001");
  EXPECT_EQ(load(3), Failures(3));
}

TEST_F(ManyRanks, AllRefuseAFolderThatAnotherJobHolds) {
  World other;
  const SaveFolder held(other, scratch.path());
  expect_all_fail(save(1), "another job");
}

TEST_F(ManyRanks, AllRefuseAnyDamagedFile) {
  ASSERT_EQ(save(1), Failures(4));
  for (const std::string& name : names_in(scratch / "iter_0000001")) {
    if (!name.ends_with(".safetensors") && !name.ends_with(".index")) continue;
    const Path path = scratch / "iter_0000001" / name;
    std::string bytes = read_file(path);
    bytes.back() ^= 1;
    write_file(path, bytes);
    for (const int ranks : {2, 5}) expect_all_fail(load(ranks), name + " is damaged");
    bytes.back() ^= 1;
    write_file(path, bytes);
  }
}

TEST_F(ManyRanks, OpenOnlyTheFilesThatTheyCheckOrRead) {
  ASSERT_EQ(save(1), Failures(4));
  const Path folder = scratch / "iter_0000001";
  std::filesystem::remove(folder / "weights-00002.safetensors");
  World first_of_four(4, 0);
  const Placement mine = part({3, 0, {2, 6}});
  EXPECT_EQ(Rank().loaded(Checkpoint(folder).weights(first_of_four), "w", mine), numbered(mine));
}

TEST_F(ManyRanks, ListTheirBoxesOutsideTheManifest) {
  ASSERT_EQ(save(1), Failures(4));
  boxes[1].clear();
  for (int64_t i = 0; i < 10; ++i) boxes[1].push_back({i / 2, i % 2, {1, 1}});
  const auto bytes_of = [&](const char* file) { return std::ssize(read_file(scratch / file)); };
  const int64_t before = bytes_of("iter_0000001/manifest.json");
  ASSERT_EQ(save(2), Failures(4));
  EXPECT_LT(bytes_of("iter_0000002/manifest.json") - before, 18) << "a byte for each new box";
  EXPECT_EQ(bytes_of("iter_0000002/weights.index"), 14 * 48);
  EXPECT_EQ(load(3), Failures(3));
}

TEST(Tiling, AgreesWithCountingEachElement) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the test must repeat.
  const auto below = [&](int64_t limit) { return static_cast<int64_t>(random() % limit); };
  int tilings = 0;
  for (int trial = 0; trial < 20000; ++trial) {
    std::vector<IndexedBox> boxes(below(5));
    std::vector<int> counts(6);
    for (IndexedBox& entry : boxes) {
      Box& box = entry.box;
      box = {below(2), below(3)};
      box.shape = {1 + below(2 - box.row), 1 + below(3 - box.column)};
      for (int64_t i = 0; i < box.shape.size(); ++i) {
        ++counts[(box.row + i / box.shape.columns) * 3 + box.column + i % box.shape.columns];
      }
    }
    const bool expected = counts == std::vector<int>(6, 1);
    ASSERT_EQ(is_tiling(boxes, {2, 3}), expected);
    tilings += expected ? 1 : 0;
  }
  EXPECT_GT(tilings, 100);
}

}  // namespace
}  // namespace megalith
