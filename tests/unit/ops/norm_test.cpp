#include "ops/core/norm.h"

#include "harness.h"

namespace megalith {
namespace {

constexpr float kEpsilon = 0.1;

NormWeights norm_weights(OpRun& run, NormKind kind) {
  return {kind, kEpsilon, run.replicated("weight", {1, kHidden}),
          kind == NormKind::kLayer ? run.replicated("bias", {1, kHidden}) : nullptr};
}

HostMatrix plain_norm(const HostMatrix& x, NormKind kind, const OpResult& weights) {
  const bool is_layer = kind == NormKind::kLayer;
  return tabulate(x.shape, [&](int64_t i, int64_t j) {
    const double mean =
        is_layer ? sum_over(kHidden, [&](int64_t k) { return x(i, k); }) / kHidden : 0;
    const double squares =
        sum_over(kHidden, [&](int64_t k) { return std::pow(x(i, k) - mean, 2); });
    return (x(i, j) - mean) / std::sqrt(squares / kHidden + kEpsilon) * weights["weight"](0, j) +
           (is_layer ? weights["bias"](0, j) : 0);
  });
}

TEST(Norm, NormalisesEachToken) {
  for (const NormKind kind : {NormKind::kLayer, NormKind::kRms}) {
    const OpResult result = check_op([&](OpRun& run) -> Values {
      return {norm(run.context, run.stream("x"), norm_weights(run, kind))};
    });
    EXPECT_TRUE(is_close(result.out(), plain_norm(result["x"], kind, result)));
  }
}

TEST(Norm, AddsTheOffsetToItsWeight) {
  const OpResult result = check_op([](OpRun& run) -> Values {
    NormWeights weights = norm_weights(run, NormKind::kRms);
    weights.weight_offset = 1;
    return {norm(run.context, run.stream("x"), weights)};
  });
  OpResult shifted = result;
  shifted.operands.at("weight") =
      tabulate({1, kHidden}, [&](int64_t, int64_t j) { return result["weight"](0, j) + 1; });
  EXPECT_TRUE(is_close(result.out(), plain_norm(result["x"], NormKind::kRms, shifted)));
}

TEST(NormHeads, NormalisesEachHeadInItsColumnsAndLeavesTheRest) {
  for (const NormKind kind : {NormKind::kLayer, NormKind::kRms}) {
    const OpResult result = check_op([&](OpRun& run) -> Values {
      return {norm_heads(run.context, run.input("x", {3, 4 * kHidden}), {kHidden, 2 * kHidden},
                         norm_weights(run, kind))};
    });
    for (int64_t head = 0; head < 4; ++head) {
      const Box box{0, head * kHidden, {3, kHidden}};
      const HostMatrix x = box_of(result["x"], box);
      EXPECT_TRUE(is_close(box_of(result.out(), box),
                           head == 1 || head == 2 ? plain_norm(x, kind, result) : x));
    }
  }
}

}  // namespace
}  // namespace megalith
