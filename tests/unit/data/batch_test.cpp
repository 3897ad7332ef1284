#include "data/batch.h"

#include <gtest/gtest.h>

#include <deque>

#include "corpora.h"
#include "data/batch_loader.h"
#include "data/full_pass.h"
#include "support/refusal.h"
#include "support/scratch_folder.h"

namespace megalith {
namespace {

HostBatch two_samples(EodRules rules) {
  HostBatch batch;
  batch.append(Ids{1, 9, 2, 3, 9}, 40, 9, rules);
  batch.append(Ids{9, 9, 4, 9, 5}, 41, 9, rules);
  return batch;
}

TEST(HostBatch, PacksSamples) {
  const HostBatch batch = two_samples({});
  EXPECT_EQ(static_cast<const PackedTokens&>(batch),
            (PackedTokens{.tokens = {1, 9, 2, 3, 9, 9, 4, 9},
                          .positions = {0, 1, 2, 3, 0, 1, 2, 3},
                          .origins = {40, 0, 40, 1, 40, 2, 40, 3, 41, 0, 41, 1, 41, 2, 41, 3},
                          .offsets = {0, 4, 8}}));
  EXPECT_EQ(batch.labels, (std::vector<int64_t>{9, 2, 3, 9, 9, 4, 9, 5}));
  EXPECT_EQ(batch.targets, 8);
}

TEST(HostBatch, AppliesEachEodRuleAlone) {
  HostBatch expected = two_samples({});
  expected.labels = {9, kNoLabel, 3, 9, kNoLabel, kNoLabel, 9, kNoLabel};
  expected.targets = 4;
  EXPECT_EQ(two_samples({.mask_loss = true}), expected);

  expected = two_samples({});
  expected.positions = {0, 1, 0, 1, 0, 0, 0, 1};
  EXPECT_EQ(two_samples({.reset_positions = true}), expected);

  expected = two_samples({});
  expected.offsets = {0, 2, 4, 5, 6, 8};
  EXPECT_EQ(two_samples({.reset_attention = true}), expected);
}

TEST(BatchLoader, GivesTheStreamWhateverTheMicroBatchSize) {
  DataSettings settings = settings_for({{golden("corpus_a_text_document")}}, 8);
  settings.eod = 1000;
  settings.eod_rules.mask_loss = true;
  const Dataset dataset(settings);
  for (const int64_t micro_batch_size : {1, 3, 4, 6}) {
    SampleStream stream(dataset, Split::kTrain);
    BatchLoader loader(SampleStream(dataset, Split::kTrain, stream.position()),
                       {6, micro_batch_size});
    for (int step = 0; step < 20; ++step) {
      const GlobalBatch& batch = loader.next();
      int64_t left = 6;
      int64_t targets = 48;
      for (const HostBatch& micro_batch : batch.micro_batches) {
        ASSERT_EQ(micro_batch, take(stream, std::min(left, micro_batch_size)));
        left -= micro_batch_size;
        targets -= std::ranges::count(micro_batch.tokens, 1000);
      }
      EXPECT_EQ((Ids{batch.samples, batch.tokens, batch.targets}), (Ids{6, 48, targets}));
      ASSERT_EQ(batch.position, stream.position());
    }
  }
}

TEST(BatchLoader, GivesEachRankItsRunOfAGrowingBatch) {
  const Dataset dataset(settings_for(
      {{golden("corpus_a_text_document"), 3}, {golden("corpus_b_text_document"), 1}}, 8));
  const BatchSizes sizes{.global = 24, .micro = 2, .data_ranks = 3, .ramp = {{6, 6, 60}}};
  SampleStream stream(dataset, Split::kTrain);
  std::deque<BatchLoader> ranks;
  for (int64_t rank = 0; rank < 3; ++rank) {
    ranks.emplace_back(SampleStream(dataset, Split::kTrain, stream.position()), sizes, rank);
  }
  Ids expected_sizes = {6, 6, 6, 6, 12, 12, 18};
  expected_sizes.resize(200, 24);
  for (const int64_t size : expected_sizes) {
    std::vector<DataPosition> positions;
    for (BatchLoader& rank : ranks) {
      const GlobalBatch& batch = rank.next();
      ASSERT_EQ((Ids{batch.samples, batch.tokens, batch.targets, std::ssize(batch.micro_batches)}),
                (Ids{size, 8 * size, 8 * size / 3, size / 6}));
      for (const HostBatch& micro_batch : batch.micro_batches)
        ASSERT_EQ(micro_batch, take(stream, 2));
      positions.push_back(batch.position);
    }
    DataPosition joined = positions.front();
    for (DataPosition& position : positions) {
      change_cursors(position, [&](std::span<int64_t> own) {
        change_cursors(joined, [&](std::span<int64_t> most) {
          std::ranges::transform(most, own, most.begin(), std::ranges::max);
        });
      });
    }
    ASSERT_EQ(joined, stream.position());
  }
}

TEST(SampleStream, OpensOnlyTheFilesThatItReadsOrTracks) {
  const ScratchFolder folder;
  DataSettings settings = settings_for({}, 4);
  for (const int64_t file : {0, 1, 2, 3})
    settings.paths.push_back({write_numbered(folder / std::to_string(file), Ids(20 + file, 4)), 1});
  std::vector<std::string> facts;
  const Dataset checker(settings, {}, [&](int64_t count, const auto& check) {
    for (int64_t item = 0; item < count; ++item) facts.push_back(check(item));
    return facts;
  });
  SampleStream expected(checker, Split::kTrain);
  expected.skip(9);

  std::filesystem::remove(tokens_path(folder / "0"));
  write_numbered(folder / "2", Ids(9, 4));
  const Dataset told(settings, {}, [&](int64_t, const auto&) { return facts; });
  SampleStream stream(told, Split::kTrain);
  stream.track_only({3, 4});
  stream.skip(9);
  EXPECT_EQ(take(stream, 1), take(expected, 1));
  EXPECT_TRUE(is_refused([&] { take(stream, 1); }, {"/2 is not the file", "same data"}));
}

TEST(SampleStream, ContinuesFilesThatItHadToClose) {
  const ScratchFolder folder;
  const Path first = write_numbered(folder / "first", Ids(20, 4));
  const Dataset single(settings_for({{first}}, 4));
  DataSettings settings = settings_for({{first, 1}}, 4);
  const Path other = write_numbered(folder / "other", Ids(2, 4));
  for (size_t file = 0; file < kMaxOpenTokenFiles; ++file) {
    const Path copy = folder / std::to_string(file);
    std::filesystem::copy(tokens_path(other), tokens_path(copy));
    std::filesystem::create_hard_link(index_path(other), index_path(copy));
    settings.paths.push_back({copy, 1});
  }
  const Dataset many(settings);
  SampleStream stream(many, Split::kTrain);
  SampleStream expected(single, Split::kTrain);
  for (int round = 0; round < 2; ++round) {
    EXPECT_EQ(take(stream, 1).tokens, take(expected, 1).tokens);
    stream.skip(kMaxOpenTokenFiles);
  }
}

TEST(BatchSizes, CountTheBatchesThatFitFromAnyPoint) {
  const BatchSizes sizes{.global = 32, .micro = 4, .ramp = {{8, 8, 100}}};
  // 5 of 8 samples, 2 of 16, 2 of 24, which end at 120, and then full ones.
  EXPECT_EQ(sizes.batches_between(0, 119), 8);
  EXPECT_EQ(sizes.batches_between(0, 1000), 5 + 2 + 2 + 27);
  EXPECT_EQ(sizes.batches_between(40, 1000), 2 + 2 + 27);
  EXPECT_EQ(sizes.batches_between(2000, 1000), 0);
  EXPECT_EQ((BatchSizes{.global = 32, .ramp = {{32, 8, 100}}}.batches_between(0, 1000)), 31);
}

TEST(BatchLoader, ThrowsOnlyForTheBatchThatFailed) {
  const ScratchFolder folder;
  const Path a = write_numbered(folder / "a", Ids(20, 4));
  const Path b = write_numbered(folder / "b", Ids(20, 4), 100);
  const Dataset dataset(settings_for({{a, 0.93}, {b, 0.07}}, 4));
  const Ids tokens = first_samples(dataset.settings(), 20).tokens;
  const int64_t sound_batches =
      (std::ranges::find_if(tokens, [](int64_t id) { return id >= 100; }) - tokens.begin()) / 8;
  ASSERT_GT(sound_batches, 0);
  SampleStream stream(dataset, Split::kTrain);
  std::filesystem::resize_file(tokens_path(b), 0);

  BatchLoader loader(std::move(stream), {2, 1});
  for (int step = 1; step <= sound_batches; ++step)
    EXPECT_EQ(loader.next().position.samples, 2 * step);
  for (int attempt = 0; attempt < 2; ++attempt) {
    EXPECT_TRUE(is_refused([&] { loader.next(); }, {"b.bin", "cut from 320 to 0 bytes"}));
  }
}

TEST(FullPass, ScoresEveryTokenButTheFirstOnce) {
  const ScratchFolder folder;
  for (const int64_t seq_length : {1, 7, 25, 99, 100, 128}) {
    DataSettings settings = settings_for({{write_numbered(folder / "a", {30, 0, 71})}}, seq_length);
    settings.split = {1, 1, 1};
    settings.eod = 29;
    settings.eod_rules.mask_loss = true;
    const Dataset dataset(settings);
    for (const int64_t micro_batch_size : {1, 3, 200}) {
      FullPass pass(dataset, micro_batch_size);
      HostBatch all;
      for (HostBatch batch; pass.next(batch);) {
        EXPECT_LE(std::ssize(batch.offsets) - 1, micro_batch_size);
        all.tokens = joined(all.tokens, batch.tokens);
        all.labels = joined(all.labels, batch.labels);
        all.positions = joined(all.positions, batch.positions);
      }
      EXPECT_EQ(pass.targets(), 100);
      ASSERT_EQ(all.tokens, numbers(0, 100));
      EXPECT_EQ(all.labels, numbers(1, 100));
      for (int64_t i = 0; i < 100; ++i) ASSERT_EQ(all.positions[i], i % seq_length);
    }
  }
}

TEST(FullPass, TakesFilesInTurnAndNeedsATarget) {
  const ScratchFolder folder;
  const Path lone = write_numbered(folder / "lone", {1});
  const Dataset dataset(settings_for(
      {{write_numbered(folder / "a", {4})}, {lone}, {write_numbered(folder / "b", {3}, 10)}}, 2));
  HostBatch batch;
  ASSERT_TRUE(FullPass(dataset, 8).next(batch));
  EXPECT_EQ(batch.labels, (Ids{1, 2, 3, 11, 12}));
  EXPECT_EQ(batch.offsets, (Ids{0, 2, 3, 5}));
  EXPECT_TRUE(is_refused([&] { FullPass(Dataset(settings_for({{lone}}, 2)), 1); }, {"lone"}));
}

}  // namespace
}  // namespace megalith
