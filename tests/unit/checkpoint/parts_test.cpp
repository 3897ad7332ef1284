#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <map>
#include <set>

#include "checkpoint/background_save.h"
#include "checkpoint/shared_load.h"
#include "placed.h"
#include "support/scratch_folder.h"
#include "support/thread_world.h"

namespace megalith {
namespace {

namespace fs = std::filesystem;

using Outcomes = std::vector<std::string>;

/// With two on each host they make three parts.
constexpr int kWriters = 70;
constexpr Shape kTall{kWriters, 4};

/// Like tensor parallelism, neighbouring ranks hold rows that lie far apart.
struct Writer : CheckpointFixture {
  explicit Writer(int rank) {
    const Placement row = Placement::rows(kTall, {{{rank % 2 * kWriters / 2 + rank / 2, 1}}});
    weights = {place("w", row, numbered(row))};
    optimizer_state = {place("w.moment", row, numbered(row), DType::kF16)};
  }

  using CheckpointFixture::contents;
  using CheckpointFixture::device;
  using CheckpointFixture::weights;
};

class Parts : public testing::Test, protected CheckpointFixture {
 protected:
  Outcomes save(int64_t iteration, const Retention& retention = {}, int lost_rank = -1) {
    const auto on_rank = [&](World& ranks) {
      Writer writer(ranks.rank());
      if (ranks.rank() == lost_rank) writer.weights.clear();
      const SaveFolder folder(ranks, scratch.path());
      BackgroundSave background(folder, writer.device, writer.contents(iteration), retention,
                                [] {});
      while (!background.advance()) {
      }
    };
    return run_ranks(kWriters, on_rank, 2);
  }

  Path folder(int64_t iteration) const { return folder_of(scratch.path(), iteration); }

  ScratchFolder scratch;
  const Placement all = Placement::whole(kTall);
};

TEST(PartTree, HasSmallFoldersAtAnySize) {
  for (const int hosts : {1, 16, 17, 257, 2048, 4100}) {
    std::map<Path, std::set<Path>> parts;
    std::map<Path, int> ranks_of_leaf;
    for (int rank = 0; rank < 3 * hosts; ++rank) {
      const std::vector<PartPlace> places = parts_above(rank, 3 * hosts, hosts);
      for (size_t i = 1; i < places.size(); ++i) {
        const bool is_new = parts[places[i - 1].folder].insert(places[i].folder).second;
        ASSERT_EQ(is_new, places[i].writer == rank);
        ASSERT_LT(places[i].number, places[i - 1].parts);
      }
      ASSERT_LE(++ranks_of_leaf[places.back().folder], 3 * 16);
    }
    EXPECT_EQ(parts.empty(), hosts <= 16);
    for (const auto& [above, below] : parts) EXPECT_LE(below.size(), 16);
  }
}

TEST_F(Parts, AreReadByAnyNumberOfRanks) {
  ASSERT_EQ(save(1), Outcomes(kWriters));
  const Checkpoint checkpoint(folder(1));
  EXPECT_EQ(checkpoint.manifest().at("parts"), 3);
  EXPECT_EQ(loaded(checkpoint.weights(world), "w", all), numbered(all));
  EXPECT_EQ(loaded(checkpoint.optimizer_state(world), "w.moment", all), numbered(all));
  for (const int ranks : {1, 2, 5, 200}) {
    std::multiset<Path> visited;
    for (int rank = 0; rank < ranks; ++rank) {
      checkpoint.visit_files({rank, ranks}, [&](const StoredPart& holder, const std::string& name) {
        visited.insert(holder.path_of(name));
      });
    }
    std::multiset<Path> stored;
    for (const auto& entry : fs::recursive_directory_iterator(folder(1))) {
      if (entry.is_regular_file() && entry.path().filename() != kManifestFile) stored.insert(entry);
    }
    EXPECT_EQ(visited, stored);
  }
}

TEST_F(Parts, AreOpenedOnlyForTheirOwnBoxes) {
  ASSERT_EQ(save(1), Outcomes(kWriters));
  fs::remove_all(folder(1) / "part-00");
  fs::remove_all(folder(1) / "part-02");
  World middle(kWriters, kWriters / 2);
  const Placement rows = Placement::rows(kTall, {{{15, 3}}, {{50, 3}}});
  EXPECT_EQ(loaded(Checkpoint(folder(1)).weights(middle), "w", rows), numbered(rows));
}

TEST_F(Parts, MustCoverEachTensorTogether) {
  EXPECT_THAT(save(1, {}, 50), testing::Each(testing::HasSubstr("exactly once")));
  EXPECT_FALSE(fs::exists(folder(1)));
}

TEST_F(Parts, GetNoChecksumForBytesThatTheFileSystemLost) {
  const Path file = scratch.path() / "weights-00000.safetensors";
  const auto write = [&](World& ranks) {
    Writer writer(ranks.rank());
    const CheckpointContents own = writer.contents(1);
    CheckpointWriter checkpoint(ranks, writer.device, scratch.path(), own);
    Stages stages = checkpoint.stages();
    const auto lose_last_value = [&] {
      const auto size = fs::file_size(file);
      fs::resize_file(file, size - sizeof(float));
      fs::resize_file(file, size);
    };
    stages.insert(stages.begin() + 1, Stage{[] { return true; },
                                            [&] {
                                              if (ranks.is_first()) lose_last_value();
                                            }});
    run_stages(ranks, stages);
  };
  EXPECT_THAT(run_ranks(2, write, 2),
              testing::Each(testing::HasSubstr(file.string() + " does not hold what its ranks")));
}

TEST_F(Parts, HaveEveryFileVerified) {
  ASSERT_EQ(save(1), Outcomes(kWriters));
  for (const std::string name : {"part-01/part.json", "part-01/optimizer.index",
                                 "part-02/weights-00068.safetensors", "weights.index"}) {
    std::string bytes = read_file(folder(1) / name);
    bytes.back() ^= 1;
    write_file(folder(1) / name, bytes);
    EXPECT_THAT(run_ranks(5, [&](World& ranks) { recover(ranks, scratch.path(), true); }),
                testing::Each(testing::HasSubstr(name + " is damaged")));
    EXPECT_THAT(Checkpoint(folder(1)).find_damage(),
                testing::ElementsAre(testing::HasSubstr(name)));
    bytes.back() ^= 1;
    write_file(folder(1) / name, bytes);
  }
}

TEST_F(Parts, ArePrunedButForOtherFilesAndDoNotCountIfTruncated) {
  for (const int64_t iteration : {1, 2, 3, 4}) ASSERT_EQ(save(iteration), Outcomes(kWriters));
  write_file(folder(2) / "part-01/notes.txt", "mine");
  fs::resize_file(folder(4) / "part-02/weights-00068.safetensors", 8);
  ASSERT_EQ(save(5, {.last = 2}), Outcomes(kWriters));
  EXPECT_EQ(saved_iterations(scratch.path()), (std::set<int64_t>{3, 4, 5}));
  EXPECT_FALSE(fs::exists(folder(1)));
  std::set<Path> left;
  for (const Path& path : fs::recursive_directory_iterator(folder(2)))
    left.insert(path.lexically_relative(folder(2)));
  EXPECT_EQ(left, (std::set<Path>{kPrunedFile, "part-01", "part-01/notes.txt"}));
  EXPECT_TRUE(Checkpoint(folder(3)).find_damage().empty());
}

TEST_F(Parts, AreReadOnceForAllRanksThatHoldCopies) {
  ASSERT_EQ(save(1), Outcomes(kWriters));
  constexpr int kCopies = 11;
  const auto load = [&](World& ranks) {
    CpuDevice own(1);
    Group copies(own, kCopies, ranks.rank(), ranks.connect(own, {kCopies, ranks.rank()}));
    const Placement middle = Placement::rows(kTall, {{{3, 9}}});
    const std::vector<PlacedTensor> tensors = {{"w", middle, own.empty(DType::kF32, middle.local)},
                                               {"w", all, own.empty(DType::kF16, kTall)}};
    load_copies(own, copies, own, Checkpoint(folder(1)).weights(ranks), tensors);
    for (const auto& [name, placement, local] : tensors) {
      std::vector<float> values(local.size());
      widen(local.data(), local.type(), values.data(), local.size());
      EXPECT_EQ(values, numbered(placement));
    }
  };
  EXPECT_EQ(run_ranks(kCopies, load), Outcomes(kCopies));
}

TEST_F(Parts, NameAFileWhosePagesCannotBeRead) {
  ASSERT_EQ(save(1), Outcomes(kWriters));
  const TensorSource source = Checkpoint(folder(1)).weights(world);
  fs::resize_file(folder(1) / "part-00/weights-00000.safetensors", 0);
  EXPECT_THAT([&] { loaded(source, "w", all); },
              testing::ThrowsMessage<Error>(
                  testing::HasSubstr("weights-00000.safetensors: Input/output error")));
}

}  // namespace
}  // namespace megalith
