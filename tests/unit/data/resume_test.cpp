#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "base/hash.h"
#include "corpora.h"
#include "support/refusal.h"
#include "support/scratch_folder.h"

namespace megalith {
namespace {

/// Runs one job after another, with the position passed on as a checkpoint would.
class Resuming : public testing::Test {
 protected:
  Ids run(const DataSettings& settings, int64_t samples, Split split = Split::kTrain) {
    const DataPosition position = data_position_from_json(saved, "manifest.json");
    const Dataset dataset(settings, position);
    SampleStream stream(dataset, split, position);
    Ids tokens = take(stream, samples).tokens;
    saved = parse_json(to_json_line(to_json(stream.position())), "manifest.json");
    changes = stream.changes();
    return tokens;
  }

  const ScratchFolder folder;
  const Path a = write_numbered(folder / "a", Ids(50, 8));
  const Path b = write_numbered(folder / "b", {400}, 400);
  Json saved = to_json(DataPosition{});
  std::vector<std::string> changes;
};

TEST_F(Resuming, AfterEverySampleGivesTheUnbrokenRun) {
  const Path c = write_numbered(folder / "c", Ids(2100, 1), 800);
  for (const auto& settings : {settings_for({{a}}, 8), settings_for({{b}}, 7),
                               settings_for({{a, 0.2}, {b, 0.1}, {c, 0.7}}, 12)}) {
    saved = to_json(DataPosition{});
    Ids tokens;
    for (int i = 0; i < 300; ++i) tokens = joined(std::move(tokens), run(settings, 1));
    EXPECT_EQ(tokens, first_samples(settings, 300).tokens);
    EXPECT_EQ(saved["samples"], 300);
    EXPECT_TRUE(changes.empty());
  }
}

TEST_F(Resuming, ARunThatBeganOnAnIndexWithoutEodsKeepsItsReading) {
  const Path faulty = folder / "faulty";
  write_file(index_path(faulty), make_index(8, 2, {2, 2, 2}));
  write_file(tokens_path(faulty), bytes_of<uint16_t>({1, 2, 99, 3, 4, 99, 5, 6, 99}));
  const DataSettings settings = settings_for({{faulty}}, 3);
  EXPECT_EQ(sorted(run(settings, 3)), (Ids{1, 2, 3, 4, 5, 6, 99, 99, 99}));

  // As older checkpoints name the file.
  DataPosition old{.seed = settings.seed};
  old.corpora.push_back({.fingerprint = to_hex(fingerprint_of(faulty, read_file(index_path(faulty)),
                                                              read_file(tokens_path(faulty)))),
                         .path = faulty,
                         .sequences = {0, 3},
                         .share = 1});
  saved = to_json(old);
  for (int job = 0; job < 2; ++job) {
    EXPECT_EQ(sorted(run(settings, 2)), (Ids{1, 2, 3, 4, 99, 99}));
    EXPECT_TRUE(changes.empty());
  }
}

TEST_F(Resuming, WithOtherWeightsReadsOnlyUnseenText) {
  const Ids before = run(settings_for({{a, 1}, {b, 1}}, 8), 20);
  const Ids during = run(settings_for({{b, 1}, {a, 2}}, 8), 30);
  EXPECT_EQ(std::ranges::count_if(during, [](int64_t id) { return id < 400; }), 160);
  EXPECT_EQ(changes.size(), 1);
  const Ids after = run(settings_for({{a, 2}, {b, 3}}, 8), 50);
  EXPECT_EQ(sorted(joined(joined(before, during), after)), numbers(0, 800));
}

TEST_F(Resuming, RemembersACorpusThatWasLeftOut) {
  const Ids before = run(settings_for({{a}}, 8), 20);
  const Ids during = run(settings_for({{b}}, 8), 20);
  EXPECT_EQ(changes.size(), 3);
  const Ids after = run(settings_for({{a}, {b}}, 8), 60);
  EXPECT_EQ(sorted(joined(joined(before, during), after)), numbers(0, 800));
}

TEST_F(Resuming, WithOtherSequenceLengthsLosesAndRepeatsNothing) {
  for (const auto& [prefix, first] : {std::pair{a, 0}, std::pair{b, 400}}) {
    saved = to_json(DataPosition{});
    Ids tokens;
    for (const int64_t seq_length : {4, 8, 3, 11, 4, 10, 7, 2, 13, 5, 9, 4}) {
      tokens = joined(std::move(tokens), run(settings_for({{prefix}}, seq_length), 10));
    }
    ASSERT_EQ(tokens.size(), 800);
    EXPECT_EQ(sorted({tokens.begin(), tokens.begin() + 400}), numbers(first, 400));
    EXPECT_EQ(sorted({tokens.begin() + 400, tokens.end()}), numbers(first, 400));
  }
}

TEST_F(Resuming, FindsMovedFilesAndKeepsTheSeed) {
  const Ids unbroken = first_samples(settings_for({{a}}, 8), 30).tokens;
  const Ids before = run(settings_for({{a}}, 8), 10);
  const Path moved = folder / "moved";
  std::filesystem::rename(tokens_path(a), tokens_path(moved));
  std::filesystem::rename(index_path(a), index_path(moved));
  DataSettings settings = settings_for({{moved}}, 8);
  settings.seed = 5;
  EXPECT_EQ(joined(before, run(settings, 20)), unbroken);
  EXPECT_EQ(changes, std::vector<std::string>{"the run keeps its --seed 1234"});
}

TEST_F(Resuming, TellsCopiesOfOneFileApart) {
  const Path copy = write_numbered(folder / "copy", Ids(50, 8));
  run(settings_for({{a, 3}, {copy, 1}}, 8), 8);
  run(settings_for({{copy, 1}, {a, 3}}, 8), 0);
  EXPECT_EQ(saved["corpora"][0]["token"], 16);
  EXPECT_EQ(saved["corpora"][1]["token"], 48);
}

TEST_F(Resuming, RefusesAFileThatChangedUnderItsName) {
  run(settings_for({{a}, {b}}, 8), 10);
  write_numbered(a, Ids(50, 8), 1);
  EXPECT_TRUE(is_refused([&] { run(settings_for({{a}, {b}}, 8), 1); }, {"/a has changed"}));
}

TEST_F(Resuming, RefusesAnotherTrainingSplit) {
  DataSettings settings = settings_for({{a}}, 8);
  run(settings, 10);
  settings.split = {4, 1, 0};
  EXPECT_TRUE(is_refused([&] { run(settings, 1); }, {"--split", "50 sequences", "/a", "40"}));
}

TEST_F(Resuming, StartsAChangedValidationSplitAgain) {
  DataSettings settings = settings_for({{a}}, 8);
  settings.split = {8, 1, 1};
  run(settings, 3, Split::kValidation);
  EXPECT_EQ(saved["corpora"][0]["first_sequence"], 40);
  EXPECT_EQ(saved["corpora"][0]["end_sequence"], 45);
  settings.split = {8, 2, 0};
  EXPECT_EQ(sorted(run(settings, 10, Split::kValidation)), numbers(320, 80));
}

TEST_F(Resuming, RefusesADamagedPosition) {
  const DataSettings settings = settings_for({{b}}, 8);
  run(settings, 70);
  const Json good = saved;
  const auto resume = [&] { run(settings, 1); };
  const Json fields = good.flatten();
  for (const auto& field : fields.items()) {
    saved = good;
    saved[Json::json_pointer(field.key())] = nullptr;
    EXPECT_TRUE(is_refused(resume, {"manifest.json", "damaged"})) << field.key();
  }
  for (const auto& [key, value] : {std::pair{"token", -1},
                                   {"draws", 71},
                                   {"cell_length", 0},
                                   {"cell_start", 561},
                                   {"window", 0},
                                   {"window_start", 0}}) {
    saved = good;
    saved["corpora"][0][key] = value;
    EXPECT_TRUE(is_refused(resume, {"data position"})) << key;
  }
  saved = Json::array();
  EXPECT_TRUE(is_refused(resume, {"manifest.json"}));
}

}  // namespace
}  // namespace megalith
