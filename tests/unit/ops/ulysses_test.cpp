#include "ops/parallel/ulysses.h"

#include "harness.h"
#include "ops/attention/attention.h"

namespace megalith {
namespace {

// With one key/value head, both ranks need a copy of it.
TEST(Ulysses, AttentionOnTwoRanksMatchesOne) {
  for (const int64_t key_values : {4, 2, 1}) {
    const AttentionSite site{.heads = {4, key_values, 3}, .dropout = {0.3}};
    const Op fused = [&](OpRun& run) -> Values {
      const Value qkv = run.stream("qkv", site.heads.width(kQkv));
      return {attention(run.context, run.batch, site, {{qkv, kQkv}}, run.input("bias", {5, 4}))};
    };
    const Op with_narrower_values = [&](OpRun& run) -> Values {
      return {attention(run.context, run.batch, site, run.stream("q", site.heads.query_width()),
                        run.stream("k", site.heads.key_width()), run.stream("v", 2 * key_values))};
    };
    for (const Op& op : {fused, with_narrower_values})
      EXPECT_TRUE(is_close(run_op(op, {.mesh = {.sequence = 2}}), run_op(op))) << key_values;
  }
}

}  // namespace
}  // namespace megalith
