#include <gtest/gtest.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "corpora.h"
#include "data/order/sample_stream.h"
#include "support/scratch_folder.h"

namespace megalith {
namespace {

/// File i holds 2i for training and 2i + 1 for validation, and weighs i + 1.
DataSettings many_files(const ScratchFolder& folder, int32_t count, int32_t corpora) {
  DataSettings settings = settings_for({}, 1);
  settings.split = {1, 1, 0};
  for (int32_t i = 0; i < count; ++i) {
    const Path prefix = folder / std::to_string(i);
    std::ofstream(index_path(prefix)) << make_index(4, 4, {1, 1});
    std::ofstream(tokens_path(prefix)) << bytes_of<int32_t>({2 * i, 2 * i + 1});
    settings.paths.push_back({prefix, i + 1, corpora > 0 ? "c" + std::to_string(i % corpora) : ""});
  }
  return settings;
}

TEST(ValidationSets, HoldOnlyTheValidationTextOfTheirCorpus) {
  const ScratchFolder folder;
  const Dataset dataset(many_files(folder, 3, 2));
  const std::vector<ValidationSet> sets = validation_sets(dataset, 10);
  ASSERT_EQ(sets.size(), 2);
  EXPECT_EQ(sets[0].name + sets[1].name, "c0c1");
  EXPECT_EQ(sets[0].batches, 5);
  SampleStream first = sets[0].samples(dataset, 1234);
  EXPECT_EQ(sorted(take(first, 4).tokens), (Ids{1, 5, 5, 5}));
  SampleStream second = sets[1].samples(dataset, 1234);
  EXPECT_EQ(take(second, 2).tokens, (Ids{3, 3}));
}

TEST(ValidationSets, AreFilesWithoutAListAndNoneForOneCorpus) {
  const ScratchFolder folder;
  EXPECT_EQ(validation_sets(Dataset(many_files(folder, 3, 0)), 1).at(2).name, "2");
  EXPECT_TRUE(validation_sets(Dataset(many_files(folder, 3, 1)), 1).empty());
  EXPECT_TRUE(validation_sets(Dataset(many_files(folder, 40, 0)), 1).empty());
}

TEST(ValidationSets, AreBoundedInNumber) {
  const ScratchFolder folder;
  const Dataset dataset(many_files(folder, 40, 40));
  const std::vector<ValidationSet> sets = validation_sets(dataset, 10);
  ASSERT_EQ(sets.size(), kMaxValidationSets);
  EXPECT_EQ(sets.front().name, "c39");
  EXPECT_EQ(sets.back().name, "9 others");
  EXPECT_EQ(sets.back().members.size(), 9);
  EXPECT_EQ(sets.back().batches, 1);
}

TEST(MegatronOrder, HasMegatronsValidationSamplesFromAConvertedPosition) {
  const Json expected = read_json_file(golden("gpt_single.json"))["first_4_valid_samples"];
  DataSettings settings = settings_for({{golden("corpus_a_text_document")}}, 8);
  settings.split = {80, 20, 0};
  settings.order = DataOrder::kMegatron;
  settings.megatron.planned_samples = {40, 12, 4};
  const Dataset dataset(settings);
  for (uint64_t consumed = 0; consumed < 4; ++consumed) {
    const Json saved{{"order", "megatron"}, {"seed", 1234U}, {"samples", consumed}};
    SampleStream stream(dataset, Split::kValidation, data_position_from_json(saved, "manifest"));
    const HostBatch sample = take(stream, 1);
    EXPECT_EQ(joined(sample.tokens, {sample.labels.back()}), expected[consumed].get<Ids>());
  }
}

}  // namespace
}  // namespace megalith
