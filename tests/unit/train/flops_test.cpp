#include "train/megatron_flops.h"

#include <gtest/gtest.h>

#include <string>

#include "monitor/log_lines.h"
#include "support/models.h"

namespace megalith {
namespace {

EngineSettings aurora_7b() {
  return {.model = test_model({{"layers", 32},
                               {"hidden", 4096},
                               {"heads", 32},
                               {"key_value_heads", 8},
                               {"head_size", 128},
                               {"mlp_width", 11008},
                               {"vocabulary", 32000},
                               {"activation", "swiglu"}}),
          .seq_length = 4096,
          .layout = {.recomputation = {Recomputation::Granularity::kFull}}};
}

/// The samples per second, the old TFLOPs and the one of 49.66 are from the logs of ALCF's users.
TEST(Flops, TheLineHasTheThroughputOfUpstreamsLogs) {
  struct Logged {
    int64_t samples;
    int64_t ranks;
    double milliseconds;
    const char *samples_per_second, *tgs, *old, *lm, *gqa_fixed;
  };
  constexpr Logged kLogs[] = {
      {32, 8, 10154.3, "3.151", "1613.504", "98.29", "66.56", "85.28"},
      {32, 8, 21133.8, "1.514", "775.251", "47.23", "31.98", "40.98"},
      {96, 24, 20298.3, "4.729", "807.161", "49.17", "33.30", "42.66"},
      {96, 24, 25849.1, "3.714", "633.833", "38.61", "26.15", "33.50"},
      {768, 24, 108893.2, "7.053", "1203.675", "73.32", "49.66", "63.62"},
      {768, 192, 14287.5, "53.753", "1146.737", "69.85", "47.31", "60.61"},
      {768, 192, 14541.4, "52.815", "1126.714", "68.63", "46.48", "59.55"},
  };
  for (const Logged& log : kLogs) {
    for (const auto& [formula, tflops] : {std::pair{FlopsFormula::kOld, log.old},
                                          {FlopsFormula::kLm, log.lm},
                                          {FlopsFormula::kGqaFixed, log.gqa_fixed}}) {
      IterationLine line({.seq_length = 4096,
                          .flops_per_token = megatron_flops_per_token(formula, aurora_7b()),
                          .ranks = log.ranks});
      line.add({.samples = log.samples,
                .tokens = int64_t{4096} * log.samples,
                .seconds = log.milliseconds / 1000});
      const std::string text = line.take();
      EXPECT_NE(text.find(std::string("| samples per second: ") + log.samples_per_second +
                          " | tokens per gpu per second (tgs): " + log.tgs +
                          " | TFLOPs: " + tflops + " |"),
                std::string::npos)
          << text;
    }
  }
}

TEST(Flops, SelectiveRecomputationAddsTheScores) {
  EngineSettings settings = aurora_7b();
  settings.layout.recomputation = {};
  const double plain = megatron_flops_per_token(FlopsFormula::kGqaFixed, settings);
  settings.layout.recomputation = {Recomputation::Granularity::kSelective};
  EXPECT_EQ(megatron_flops_per_token(FlopsFormula::kGqaFixed, settings) - plain,
            4.0 * 32 * 4096 * 4096);
}

}  // namespace
}  // namespace megalith
