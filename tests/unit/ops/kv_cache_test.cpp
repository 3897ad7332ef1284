#include "ops/attention/kv_cache.h"

#include "harness.h"
#include "ops/core/reshape.h"

namespace megalith {
namespace {

/// Self-attention in two layers and cross-attention, over one sequence of 5 tokens that comes in
/// `batches`. As in generation, only the first batch has a source.
OpResult attend_in_batches(const std::vector<Extent>& batches, bool has_cache) {
  const Op op = [&](OpRun& run) {
    constexpr Heads kHeads{.queries = 2, .key_values = 1, .size = 3};
    Context& context = run.context;
    const auto cache = std::make_shared<KvCache>(5);
    Values results;
    for (const Extent& tokens : batches) {
      HostBatch host;
      host.add_segment(std::vector<int64_t>(tokens.count), 0);
      if (tokens.first == 0) host.source.add_segment(std::vector<int64_t>(4), 0);
      Batch batch = upload(context.device, context.mesh, false, host);
      if (has_cache) batch.attention = cache;
      const auto rows_of = [&](const std::string& name, Projection holds) -> AttentionInput {
        const Value all = run.input(name, {5, kHeads.width(holds)});
        return {{all.tensor.row_range(tokens.first, tokens.count)}, holds};
      };
      std::vector<AttentionInput> cross = {rows_of("q", kQ)};
      if (batch.source) cross.push_back({run.input("kv", {4, kHeads.width(kKv)}), kKv});
      results.push_back(concat(
          context,
          {attention(context, batch, {.heads = kHeads, .id = 0}, {rows_of("first", kQkv)}),
           attention(context, batch, {.heads = kHeads, .id = 1, .mask = {.window = 2}},
                     {rows_of("second", kQkv)}),
           attention(context, batch, {.heads = kHeads, .id = 2, .mask = {false}, .is_cross = true},
                     cross)}));
      cache->advance(tokens.count);
    }
    return Values{concat(context, results, Axis::kRows)};
  };
  return run_op(op, {.runs_backward = false});
}

TEST(KvCache, APromptAndThenSingleTokensMatchTheWholeSequence) {
  EXPECT_TRUE(is_close(attend_in_batches({{0, 3}, {3, 1}, {4, 1}}, true),
                       attend_in_batches({{0, 5}}, false)));
}

}  // namespace
}  // namespace megalith
