// Runs the fuzz targets without a fuzzer: on their seeds, on fixed changes to those, and on each
// input in finds/<subject>/, all of which once ended in something other than a refusal.
#include <gtest/gtest.h>

#include "base/files.h"
#include "fuzz/fuzz.h"

namespace megalith::fuzz {
namespace {

class Replay : public testing::TestWithParam<std::string> {
 protected:
  const Subject& subject = subjects().at(GetParam());
};

TEST_P(Replay, AcceptsItsSeeds) {
  const Inputs seeds = seeds_of(subject);
  EXPECT_GE(seeds.size(), subject.size());
  for (const std::string& seed : seeds) EXPECT_EQ(refusal_of(subject, seed), "") << seed;
}

TEST_P(Replay, AcceptsOrRefusesChangedSeeds) {
  uint32_t change = 0;
  int refusals = 0;
  for (const std::string& seed : seeds_of(subject)) {
    for (size_t part = 0; part < 8; ++part) {
      for (const std::string& input :
           {with_odd_value(seed, ++change), seed.substr(0, 1 + seed.size() * part / 8)}) {
        EXPECT_NO_THROW(refusals += refusal_of(subject, input).empty() ? 0 : 1) << input;
      }
    }
  }
  EXPECT_GT(refusals, 0);
}

INSTANTIATE_TEST_SUITE_P(Fuzz, Replay,
                         testing::Values("cluster", "models", "settings", "text", "tokenizers",
                                         "tokens"),
                         [](const auto& test) { return test.param; });

TEST(Finds, AreAcceptedOrRefused) {
  int finds = 0;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(FUZZ_FINDS)) {
    if (entry.is_directory()) continue;
    const Subject& subject = subjects().at(entry.path().parent_path().filename());
    EXPECT_NO_THROW(refusal_of(subject, read_file(entry.path()))) << entry.path();
    ++finds;
  }
  EXPECT_GT(finds, 0);
}

}  // namespace
}  // namespace megalith::fuzz
