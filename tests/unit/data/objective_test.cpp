// What the `samples` command cannot show of the objectives: packing, resuming and the pass of eval.
#include "data/objectives/objective.h"

#include <gtest/gtest.h>

#include "corpora.h"
#include "data/full_pass.h"
#include "support/scratch_folder.h"

namespace megalith {
namespace {

constexpr int64_t kFirstWord = 100;

DataSettings noisy(const Path& prefix, Objective objective, int64_t length = 24) {
  DataSettings settings = settings_for({{prefix}}, length);
  settings.objective = objective;
  settings.decoder_length = length;
  settings.roles = {.pad = 0, .cls = 2, .sep = 3, .mask = 4, .bos = 60, .eos = 61};
  settings.roles.sentinels = {62, 63, 64, 65};
  return settings;
}

std::vector<DataSettings> each_objective() {
  const Path prefix = golden("corpus_c_text_sentence");
  std::vector<DataSettings> all = {
      noisy(prefix, Objective::kMaskedTokens), noisy(prefix, Objective::kMaskedTokens),
      noisy(prefix, Objective::kSpans), noisy(prefix, Objective::kInfilling)};
  all[0].noise.sentence_task = SentenceTask::kOrder;
  return all;
}

/// BART's labels are the clean text.
Ids words_of(Ids labels) {
  std::erase_if(labels, [](int64_t id) { return id < kFirstWord; });
  return labels;
}

TEST(Objectives, FillAPackedBatchNoLargerThanTheLargest) {
  for (const DataSettings& settings : each_objective()) {
    const HostBatch batch = first_samples(settings, 50);
    const HostBatch largest = largest_micro_batch(settings, 50);
    for (const HostBatch& each : {batch, largest}) {
      EXPECT_EQ(each.samples, 50);
      EXPECT_EQ(each.offsets.size(), 51);
      EXPECT_EQ(each.labels.size(), each.tokens.size());
      EXPECT_EQ(each.targets, std::ssize(each.labels) - std::ranges::count(each.labels, kNoLabel));
      const bool is_bert = settings.objective == Objective::kMaskedTokens;
      EXPECT_EQ(each.token_types.size(), is_bert ? each.tokens.size() : 0);
      EXPECT_EQ(each.source.offsets.size(), is_bert ? 1 : 51);
      EXPECT_EQ(each.sentence_labels.size(), min_sentences(settings) == 2 ? 50 : 0);
    }
    for (size_t i = 0; i < 50; ++i) {
      EXPECT_LE(batch.offsets[i + 1] - batch.offsets[i], largest.offsets[1]);
    }
    EXPECT_LE(batch.targets, largest.targets);
    EXPECT_LE(batch.source.tokens.size(), largest.source.tokens.size());
  }
}

TEST(Objectives, OfGooglesT5StartWithPaddingAndEndTheSource) {
  DataSettings settings = each_objective()[2];
  settings.roles.bos.reset();
  const HostBatch batch = first_samples(settings, 50);
  for (size_t i = 0; i < 50; ++i) {
    EXPECT_EQ(batch.tokens[batch.offsets[i]], 0);
    EXPECT_EQ(batch.source.tokens[batch.source.offsets[i + 1] - 1], 61);
    EXPECT_LE(batch.source.offsets[i + 1] - batch.source.offsets[i], settings.seq_length);
  }
}

TEST(Objectives, ResumeAndSkipToWhereReadingLeads) {
  const ScratchFolder folder;
  // Two windows in an epoch.
  const Dataset dataset(
      noisy(write_numbered(folder / "a", Ids(1030, 3), kFirstWord), Objective::kInfilling));
  SampleStream reading(dataset, Split::kTrain);
  for (const int64_t step : {1, 1000, 30, 2300}) {
    SampleStream resumed(dataset, Split::kTrain, reading.position());
    take(reading, step);
    resumed.skip(step);
    SampleStream skipping(dataset, Split::kTrain);
    skipping.skip(reading.consumed_samples());
    EXPECT_EQ(resumed.position(), reading.position());
    EXPECT_EQ(skipping.position(), reading.position());
    const HostBatch expected = take(reading, 3);
    EXPECT_EQ(take(resumed, 3), expected);
    EXPECT_EQ(take(skipping, 3), expected);
  }
}

TEST(Objectives, GoOnWithUnusedTextAtADoubledLength) {
  const ScratchFolder folder;
  DataSettings settings =
      noisy(write_numbered(folder / "a", {160}, kFirstWord), Objective::kInfilling, 9);
  settings.noise.short_probability = 0;
  const Dataset shorter(settings);
  SampleStream first(shorter, Split::kTrain);
  const Ids before = take(first, 7).labels;
  settings.seq_length = settings.decoder_length = 17;
  const Dataset longer(settings);
  SampleStream second(longer, Split::kTrain, first.position());
  EXPECT_EQ(sorted(words_of(joined(before, take(second, 13).labels))), numbers(kFirstWord, 160));
  EXPECT_EQ(sorted(words_of(take(second, 10).labels)), numbers(kFirstWord, 160));
}

TEST(Objectives, SplitByDocuments) {
  DataSettings settings = each_objective()[0];
  settings.split = {1, 1, 0};
  const Dataset dataset(settings);
  EXPECT_EQ(dataset.corpora()[0].part(Split::kValidation).sequences, Extent::between(20, 43));
}

TEST(FullPass, GivesEachPassageOnceWithTheSameNoiseOnAnyLayout) {
  const ScratchFolder folder;
  const Dataset dataset(
      noisy(write_numbered(folder / "a", {5, 0, 100, 30}, kFirstWord), Objective::kInfilling));
  HostBatch whole;
  FullPass(dataset, 1000).next(whole);
  EXPECT_EQ(words_of(whole.labels), numbers(kFirstWord, 135));

  std::vector<FullPass> ranks;
  ranks.reserve(3);
  for (int64_t rank = 0; rank < 3; ++rank) ranks.emplace_back(dataset, 2, 3, rank);
  Ids source;
  int64_t targets = 0;
  HostBatch batch;
  for (size_t turn = 0; ranks[turn % 3].next(batch); ++turn) {
    if (batch.samples > 0) source = joined(source, batch.source.tokens);
    targets += batch.targets;
    EXPECT_EQ(batch.source.offsets.size(), batch.offsets.size());
  }
  EXPECT_EQ(source, whole.source.tokens);
  EXPECT_EQ(targets, ranks[0].targets());
}

}  // namespace
}  // namespace megalith
