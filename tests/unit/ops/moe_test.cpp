#include "ops/moe/moe.h"

#include <cmath>

#include "harness.h"
#include "residual_cases.h"

namespace megalith {
namespace {

constexpr int64_t kMixedExperts = 4;

/// With the operands of the router's tests, whose choices are far from ties.
struct MoeCase {
  RouterWeights router{.top_k = 2, .balance = ExpertBalance{.weight = 1}};
  bool has_dense_mlp = false;
  bool has_shared_expert = false;
  ResidualCase residual;

  Values operator()(OpRun& run) const {
    MoeWeights& weights = run.keep(MoeWeights{router});
    weights.router.logits = run.whole_linear("logits", {kMixedExperts, kHidden});
    const Extent own = run.context.mesh.experts.share().of(kMixedExperts);
    for (int64_t e = own.first; e < own.end(); ++e)
      weights.experts.push_back(run.swiglu_mlp(std::to_string(e)));
    if (has_shared_expert)
      weights.shared = {run.swiglu_mlp("shared"), run.whole_linear("gate", {1, kHidden})};
    if (has_dense_mlp)
      weights.residual = {run.whole_linear("mixer", {2, kHidden}), run.swiglu_mlp("dense")};
    return {moe(run.context, run.batch, run.stream("x"), weights, residual.of(run))};
  }
};

const MoeCase kWithCapacity{
    .router = {.capacity = ExpertCapacity{}, .balance = ExpertBalance{.weight = 1}}};
const MoeCase kWithSharedExpert{
    .router = {.top_k = 2,
               .rule = {ScoreFunction::kSigmoid},
               .normalises = true,
               .scale = 2,
               .balance = ExpertBalance{.weight = 1, .choices = 2, .is_by_sample = true}},
    .has_shared_expert = true};
const MoeCase kWithDenseMlp{.has_dense_mlp = true, .residual = {true, true}};

HostMatrix plain_top_two(const OpResult& operands) {
  const HostMatrix p = plain_softmax(operands.linear("logits", operands["x"]));
  HostMatrix sum = filled({kTokens, kHidden}, 0);
  for (int64_t e = 0; e < kMixedExperts; ++e) {
    const HostMatrix gates = tabulate(sum.shape, [&](int64_t i, int64_t /*j*/) {
      return rank_in_row(p, i, e) < 2 ? p(i, e) : 0;
    });
    sum = sum + gates * operands.swiglu_mlp(std::to_string(e), operands["x"]);
  }
  return sum;
}

TEST(Moe, SumsTheChosenExpertsTimesTheirGates) {
  const OpResult result = check_op(MoeCase());
  EXPECT_TRUE(is_close(result.out(), plain_top_two(result)));
}

TEST(Moe, BlendsTheExpertsWithADenseMlpBeforeTheResidual) {
  const OpResult result = check_op(kWithDenseMlp);
  const HostMatrix p = plain_softmax(result.linear("mixer", result["x"]));
  const HostMatrix mixed = plain_top_two(result);
  const HostMatrix dense = result.swiglu_mlp("dense", result["x"]);
  const HostMatrix blend = tabulate(mixed.shape, [&](int64_t i, int64_t j) {
    return p(i, 0) * mixed(i, j) + p(i, 1) * dense(i, j);
  });
  EXPECT_TRUE(is_close(result.out(), kWithDenseMlp.residual.applied_to(blend)));
}

TEST(Moe, AddsTheSharedExpertTimesItsGate) {
  const OpResult result = check_op(kWithSharedExpert);
  const HostMatrix routed = run_op(MoeCase{kWithSharedExpert.router}).out();
  const HostMatrix logits = result.linear("gate", result["x"]);
  const HostMatrix shared = result.swiglu_mlp("shared", result["x"]);
  EXPECT_TRUE(is_close(result.out(), tabulate(routed.shape, [&](int64_t i, int64_t j) {
                         return routed(i, j) + shared(i, j) / (1 + std::exp(-logits(i, 0)));
                       })));
}

TEST(Moe, ADroppedTokenGetsZeros) {
  EXPECT_GE(std::ranges::count(check_op(kWithCapacity).out().values, 0), kHidden);
}

TEST(Moe, TwoRanksMatchOne) {
  for (const MoeCase& op : {MoeCase(), kWithCapacity, kWithSharedExpert, kWithDenseMlp}) {
    EXPECT_TRUE(is_tensor_parallel(op));
    for (const int64_t expert_ranks : {1, 2}) {
      const OpResult split = run_op(op, {.mesh = {.sequence = 2, .experts = expert_ranks}});
      EXPECT_TRUE(is_close(split, run_op(op))) << expert_ranks;
    }
  }
}

}  // namespace
}  // namespace megalith
