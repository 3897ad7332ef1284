#include "ops/loss/cross_entropy.h"

#include "harness.h"
#include "ops/core/reshape.h"
#include "ops/loss/logits.h"
#include "support/host_values.h"

namespace megalith {
namespace {

/// Of the test batch's labels.
HostMatrix plain_log_probabilities(const HostMatrix& logits) {
  const HostMatrix p = plain_softmax(logits);
  const std::vector<int64_t> labels = test_batch().labels;
  return tabulate({kTokens, 1}, [&](int64_t i, int64_t /*j*/) {
    return labels[i] == kNoLabel ? 0 : std::log(p(i, labels[i]));
  });
}

double negated_sum(const HostMatrix& x) {
  return -sum_over(x.shape.rows, [&](int64_t i) { return x(i, 0); });
}

Tensor token_weights(OpRun& run, int64_t tokens) {
  return tensor_of(run.context.device, random_matrix("weights", {tokens, 1}).values, {tokens, 1});
}

TEST(CrossEntropy, SumsOverTheTokensThatHaveALabel) {
  const OpResult result = check_op([](OpRun& run) -> Values {
    cross_entropy(run.context, run.stream("logits", kVocabulary), run.batch.labels, run.loss());
    return {};
  });
  EXPECT_NEAR(result.loss, negated_sum(plain_log_probabilities(result["logits"])), 1e-5);
}

TEST(LinearCrossEntropy, IsTheLossOfTheHeadsLogitsWithoutItsPadding) {
  const Op op = [](OpRun& run) -> Values {
    linear_cross_entropy(run.context, run.stream("x"), run.head("head", {kVocabulary, kHidden}),
                         {run.batch.labels}, run.loss());
    return {};
  };
  const OpResult result = check_op(op);
  EXPECT_NEAR(result.loss, negated_sum(plain_log_probabilities(result.linear("head", result["x"]))),
              1e-5);
  EXPECT_TRUE(is_tensor_parallel(op));
}

TEST(LinearCrossEntropy, WeighsEachTokenAndGivesItsLogProbability) {
  HostMatrix found[2];  // By rank.
  const Op op = [&](OpRun& run) -> Values {
    Device& device = run.context.device;
    const Targets targets{run.batch.labels, token_weights(run, kTokens),
                          device.empty(DType::kF32, {kTokens, 1})};
    linear_cross_entropy(run.context, run.stream("x"), run.head("head", {kVocabulary, kHidden}),
                         targets, run.loss());
    found[run.context.mesh.tensor.rank()] = {{kTokens, 1},
                                             values_of(device, targets.log_probabilities)};
    return {};
  };
  EXPECT_TRUE(is_tensor_parallel(op));
  const OpResult result = check_op(op);
  const HostMatrix expected = plain_log_probabilities(result.linear("head", result["x"]));
  for (const HostMatrix& of_rank : found) EXPECT_TRUE(is_close(of_rank, expected));
  EXPECT_NEAR(result.loss, negated_sum(expected * random_matrix("weights", {kTokens, 1})), 1e-5);
}

// With this many classes the op takes at most 1,024 tokens at a time.
TEST(LinearCrossEntropy, SeveralChunksMatchSeparateCalls) {
  static constexpr int64_t kClasses = 4096;
  static constexpr int64_t kRows = 1100;
  std::vector<int64_t> ids(kRows);
  for (int64_t i = 0; i < kRows; ++i) ids[i] = i % 7 == 0 ? kNoLabel : i * i % kClasses;
  const auto in_calls = [&](int64_t calls) {
    return run_op([&](OpRun& run) -> Values {
      const Tensor labels = run.context.device.indices(ids);
      const Tensor weights = token_weights(run, kRows);
      const Tensor out = run.context.device.empty_like(weights);
      for (int64_t call = 0; call < calls; ++call) {
        const auto [first, count] = Share{call, calls}.of(kRows);
        const Value x = slice(run.context, run.input("x", {kRows, 2}), {first, 0, {count, 2}});
        linear_cross_entropy(run.context, x, run.head("head", {kClasses, 2}),
                             {labels.row_range(first, count), weights.row_range(first, count),
                              out.row_range(first, count)},
                             run.loss());
      }
      return {{out}};
    });
  };
  EXPECT_TRUE(is_close(in_calls(1), in_calls(3)));
}

TEST(VocabularyLogits, LeaveOutThePadding) {
  const OpResult result = run_op([](OpRun& run) -> Values {
    return {vocabulary_logits(run.context, run.stream("x").tensor,
                              run.head("head", {kVocabulary, kHidden}))};
  });
  EXPECT_TRUE(is_close(result.out(), result.linear("head", result["x"])));
}

}  // namespace
}  // namespace megalith
