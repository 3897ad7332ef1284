#include "ops/attention/delta_net.h"

#include "harness.h"
#include "ops/attention/fpdt.h"
#include "ops/attention/kv_cache.h"
#include "ops/core/reshape.h"
#include "ops/parallel/ulysses.h"

namespace megalith {
namespace {

constexpr DeltaHeads kDeltaHeads{.keys = 2, .values = 4, .key_size = 3, .value_size = 2};

/// Both ops, on the rows of the operands from `first` on.
Value delta_net_of(OpRun& run, const Batch& batch, int64_t first = 0) {
  Context& context = run.context;
  const auto rows_of = [&](const std::string& name, int64_t width) {
    const Box rows{first, 0, {batch.stream.count, width}};
    return scatter_columns(context, batch, slice(context, run.stream(name, width), rows));
  };
  const int64_t channels = kDeltaHeads.qkv_width();
  const Value qkv = causal_convolution(context, batch, rows_of("qkv", channels),
                                       run.replicated("convolution", {4, channels}));
  const DeltaRuleWeights weights{kDeltaHeads, run.replicated("log_rates", {1, kDeltaHeads.values}),
                                 run.replicated("step_biases", {1, kDeltaHeads.values})};
  return gather_columns(
      context, batch,
      delta_rule(context, batch, qkv, rows_of("gates", 2 * kDeltaHeads.values), weights));
}

Values whole_delta_net(OpRun& run) { return {delta_net_of(run, run.batch)}; }

Op delta_net_in_chunks(int64_t chunk_tokens, bool is_generating) {
  return [=](OpRun& run) -> Values {
    Context& context = run.context;
    const auto history = std::make_shared<ChunkHistory>(context.device, nullptr, true);
    auto cache = std::make_shared<KvCache>(kTokens);
    ChunkedBatch batch =
        upload_in_chunks(context.device, context.mesh, false, run.host, chunk_tokens);
    Values results;
    for (auto& [chunk, place] : batch.chunks) {
      if (place.reach == 0) cache = std::make_shared<KvCache>(kTokens);
      chunk.attention = std::make_shared<ChunkAttention>(history, place);
      if (is_generating) chunk.attention = cache;
      results.push_back(delta_net_of(run, chunk, place.index * chunk_tokens));
    }
    return {concat(context, results, Axis::kRows)};
  };
}

TEST(DeltaNet, HasTheRightGradients) { check_op(whole_delta_net); }

TEST(DeltaNet, OnTwoUlyssesRanksMatchesOne) {
  EXPECT_TRUE(
      is_close(run_op(whole_delta_net, {.mesh = {.sequence = 2}}), run_op(whole_delta_net)));
}

// Chunks of 1 and 2 tokens are shorter than the convolution's reach.
TEST(DeltaNet, CarriesItsStateFromBatchToBatch) {
  const OpResult whole = run_op(whole_delta_net);
  for (const int64_t chunk_tokens : {1, 2, 3, 5, 8}) {
    SCOPED_TRACE(chunk_tokens);
    EXPECT_TRUE(is_close(run_op(delta_net_in_chunks(chunk_tokens, false)), whole));
    const Op generating = delta_net_in_chunks(chunk_tokens, true);
    EXPECT_TRUE(is_close(run_op(generating, {.runs_backward = false}).out(), whole.out()));
  }
}

}  // namespace
}  // namespace megalith
