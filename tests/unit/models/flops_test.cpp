#include <gtest/gtest.h>

#include "support/models.h"

namespace megalith {
namespace {

/// Two samples, of 3 and 5 tokens.
HostBatch two_samples(int64_t targets) {
  HostBatch batch;
  batch.add_segment(std::vector<int64_t>(3), 0);
  batch.add_segment(std::vector<int64_t>(5), 1);
  batch.samples = 2;
  batch.targets = targets;
  return batch;
}

/// Of a model whose queries are 8 wide, and keys and values 4.
ForwardFlops count(const Json& changes, const HostBatch& batch) {
  Json fields = {{"hidden", 10}, {"head_size", 2}, {"mlp_width", 20}, {"vocabulary", 50}};
  fields.update(changes);
  DryDevice device({});
  return build_model(device, *test_model(fields), {}).flops.count({&batch, 1});
}

TEST(Flops, ADecoderSeesOnlyItsPastAndItsWindow) {
  Json model = {{"family", "gpt"}};
  EXPECT_EQ(count(model, two_samples(8)).attention, 2 * 4 * 8 * (6 + 15));
  model["window"] = 4;
  EXPECT_EQ(count(model, two_samples(8)).attention, 2 * 4 * 8 * (6 + 14));
}

TEST(Flops, BertsHeadWorksOnTheMaskedTokens) {
  const Json model = {{"family", "bert"}};
  const ForwardFlops flops = count(model, two_samples(3));
  EXPECT_EQ(flops.attention, 2 * 4 * 8 * (9 + 25));
  EXPECT_EQ(flops.heads, 2 * 3 * 10 * (10 + 50) + 2 * 2 * 10 * (10 + 2));
}

TEST(Flops, TwoStacksHaveTheirOwnTokens) {
  const Json model = {{"family", "t5"}, {"decoder_layers", 1}};
  HostBatch batch = two_samples(8);
  batch.source.add_segment(std::vector<int64_t>(7), 0);
  batch.source.add_segment(std::vector<int64_t>(2), 1);
  const ForwardFlops flops = count(model, batch);
  EXPECT_EQ(flops.attention, 4 * 8 * (2 * (49 + 4) + (6 + 15) + (3 * 7 + 5 * 2)));
  EXPECT_EQ(flops.projections, 2 * 10 * ((2 * 9 + 8) * (8 + 4 + 4 + 8) + 8 * 16 + 9 * 8));
  EXPECT_EQ(flops.mlps, 2 * (2 * 9 + 8) * 2 * 10 * 20);
}

TEST(Flops, ATokenPassesOnlyTheExpertsThatItChooses) {
  Json model = {{"family", "gpt"}};
  model["experts"] = {{"counts", {1, 6}}, {"top_k", 2}};
  EXPECT_EQ(count(model, two_samples(8)).mlps, 2 * 8 * ((1 + 2) * 2 * 10 * 20 + 10 * 6));
}

}  // namespace
}  // namespace megalith
