#include "ops/attention/attention.h"

#include "harness.h"
#include "ops/core/reshape.h"

namespace megalith {
namespace {

constexpr Heads kGroupedHeads{.queries = 4, .key_values = 2, .size = 3};

/// Of the operands "q", "k", "v" and, if there is one, "bias", whose reach is 2.
HostMatrix plain_attention(const OpResult& operands, const AttentionSite& site) {
  const HostBatch host = test_batch();
  const std::vector<int64_t>& key_offsets = site.is_cross ? host.source.offsets : host.offsets;
  const int64_t size = site.heads.size;
  const int64_t value_size = operands["v"].shape.columns / site.heads.key_values;
  return tabulate({kTokens, site.heads.queries * value_size}, [&](int64_t query, int64_t column) {
    const int64_t head = column / value_size;
    const int64_t key_head = head / (site.heads.queries / site.heads.key_values);
    const int64_t sample = host.origins[2 * query];
    double sum = 0;
    double total = 0;
    for (int64_t key = key_offsets[sample]; key < key_offsets[sample + 1]; ++key) {
      if (site.mask.is_causal && key > query) continue;
      if (site.mask.window > 0 && query - key >= site.mask.window) continue;
      double score =
          site.scale * sum_over(size, [&](int64_t i) {
            return operands["q"](query, head * size + i) * operands["k"](key, key_head * size + i);
          });
      if (operands.operands.contains("bias"))
        score += operands["bias"](2 + std::clamp<int64_t>(key - query, -2, 2), head);
      sum += std::exp(score) * operands["v"](key, key_head * value_size + column % value_size);
      total += std::exp(score);
    }
    return sum / total;
  });
}

Value queries(OpRun& run) { return run.stream("q", kGroupedHeads.query_width()); }

Value keys_or_values(OpRun& run, const std::string& name, int64_t rows = kTokens) {
  return run.input(name, {rows, kGroupedHeads.key_width()});
}

TEST(Attention, SeesWhatItsMaskAllowsWithinEachSample) {
  for (const AttentionMask mask : {AttentionMask{}, {.is_causal = false}, {.window = 2}}) {
    const AttentionSite site{.heads = kGroupedHeads, .mask = mask, .scale = 0.7};
    const OpResult result = check_op([&](OpRun& run) -> Values {
      return {attention(run.context, run.batch, site, queries(run), keys_or_values(run, "k"),
                        keys_or_values(run, "v"))};
    });
    EXPECT_TRUE(is_close(result.out(), plain_attention(result, site)));
  }
}

TEST(Attention, TakesFusedInputsAndARelativeBias) {
  const AttentionSite site{.heads = kGroupedHeads, .mask = {.is_causal = false}};
  const OpResult result = check_op([&](OpRun& run) -> Values {
    const Value qkv =
        concat(run.context, {queries(run), keys_or_values(run, "k"), keys_or_values(run, "v")});
    return {attention(run.context, run.batch, site, {{qkv, kQkv}}, run.input("bias", {5, 4}))};
  });
  EXPECT_TRUE(is_close(result.out(), plain_attention(result, site)));
}

TEST(Attention, TakesValuesOfAnotherSizeThanTheKeys) {
  const AttentionSite site{.heads = kGroupedHeads};
  for (const int64_t size : {int64_t{2}, kGroupedHeads.size + 1}) {
    const OpResult result = check_op([&](OpRun& run) -> Values {
      return {attention(run.context, run.batch, site, queries(run), keys_or_values(run, "k"),
                        run.stream("v", size * kGroupedHeads.key_values))};
    });
    EXPECT_TRUE(is_close(result.out(), plain_attention(result, site)));
  }
}

TEST(Attention, CrossAttentionSeesEachSamplesSource) {
  const AttentionSite site{.heads = kGroupedHeads, .mask = {.is_causal = false}, .is_cross = true};
  const OpResult result = check_op([&](OpRun& run) -> Values {
    const Value kv = concat(run.context, {keys_or_values(run, "k", kSourceTokens),
                                          keys_or_values(run, "v", kSourceTokens)});
    return {attention(run.context, run.batch, site, {{queries(run), kQ}, {kv, kKv}})};
  });
  EXPECT_TRUE(is_close(result.out(), plain_attention(result, site)));
}

TEST(Attention, DropsTheSameScoresInBothPasses) {
  const AttentionSite site{.heads = kGroupedHeads, .dropout = {0.3}};
  const OpResult result = check_op([&](OpRun& run) -> Values {
    return {attention(run.context, run.batch, site, queries(run), keys_or_values(run, "k"),
                      keys_or_values(run, "v"))};
  });
  EXPECT_FALSE(is_close(result.out(), plain_attention(result, site)));
}

}  // namespace
}  // namespace megalith
