#include "train/flops.h"

#include <gtest/gtest.h>

#include <string>

#include "monitor/log_lines.h"

namespace megalith {
namespace {

EngineSettings aurora_7b() {
  return {.model = {.layers = 32,
                    .hidden = 4096,
                    .heads = {32, 8, 128},
                    .mlp_width = 11008,
                    .vocabulary = 32000,
                    .activation = Activation::kSwiglu},
          .seq_length = 4096,
          .layout = {.recomputation = {Recomputation::Granularity::kFull}}};
}

/// The samples per second, the old TFLOPs and the one of 49.66 are from the logs of ALCF's users.
TEST(Flops, TheLineHasTheRatesOfUpstreamsLogs) {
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
                          .flops_per_token = upstream_flops_per_token(formula, aurora_7b()),
                          .ranks = log.ranks});
      line.add({.samples = log.samples, .seconds = log.milliseconds / 1000});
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
  const double plain = upstream_flops_per_token(FlopsFormula::kGqaFixed, settings);
  settings.layout.recomputation = {Recomputation::Granularity::kSelective};
  EXPECT_EQ(upstream_flops_per_token(FlopsFormula::kGqaFixed, settings) - plain,
            4.0 * 32 * 4096 * 4096);
}

// Queries are 8 wide, and keys and values 4.
ModelSettings tiny(Family family) {
  return {.family = family,
          .layers = 2,
          .hidden = 10,
          .heads = {4, 2, 2},
          .mlp_width = 20,
          .vocabulary = 50};
}

/// Two samples, of 3 and 5 tokens.
HostBatch two_samples(int64_t targets) {
  HostBatch batch;
  batch.add_segment(std::vector<int64_t>(3), 0);
  batch.add_segment(std::vector<int64_t>(5), 1);
  batch.samples = 2;
  batch.targets = targets;
  return batch;
}

ForwardFlops count(const ModelSettings& model, const HostBatch& batch) {
  return forward_flops(model, {&batch, 1});
}

TEST(Flops, ADecoderSeesOnlyItsPastAndItsWindow) {
  ModelSettings model = tiny(Family::kGpt);
  EXPECT_EQ(count(model, two_samples(8)).attention, 2 * 4 * 8 * (6 + 15));
  model.window = 4;
  EXPECT_EQ(count(model, two_samples(8)).attention, 2 * 4 * 8 * (6 + 14));
}

TEST(Flops, BertsHeadWorksOnTheMaskedTokens) {
  ModelSettings model = tiny(Family::kBert);
  model.has_sentence_head = true;
  const ForwardFlops flops = count(model, two_samples(3));
  EXPECT_EQ(flops.attention, 2 * 4 * 8 * (9 + 25));
  EXPECT_EQ(flops.heads, 2 * 3 * 10 * (10 + 50) + 2 * 2 * 10 * (10 + 2));
}

TEST(Flops, TwoStacksHaveTheirOwnTokens) {
  ModelSettings model = tiny(Family::kT5);
  model.decoder_layers = 1;
  HostBatch batch = two_samples(8);
  batch.source.add_segment(std::vector<int64_t>(7), 0);
  batch.source.add_segment(std::vector<int64_t>(2), 1);
  const ForwardFlops flops = count(model, batch);
  EXPECT_EQ(flops.attention, 4 * 8 * (2 * (49 + 4) + (6 + 15) + (3 * 7 + 5 * 2)));
  EXPECT_EQ(flops.projections, 2 * 10 * ((2 * 9 + 8) * (8 + 4 + 4 + 8) + 8 * 16 + 9 * 8));
  EXPECT_EQ(flops.mlps, 2 * (2 * 9 + 8) * 2 * 10 * 20);
}

TEST(Flops, ATokenPassesOnlyTheExpertsThatItChooses) {
  ModelSettings model = tiny(Family::kGpt);
  model.experts = {.counts = {1, 6}, .top_k = 2};
  EXPECT_EQ(count(model, two_samples(8)).mlps, 2 * 8 * ((1 + 2) * 2 * 10 * 20 + 10 * 6));
}

}  // namespace
}  // namespace megalith
