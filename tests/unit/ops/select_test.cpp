#include "ops/loss/select.h"

#include "harness.h"
#include "ops/loss/cross_entropy.h"

namespace megalith {
namespace {

void check_selection(decltype(select_targets)& select, const std::vector<int64_t>& tokens,
                     const std::vector<int64_t>& labels) {
  const OpResult result = check_op([&](OpRun& run) -> Values {
    const Selected selected = select(run.context, run.batch, run.stream("x"));
    std::vector<int64_t> found(selected.labels.size());
    run.context.device.download(selected.labels, found.data());
    EXPECT_EQ(found, labels);
    return {selected.x};
  });
  EXPECT_TRUE(is_close(result.out(),
                       tabulate({std::ssize(tokens), kHidden},
                                [&](int64_t i, int64_t j) { return result["x"](tokens[i], j); })));

  EXPECT_TRUE(is_tensor_parallel([&](OpRun& run) -> Values {
    const Selected logits = select(run.context, run.batch, run.stream("x", kVocabulary));
    cross_entropy(run.context, logits.x, logits.labels, run.loss());
    return {};
  }));
}

TEST(Select, TakesTheTokensThatHaveALabel) {
  check_selection(select_targets, {0, 1, 3, 5}, {10, 0, 7, 1});
}

TEST(Select, TakesTheFirstTokenOfEachSample) {
  check_selection(select_first_tokens, {0, 5}, {1, 0});
}

}  // namespace
}  // namespace megalith
