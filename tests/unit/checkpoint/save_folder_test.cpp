#include "checkpoint/save_folder.h"

#include <gtest/gtest.h>
#include <sys/resource.h>

#include <cmath>
#include <csignal>
#include <set>

#include "placed.h"
#include "support/refusal.h"
#include "support/scratch_folder.h"

namespace megalith {
namespace {

namespace fs = std::filesystem;

using Names = std::set<std::string>;
constexpr const char* kTracker = "latest_checkpointed_iteration.txt";

class Saving : public testing::Test, protected CheckpointFixture {
 protected:
  void save(std::initializer_list<int64_t> iterations, const Retention& retention = {}) {
    const SaveFolder folder(world, path);
    for (const int64_t iteration : iterations) folder.save(device, contents(iteration));
    folder.prune(retention);
  }

  /// What the folder holds besides the lock and the tracker.
  Names names() const {
    Names found;
    for (const auto& entry : fs::directory_iterator(path)) found.insert(entry.path().filename());
    found.erase(".lock");
    found.erase(kTracker);
    return found;
  }

  std::vector<float> latest_weights() {
    return loaded(Checkpoint(find_checkpoint(path).value()).weights(world), "w", padded);
  }

  ScratchFolder scratch;
  Path path = scratch / "runs/first";
};

TEST_F(Saving, NamesTheLatest) {
  EXPECT_FALSE(find_checkpoint(path));
  save({});
  EXPECT_FALSE(find_checkpoint(path));
  save({0, 200, 12345678});
  EXPECT_EQ(names(), (Names{"iter_0000000", "iter_0000200", "iter_12345678"}));
  EXPECT_EQ(read_file(path / kTracker), "12345678");
  EXPECT_EQ(find_checkpoint(path / ""), path / "iter_12345678");
  EXPECT_EQ(find_checkpoint(path / "iter_0000200"), path / "iter_0000200");
}

TEST_F(Saving, FollowsATrackerThatWasEditedOrLost) {
  save({1, 2});
  write_file(path / kTracker, " 1\r\n");
  EXPECT_EQ(find_checkpoint(path), path / "iter_0000001");
  write_file(path / kTracker, "3");
  EXPECT_TRUE(is_refused([&] { find_checkpoint(path); }, {kTracker, "iter_0000003"}));
  write_file(path / kTracker, "release");
  EXPECT_TRUE(is_refused([&] { find_checkpoint(path); }, {kTracker, "release"}));
  fs::remove(path / kTracker);
  EXPECT_EQ(find_checkpoint(path), path / "iter_0000002");
}

TEST_F(Saving, ReplacesAnIteration) {
  save({1});
  weights = {place("w", padded, numbered(padded, 50))};
  save({1});
  EXPECT_EQ(names(), Names{"iter_0000001"});
  EXPECT_EQ(latest_weights(), numbered(padded, 50));
}

TEST_F(Saving, RecoversFromAKillAtAnyStage) {
  save({1});
  // While writing.
  fs::copy(path / "iter_0000001", path / "iter_0000002.partial");
  write_file(path / (std::string(kTracker) + ".99.partial"), "2");
  // Between the two renames of a replacement.
  fs::rename(path / "iter_0000001", path / "iter_0000001.replaced");
  EXPECT_EQ(latest_weights(), numbered(padded));
  write_file(path / "notes.partial", "not ours");
  save({});
  EXPECT_EQ(names(), (Names{"iter_0000001", "notes.partial"}));
  // After both.
  make_folder(path / "iter_0000001.replaced");
  save({});
  EXPECT_EQ(names(), (Names{"iter_0000001", "notes.partial"}));
  EXPECT_EQ(latest_weights(), numbered(padded));
}

TEST_F(Saving, LeavesNothingOfAFailedWrite) {
  save({1});
  weights = {place("w", padded, numbered(padded, 50))};
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, SIG_IGN);
  // Too small for the weights, and then for the manifest alone.
  for (const rlim_t bytes : {100, 500}) {
    const rlimit small{bytes, usual.rlim_max};
    setrlimit(RLIMIT_FSIZE, &small);
    EXPECT_THROW(save({1}), Error);
    EXPECT_THROW(save({2}), Error);
    setrlimit(RLIMIT_FSIZE, &usual);
    EXPECT_EQ(names(), Names{"iter_0000001"});
    EXPECT_EQ(latest_weights(), numbered(padded));
  }
}

TEST_F(Saving, NeverStoresWeightsThatAreNotFinite) {
  save({1});
  *weights[0].local.data<float>(4, 5) = NAN;
  EXPECT_THROW(save({2}, {.last = 1}), Error);
  EXPECT_EQ(names(), Names{"iter_0000001"});
}

TEST_F(Saving, PrunesOnlyOlderCheckpoints) {
  save({10, 20, 30, 40, 50, 60}, {.last = 2, .every = 20});
  EXPECT_EQ(names(), (Names{"iter_0000020", "iter_0000040", "iter_0000050", "iter_0000060"}));
  make_folder(path / "iter_0000001/mp_rank_00");
  save({55}, {.last = 1});  // A run that went back.
  EXPECT_EQ(names(), (Names{"iter_0000001", "iter_0000055", "iter_0000060"}));
  EXPECT_EQ(find_checkpoint(path), path / "iter_0000055");
}

TEST_F(Saving, BelongsToOneJobAtATime) {
  {
    const SaveFolder held(world, path);
    EXPECT_TRUE(is_refused([&] { save({1}); }, {"another job", path.string()}));
  }
  save({1});
  EXPECT_EQ(names(), Names{"iter_0000001"});
}

TEST_F(Saving, RefusesAPathThatIsAFile) {
  write_file(scratch / "runs", "");
  EXPECT_TRUE(is_refused([&] { save({}); }, {path.string()}));
}

}  // namespace
}  // namespace megalith
