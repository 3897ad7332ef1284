#include "ops/attention/fpdt.h"

#include "harness.h"
#include "ops/core/reshape.h"

namespace megalith {
namespace {

const AttentionSite kChunkedSite{.heads = {2, 1, 3}, .dropout = {0.3}};

Op attention_in_chunks(int64_t chunk_tokens, bool offloads) {
  return [=](OpRun& run) -> Values {
    Context& context = run.context;
    HostLink* host = offloads ? run.keep(make_host_link(context.device)).get() : nullptr;
    const auto history = std::make_shared<ChunkHistory>(context.device, host, true);
    const Value qkv = run.stream("qkv", kChunkedSite.heads.width(kQkv));
    ChunkedBatch batch =
        upload_in_chunks(context.device, context.mesh, false, run.host, chunk_tokens);
    Values results;
    for (auto& [chunk, place] : batch.chunks) {
      chunk.attention = std::make_shared<ChunkAttention>(history, place);
      const Box rows{place.index * chunk_tokens, 0, {chunk.stream.count, qkv.tensor.columns()}};
      results.push_back(
          attention(context, chunk, kChunkedSite, {{slice(context, qkv, rows), kQkv}}));
    }
    return {concat(context, results, Axis::kRows)};
  };
}

// Chunks of 2 and 3 tokens cut both samples, and one of 5 ends where the first sample does.
TEST(Fpdt, MatchesAttentionOverTheWholeBatch) {
  const OpResult whole = run_op([](OpRun& run) -> Values {
    const Value qkv = run.stream("qkv", kChunkedSite.heads.width(kQkv));
    return {attention(run.context, run.batch, kChunkedSite, {{qkv, kQkv}})};
  });
  for (const int64_t chunk_tokens : {1, 2, 3, 5, 8}) {
    for (const bool offloads : {false, true})
      EXPECT_TRUE(is_close(run_op(attention_in_chunks(chunk_tokens, offloads)), whole))
          << chunk_tokens;
  }
  check_op(attention_in_chunks(2, false));
}

}  // namespace
}  // namespace megalith
