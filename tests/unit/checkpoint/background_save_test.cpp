#include "checkpoint/background_save.h"

#include <gtest/gtest.h>

#include <cmath>
#include <future>
#include <set>

#include "base/integers.h"
#include "checkpoint/save_layout.h"
#include "checkpoint/snapshot.h"
#include "placed.h"
#include "support/scratch_folder.h"
#include "support/thread_world.h"

namespace megalith {
namespace {

using Messages = std::vector<std::string>;

/// One of several ranks, each with a row of the weights.
struct SavingRank : CheckpointFixture {
  SavingRank(World& ranks, const Path& path) : folder(ranks, path) {
    const Box row{ranks.rank(), 0, {1, 7}};
    mine = {{ranks.size(), 7}, row.shape, {{row, {0, 0, row.shape}}}};
    weights = {place("w", mine, numbered(mine))};
    optimizer_state = {place("w.moment", mine, numbered(mine, 100), DType::kBF16)};
    snapshot.emplace(device, contents(0));
  }

  void begin(int64_t iteration, std::function<void()> before_commit = [] {}) {
    save.emplace(folder, snapshot->holder(), snapshot->take(contents(iteration)),
                 Retention{.last = 1}, std::move(before_commit));
  }

  void finish() {
    while (!save->advance()) {
    }
  }

  void set_weights(float first) { device.upload(numbered(mine, first).data(), weights[0].local); }

  void expect_saved(int64_t iteration, float first) {
    const Checkpoint checkpoint(find_checkpoint(folder.path()).value());
    EXPECT_EQ(checkpoint.iteration(), iteration);
    EXPECT_EQ(loaded(checkpoint.weights(world), "w", mine), numbered(mine, first));
    EXPECT_EQ(loaded(checkpoint.optimizer_state(world), "w.moment", mine), numbered(mine, 100));
  }

  SaveFolder folder;
  Placement mine;
  std::optional<Snapshot> snapshot;
  std::optional<BackgroundSave> save;
};

class BackgroundSaves : public testing::TestWithParam<int> {
 protected:
  void expect_only(int64_t iteration) const {
    const std::vector<Path> found = list_folder(scratch.path());
    EXPECT_EQ(std::set(found.begin(), found.end()),
              (std::set{folder_of(scratch.path(), iteration), scratch / kTrackerFile}));
  }

  ScratchFolder scratch;
};

TEST_P(BackgroundSaves, HoldTheStateAsItWasWhenTheyBegan) {
  const Messages failures = run_ranks(GetParam(), [&](World& world) {
    SavingRank rank(world, scratch.path());
    for (const int64_t iteration : {1, 2}) {
      rank.set_weights(10.0F * iteration);
      rank.begin(iteration);
      rank.set_weights(NAN);
      rank.finish();
      rank.expect_saved(iteration, 10.0F * iteration);
    }
  });
  EXPECT_EQ(failures, Messages(GetParam()));
  expect_only(2);
}

TEST_P(BackgroundSaves, CommitAndPruneWithoutTheCaller) {
  const Messages failures = run_ranks(GetParam(), [&](World& world) {
    SavingRank rank(world, scratch.path());
    rank.begin(1);
    rank.finish();
    std::promise<void> arrived;
    std::promise<void> allowed;
    rank.begin(2, [&] {
      arrived.set_value();
      allowed.get_future().wait();
    });
    for (int stage = 0; world.size() > 1 && stage < 2; ++stage)  // The writing and the checksums.
      EXPECT_FALSE(rank.save->advance());
    if (world.is_first()) {
      arrived.get_future().wait();
      EXPECT_TRUE(rank.save->is_busy());
      rank.expect_saved(1, 0);
      allowed.set_value();
      while (rank.save->is_busy()) std::this_thread::yield();
      rank.expect_saved(2, 0);
      EXPECT_FALSE(path_exists(folder_of(scratch.path(), 1)));
    }
    EXPECT_TRUE(rank.save->advance());
  });
  EXPECT_EQ(failures, Messages(GetParam()));
}

TEST_P(BackgroundSaves, FailOnAllRanksAndLeaveTheEarlierOne) {
  for (const bool fails_in_commit : {false, true}) {
    const Messages failures = run_ranks(GetParam(), [&](World& world) {
      SavingRank rank(world, scratch.path());
      rank.begin(1);
      rank.finish();
      if (!fails_in_commit && world.rank() == world.size() - 1) rank.set_weights(NAN);
      rank.begin(2, [] { fail("a full disk"); });
      rank.finish();
    });
    for (const std::string& failure : failures) {
      EXPECT_NE(failure.find("iter_0000002: "), std::string::npos) << failure;
      EXPECT_TRUE(failure.ends_with(fails_in_commit ? "a full disk" : "not finite")) << failure;
    }
    expect_only(1);
  }
}

INSTANTIATE_TEST_SUITE_P(Ranks, BackgroundSaves, testing::Values(1, 3));

struct Snapshots : testing::Test, CheckpointFixture {};

TEST_F(Snapshots, CopyLargeTensorsWithoutTheirPadding) {
  const Placement large = Placement::rows({601, 1001}, {{{0, 601}}}, 128);
  weights = {place("w", large, numbered(large))};
  CpuDevice cpu(2);
  Snapshot snapshot(cpu, contents(1));
  const Tensor copy = snapshot.take(contents(1)).weights[0].local;
  EXPECT_EQ(copy.bytes(), stored_bytes(weights));
  EXPECT_TRUE(std::vector(copy.data<float>(), copy.data<float>() + copy.size()) ==
              numbered(Placement::whole({601, 1001})));
  EXPECT_EQ(snapshot.take(contents(2)).weights[0].local.data(), copy.data());
}

TEST_F(Snapshots, MustFitWithThoseOfTheHostsOtherRanks) {
  EXPECT_EQ(describe_memory_shortage(world, 30 * kMiB, 100 * kMiB), "");
  run_ranks(3, [](World& ranks) {
    const std::string lack =
        describe_memory_shortage(ranks, 30 * kMiB, (100 + ranks.rank()) * kMiB);
    EXPECT_NE(lack.find("takes 90 MiB"), std::string::npos) << lack;
    EXPECT_NE(lack.find("has 100 MiB"), std::string::npos) << lack;
  });
}

}  // namespace
}  // namespace megalith
