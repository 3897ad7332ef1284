#include "checkpoint/checkpoint.h"

#include <gtest/gtest.h>

#include "checkpoint/manifest.h"
#include "placed.h"
#include "support/refusal.h"
#include "support/scratch_folder.h"

namespace megalith {
namespace {

class Checkpoints : public testing::Test, protected CheckpointFixture {
 protected:
  void write() { write_checkpoint(world, device, folder.path(), contents(7)); }
  Checkpoint open() const { return Checkpoint(folder.path()); }

  void read_everything() const {
    const Checkpoint checkpoint = open();
    checkpoint.weights(world);
    checkpoint.optimizer_state(world);
    checkpoint.tokenizer();
  }

  /// Changes the manifest as another writer might have made it, with a checksum that fits.
  template <class Edit>
  void rewrite_manifest(Edit edit) const {
    Json manifest = read_json_file(folder / kManifestFile);
    manifest.erase("checksum");
    edit(manifest);
    const std::string checksum = manifest_checksum(manifest);
    manifest["checksum"] = checksum;
    write_file(folder / kManifestFile, to_json_line(manifest));
  }

  ScratchFolder folder;
};

TEST_F(Checkpoints, GiveBackWhatWasSaved) {
  write();
  const Checkpoint checkpoint = open();
  EXPECT_EQ(checkpoint.iteration(), 7);
  EXPECT_EQ(checkpoint.model(), model);
  EXPECT_EQ(checkpoint.training(), training);
  EXPECT_EQ(checkpoint.tokenizer()->type, tokenizer.type);
  EXPECT_EQ(checkpoint.tokenizer()->contents, tokenizer.contents);
  EXPECT_EQ(loaded(checkpoint.weights(world), "w", padded), numbered(padded));
  EXPECT_EQ(loaded(checkpoint.optimizer_state(world), "w.moment", padded), numbered(padded, 100));
}

TEST_F(Checkpoints, LoadIntoAnyPlacementAndType) {
  const Placement columns{
      {5, 6}, {6, 8}, {{{0, 4, {5, 2}}, {1, 0, {5, 2}}}, {{0, 0, {5, 4}}, {0, 3, {5, 4}}}}};
  const Placement corners{
      {5, 6}, {4, 5}, {{{3, 1, {2, 5}}, {0, 0, {2, 5}}}, {{0, 3, {2, 2}}, {2, 1, {2, 2}}}}};
  weights = {place("w", columns, numbered(columns), DType::kBF16)};
  write();
  for (const Placement& placement :
       {padded, columns, corners, Placement::rows({5, 6}, {{{0, 5}}}, 128)}) {
    for (const DType type : {DType::kF32, DType::kBF16, DType::kF16}) {
      EXPECT_EQ(loaded(open().weights(world), "w", placement, type), numbered(placement));
    }
  }
}

TEST_F(Checkpoints, PassLargeTensorsThroughSeveralBands) {
  const Placement large = Placement::rows({1100, 1001}, {{{0, 1100}}}, 128);
  ASSERT_GT(bands_of(large.pieces[0].global).size(), 1);
  weights = {place("w", large, numbered(large))};
  write();
  EXPECT_TRUE(loaded(open().weights(world), "w", large) == numbered(large));
}

TEST_F(Checkpoints, RefuseBoxesThatOverlapOrLeaveAGap) {
  const Placement top{{5, 6}, {2, 6}, {{{0, 0, {2, 6}}, {0, 0, {2, 6}}}}};
  const Placement bottom{{5, 6}, {3, 6}, {{{2, 0, {3, 6}}, {0, 0, {3, 6}}}}};
  weights = {place("w", bottom, numbered(bottom)), place("w", top, numbered(top))};
  write();
  EXPECT_EQ(loaded(open().weights(world), "w", padded), numbered(padded));
  rewrite_manifest([](Json& manifest) { manifest["weights"]["w"]["boxes"] = 1; });
  EXPECT_TRUE(is_refused([&] { open().weights(world); }, {"tensor w", "exactly once"}));
  rewrite_manifest([](Json& manifest) { manifest["weights"]["w"]["boxes"] = 3; });
  EXPECT_TRUE(is_refused([&] { open().weights(world); }, {"weights.index", "cut short"}));
}

TEST_F(Checkpoints, NameATensorThatIsMissingOrMisshapen) {
  write();
  EXPECT_TRUE(
      is_refused([&] { loaded(open().weights(world), "other", padded); }, {"tensor other"}));
  EXPECT_TRUE(is_refused([&] { loaded(open().weights(world), "w", Placement::whole({6, 5})); },
                         {"tensor w", "[5, 6]", "[6, 5]"}));
}

TEST_F(Checkpoints, GiveWeightsWithoutTheOptimizersFile) {
  write();
  ASSERT_TRUE(std::filesystem::remove(folder / "optimizer-00000.safetensors"));
  EXPECT_EQ(loaded(open().weights(world), "w", padded), numbered(padded));
}

TEST_F(Checkpoints, NeedNoTokenizerOrOptimizerState) {
  write_checkpoint(world, device, folder.path(), {0, model, training, nullptr, weights});
  EXPECT_FALSE(open().tokenizer());
  EXPECT_FALSE(open().has_optimizer_state());
}

TEST_F(Checkpoints, NameAFileThatIsFlippedCutOrMissing) {
  write();
  for (const char* name :
       {"weights-00000.safetensors", "optimizer-00000.safetensors", "weights.index",
        "optimizer.index", "tokenizer/tokenizer.model", kManifestFile}) {
    const std::string whole = read_file(folder / name);
    std::string flipped = whole;
    flipped[whole.size() - 2] ^= 1;
    for (const std::string& bytes : {flipped, whole.substr(0, whole.size() / 2), std::string()}) {
      write_file(folder / name, bytes);
      EXPECT_TRUE(is_refused([&] { read_everything(); }, {name}));
    }
    std::filesystem::remove(folder / name);
    EXPECT_TRUE(is_refused([&] { read_everything(); }, {name}));
    write_file(folder / name, whole);
  }
  read_everything();
}

TEST_F(Checkpoints, NoticeAChangedSetting) {
  write();
  Json manifest = read_json_file(folder / kManifestFile);
  manifest["training"]["tokens"] = 1;
  write_file(folder / kManifestFile, to_json_text(manifest));
  EXPECT_TRUE(is_refused([&] { open(); }, {kManifestFile, "checksum"}));
}

TEST_F(Checkpoints, RefuseANewerFormat) {
  write_file(folder / kManifestFile, R"({"format_version": 3})");
  EXPECT_TRUE(is_refused([&] { open(); }, {kManifestFile, "format version 3"}));
}

TEST_F(Checkpoints, RefuseAFileOutsideTheFolder) {
  write();
  rewrite_manifest(
      [](Json& manifest) { manifest["files"]["weights/../../w"] = manifest["files"].front(); });
  EXPECT_TRUE(is_refused([&] { open().weights(world); }, {"../w", "not inside"}));
}

}  // namespace
}  // namespace megalith
