// What holds for the order of samples with any corpora, lengths and seeds.
#include <gtest/gtest.h>

#include <array>
#include <nlohmann/json.hpp>

#include "corpora.h"
#include "support/dice.h"
#include "support/scratch_folder.h"

namespace megalith {
namespace {

constexpr int64_t kIdsOfOneCorpus = 100'000;

/// Its ids count up from (number + 1) * kIdsOfOneCorpus. Some have several windows of documents,
/// and some a document that is long enough to be shuffled within.
Path random_corpus(Dice& dice, const ScratchFolder& folder, int64_t number) {
  Ids lengths = {dice.between(30, dice.one_of(Ids{40, 900}))};
  for (int64_t left = dice.between(0, dice.one_of(Ids{3, 50, 1500})); left > 0; --left) {
    lengths.push_back(dice.between(0, 5));
  }
  return write_numbered(folder / std::to_string(number), lengths, (number + 1) * kIdsOfOneCorpus);
}

DataSettings random_blend(Dice& dice, const ScratchFolder& folder, int64_t corpora) {
  DataSettings settings = settings_for({}, dice.between(1, 20));
  settings.seed = dice.between(1, 1000);
  for (int64_t number = 0; number < corpora; ++number) {
    settings.paths.push_back({random_corpus(dice, folder, number), dice.between(1, 9)});
  }
  return settings;
}

TEST(SampleOrderProperty, EachEpochHasEveryTokenOnce) {
  for_seeds(25, [](Dice& dice) {
    const ScratchFolder folder;
    const Dataset dataset(random_blend(dice, folder, 1));
    const int64_t size = dataset.token_count(Split::kTrain);
    SampleStream stream(dataset, Split::kTrain);
    const Ids tokens = take(stream, 2 * size / stream.seq_length() + 1).tokens;
    for (const int64_t start : {int64_t{0}, size}) {
      ASSERT_EQ(sorted({tokens.begin() + start, tokens.begin() + start + size}),
                numbers(kIdsOfOneCorpus, size));
    }
  });
}

TEST(SampleOrderProperty, ResumingAndSkippingAnywhereGiveTheUnbrokenRun) {
  for_seeds(25, [](Dice& dice) {
    const ScratchFolder folder;
    DataSettings settings = random_blend(dice, folder, dice.between(1, 3));
    settings.order = dice.one_of(std::array{DataOrder::kStream, DataOrder::kMegatron});
    settings.megatron.planned_samples = {1000, 0, 0};
    const Dataset dataset(settings);
    SampleStream unbroken(dataset, Split::kTrain);
    DataPosition saved;
    for (int job = 0; job < 5; ++job) {
      SampleStream resumed(dataset, Split::kTrain, saved);
      const int64_t skipped = dice.between(0, 150);
      take(unbroken, skipped);
      resumed.skip(skipped);
      const int64_t read = dice.between(1, 30);
      ASSERT_EQ(take(resumed, read), take(unbroken, read));
      saved = data_position_from_json(to_json(resumed.position()), "the checkpoint");
    }
  });
}

TEST(SampleOrderProperty, ABlendKeepsToItsWeightsAtEverySample) {
  for_seeds(15, [](Dice& dice) {
    const ScratchFolder folder;
    const DataSettings settings = random_blend(dice, folder, dice.between(2, 4));
    double total = 0;
    for (const WeightedPath& path : settings.paths) total += *path.weight;
    const HostBatch batch = first_samples(settings, 200);
    Ids draws(settings.paths.size());
    for (int64_t sample = 0; sample < batch.samples; ++sample) {
      ++draws.at(batch.tokens[sample * settings.seq_length] / kIdsOfOneCorpus - 1);
      for (size_t corpus = 0; corpus < draws.size(); ++corpus) {
        ASSERT_NEAR(draws[corpus], (sample + 1) * *settings.paths[corpus].weight / total, 1);
      }
    }
  });
}

}  // namespace
}  // namespace megalith
