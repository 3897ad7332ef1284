#include "data/order/sample_stream.h"

#include <gtest/gtest.h>
#include <sys/resource.h>

#include <fstream>
#include <set>

#include "corpora.h"
#include "support/refusal.h"
#include "support/scratch_folder.h"

namespace megalith {
namespace {

Ids slice(const Ids& ids, int64_t first, int64_t count) {
  return {ids.begin() + first, ids.begin() + first + count};
}

/// Many short documents, some empty, with a few long ones: some windows are shuffled, some not.
Ids mixed_lengths() {
  Ids lengths;
  for (int64_t i = 0; i < 5000; ++i) lengths.push_back(i % 2000 == 7 ? 1500 : i % 5);
  return lengths;
}

class Samples : public testing::Test {
 protected:
  DataSettings numbered(const Ids& lengths, int64_t seq_length) const {
    return settings_for({{write_numbered(folder / "a", lengths)}}, seq_length);
  }

  const ScratchFolder folder;
};

TEST_F(Samples, PackWholeDocumentsAndShareOneToken) {
  const HostBatch batch = first_samples(numbered(Ids(3000, 10), 7), 5000);
  for (int64_t i = 0; i + 1 < std::ssize(batch.tokens); ++i) {
    ASSERT_EQ(batch.labels[i], batch.tokens[i + 1]);
    ASSERT_EQ(batch.tokens[i] % 10, i % 10);
    ASSERT_TRUE(i % 10 == 9 || batch.labels[i] == batch.tokens[i] + 1);
  }
}

TEST_F(Samples, UseEveryTokenOncePerEpochInAFreshOrder) {
  for (const Ids& lengths : {mixed_lengths(), Ids{5003}, Ids(50, 9), Ids{700, 1, 900, 64}}) {
    const int64_t size = std::reduce(lengths.begin(), lengths.end());
    for (const int64_t seq_length : {1, 8, 13}) {
      const HostBatch batch =
          first_samples(numbered(lengths, seq_length), 3 * size / seq_length + 1);
      for (int64_t epoch = 0; epoch < 3; ++epoch) {
        ASSERT_EQ(sorted(slice(batch.tokens, epoch * size, size)), numbers(0, size));
      }
      EXPECT_NE(slice(batch.tokens, 0, size), slice(batch.tokens, size, size));
      EXPECT_EQ(sorted(slice(batch.labels, 0, size - 1)).size(),
                std::set(batch.labels.begin(), batch.labels.begin() + size - 1).size());
    }
  }
}

TEST_F(Samples, MayBeLongerThanAWindow) {
  const Ids tokens = first_samples(numbered(Ids(6000, 1), 2500), 5).tokens;
  EXPECT_EQ(sorted(slice(tokens, 6000, 6000)), numbers(0, 6000));
}

TEST_F(Samples, OfOneBookAreUnbrokenAndComeFromAllOverIt) {
  const HostBatch batch = first_samples(numbered({100000}, 16), 100);
  std::set<int64_t> tenths;
  for (size_t i = 0; i < batch.tokens.size(); ++i) {
    ASSERT_EQ(batch.labels[i], batch.tokens[i / 16 * 16] + i % 16 + 1);
    tenths.insert(batch.tokens[i] / 10000);
  }
  EXPECT_EQ(tenths.size(), 10);
}

TEST_F(Samples, DependOnTheSeed) {
  for (const Ids& lengths : {Ids(100, 5), Ids{500}}) {
    DataSettings settings = numbered(lengths, 4);
    const HostBatch batch = first_samples(settings, 20);
    EXPECT_EQ(first_samples(settings, 20), batch);
    ++settings.seed;
    EXPECT_NE(first_samples(settings, 20).tokens, batch.tokens);
  }
}

// Saved runs resume into this order, so it must never change by accident.
TEST_F(Samples, KeepTheirOrderAcrossVersions) {
  EXPECT_EQ(first_samples(numbered(Ids(2000, 1), 2), 3).tokens,
            (Ids{915, 825, 1809, 1422, 1565, 1069}));
  EXPECT_EQ(first_samples(numbered({2000}, 2), 3).tokens, (Ids{814, 815, 1026, 1027, 1036, 1037}));
}

TEST_F(Samples, DoNotDependOnTheWidthOfIds) {
  EXPECT_EQ(first_samples(settings_for({{golden("corpus_b_text_document")}}, 8), 40),
            first_samples(settings_for({{golden("corpus_b_int32_text_document")}}, 8), 40));
}

TEST_F(Samples, KeepTheSentencesOfADocumentTogether) {
  TokenFileWriter writer(folder / "a", {"test", 100});
  for (int32_t id = 0; id < 40; ++id) {
    writer.append(std::array{id});
    id % 4 == 3 ? writer.end_document() : writer.end_sequence();
  }
  writer.commit();
  DataSettings settings = settings_for({{folder / "a"}}, 2);
  settings.split = {3, 1, 0};
  const HostBatch batch = first_samples(settings, 15);
  EXPECT_EQ(sorted(batch.tokens), numbers(0, 30));
  for (size_t i = 0; i < 30; ++i) {
    const int64_t id = batch.tokens[i];
    EXPECT_TRUE(id % 4 == 3 || id == 29 || batch.labels[i] == id + 1);
  }
  EXPECT_EQ(sorted(first_samples(settings, 5, Split::kValidation).tokens), numbers(30, 10));
}

TEST_F(Samples, StayInsideTheirSplit) {
  DataSettings settings = numbered(Ids(100, 4), 8);
  settings.split = {80, 14, 6};
  EXPECT_EQ(sorted(first_samples(settings, 40).tokens), numbers(0, 320));
  EXPECT_EQ(sorted(first_samples(settings, 7, Split::kValidation).tokens), numbers(320, 56));
  EXPECT_EQ(sorted(first_samples(settings, 3, Split::kTest).tokens), numbers(376, 24));
  settings.split = {990, 10, 0};
  EXPECT_TRUE(Dataset(settings).has(Split::kValidation));
  EXPECT_FALSE(Dataset(settings).has(Split::kTest));
  EXPECT_EQ(first_samples(settings, 1, Split::kValidation).labels,
            (Ids{397, 398, 399, 396, 397, 398, 399, 396}));
}

TEST_F(Samples, NeedEnoughTrainingData) {
  DataSettings settings = numbered({4, 4}, 8);
  const auto start = [&] { first_samples(settings, 1); };
  EXPECT_TRUE(is_refused(start, {"/a has 8 tokens", "--seq-length 8"}));
  settings.seq_length = 7;
  EXPECT_NO_THROW(start());
  settings.split = {0, 1, 0};
  EXPECT_TRUE(is_refused(start, {"/a has no training data", "--split"}));
}

TEST_F(Samples, FollowTheWeightsAndUseUpEachCorpus) {
  const Path rare = write_documents(folder / "rare", {{0, 1, 2}, {3, 4, 5}}, {"test", 1000});
  const Path common = write_numbered(folder / "common", Ids(333, 6), 70000);
  const Ids tokens = first_samples(settings_for({{rare, 0.001}, {common, 0.999}}, 2), 3000).tokens;
  Ids expected = numbers(0, 6);
  for (int64_t id = 70000; id < 71998; ++id) expected.insert(expected.end(), 3, id);
  EXPECT_EQ(sorted(tokens), expected);
}

TEST_F(Samples, OfFilesWithoutWeightsInterleaveBySize) {
  const DataSettings settings = settings_for({{write_numbered(folder / "a", Ids(40, 4))},
                                              {write_numbered(folder / "b", Ids(20, 4), 160)},
                                              {write_numbered(folder / "c", Ids(20, 4), 240)}},
                                             4);
  EXPECT_EQ(sorted(first_samples(settings, 80).tokens), numbers(0, 320));
  const Ids first = sorted(first_samples(settings, 4).tokens);
  EXPECT_TRUE(first[7] < 160 && first[8] >= 160 && first[11] < 240 && first[12] >= 240);
}

TEST_F(Samples, OfAFileListedTwiceDoNotRepeat) {
  const Path a = write_numbered(folder / "a", Ids(10, 4));
  const Path b = write_numbered(folder / "b", Ids(5, 4), 40);
  const Path unused = write_numbered(folder / "unused", Ids(5, 4), 60);
  const auto settings = settings_for({{a, 1}, {b, 1}, {tokens_path(a), 1}, {unused, 0}}, 4);
  EXPECT_EQ(sorted(first_samples(settings, 15).tokens), numbers(0, 60));
}

TEST_F(Samples, AreTheSameAfterSkippingAsAfterReading) {
  const Dataset dataset(settings_for({{write_numbered(folder / "a", mixed_lengths()), 5},
                                      {write_numbered(folder / "b", {900}, 50000), 2}},
                                     11));
  SampleStream read(dataset, Split::kTrain);
  for (int64_t start = 0; start < 5000; start += 53) {
    SampleStream skipped(dataset, Split::kTrain);
    skipped.skip(start);
    ASSERT_EQ(skipped.position(), read.position());
    ASSERT_EQ(take(skipped, 53), take(read, 53));
  }
}

TEST_F(Samples, GoOnPastATrillionTokens) {
  const Dataset dataset(numbered(Ids(50, 8), 8));
  SampleStream stream(dataset, Split::kTrain);
  constexpr int64_t kStart = 500'000'000'000;
  stream.skip(kStart);
  const HostBatch epoch = take(stream, 50);
  EXPECT_EQ(sorted(epoch.tokens), numbers(0, 400));
  EXPECT_EQ(epoch.origins[0], kStart);
  EXPECT_EQ(stream.position().corpora[0].cursor.token, 8 * (kStart + 50));
  EXPECT_TRUE(is_refused([&] { stream.skip(INT64_MAX); }, {"cannot skip"}));
}

TEST_F(Samples, ComeFromThousandsOfFilesWithFewDescriptors) {
  std::vector<WeightedPath> paths;
  for (int32_t i = 0; i < 2500; ++i) {
    const Path prefix = folder / std::to_string(i);
    std::ofstream(index_path(prefix)) << make_index(4, 4, {2});
    std::ofstream(tokens_path(prefix)) << bytes_of<int32_t>({2 * i, 2 * i + 1});
    paths.push_back({prefix, 1});
  }
  rlimit before{};
  ASSERT_EQ(getrlimit(RLIMIT_NOFILE, &before), 0);
  const rlimit tight{256, before.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &tight), 0);
  EXPECT_EQ(sorted(first_samples(settings_for(paths, 2), 2500).tokens), numbers(0, 5000));
  setrlimit(RLIMIT_NOFILE, &before);
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 5000);
}

TEST_F(Samples, NeedOneTokenizer) {
  const Path a = write_documents(folder / "a", {{1, 2, 3}}, {"first", 100});
  const Path b = write_documents(folder / "b", {{4, 5, 6}}, {"second", 100});
  EXPECT_TRUE(is_refused([&] { Dataset(settings_for({{a}, {b}}, 2)); },
                         {"/a and", "/b were", "different tokenizers"}));
  DataSettings settings = settings_for({{golden("corpus_a_text_document")}, {a}}, 2);
  settings.tokenizer_fingerprint = "first";
  EXPECT_NO_THROW(Dataset{settings});
  settings.tokenizer_fingerprint = "second";
  EXPECT_TRUE(is_refused([&] { Dataset{settings}; }, {"/a was made by another tokenizer"}));
}

TEST_F(Samples, LetTheNullTokenizerAgreeWithAny) {
  const Path ids = write_documents(folder / "ids", {{1, 2, 3}}, {kAnyTokenizer, 100, 99});
  const Path text = write_documents(folder / "text", {{4, 5, 6}}, {"first", 100, 7});
  DataSettings settings = settings_for({{ids}, {text}}, 2);
  for (const char* tokenizer : {"first", kAnyTokenizer}) {
    settings.tokenizer_fingerprint = tokenizer;
    EXPECT_EQ(Dataset(settings).settings().eod, 7);
  }
  EXPECT_EQ(Dataset(settings_for({{ids}}, 2)).settings().eod, 99);
  settings.tokenizer_fingerprint = "second";
  EXPECT_TRUE(is_refused([&] { Dataset{settings}; }, {"/text was made by another tokenizer"}));
}

TEST_F(Samples, NeedAnEodForItsRules) {
  DataSettings settings = numbered({10}, 2);
  settings.eod_rules.reset_positions = true;
  EXPECT_TRUE(is_refused([&] { Dataset{settings}; }, {"--reset-position-ids", "/a"}));
  write_documents(folder / "a", {{1, 2, 99}}, {"test", 100, 99});
  EXPECT_EQ(Dataset(settings).settings().eod, 99);
}

TEST_F(Samples, NeverHoldAnIdOutsideTheVocabulary) {
  DataSettings settings = numbered({10, 10}, 2);
  settings.vocabulary_size = 19;
  EXPECT_TRUE(is_refused([&] { Dataset{settings}; }, {"a.bin", "id 19", "token 19", "19 ids"}));
}

}  // namespace
}  // namespace megalith
