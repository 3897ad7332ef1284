#include "ops/moe/experts.h"

#include "harness.h"

namespace megalith {
namespace {

std::vector<MlpWeights>& three_experts(OpRun& run) {
  return run.keep(std::vector{run.swiglu_mlp("0"), run.swiglu_mlp("1"), run.swiglu_mlp("2")});
}

/// The second expert has no rows.
Op run_three_experts(bool groups) {
  return [=](OpRun& run) -> Values {
    const std::vector<MlpWeights>& weights = three_experts(run);
    ExpertRows rows{.runs = {{0, 3}, {3, 0}, {3, 5}}};
    if (groups && can_group(run.context, weights))
      rows.offsets = run.context.device.indices(std::vector<int64_t>{0, 3, 3, 8});
    return {experts(run.context, run.stream("x"), weights, rows)};
  };
}

TEST(Experts, EachRunsOnItsOwnRowsWhetherGroupedOrSeparate) {
  for (const bool groups : {false, true}) {
    SCOPED_TRACE(groups ? "grouped" : "separate");
    const OpResult result = check_op(run_three_experts(groups));
    const HostMatrix first = result.swiglu_mlp("0", result["x"]);
    const HostMatrix last = result.swiglu_mlp("2", result["x"]);
    EXPECT_TRUE(is_close(result.out(), tabulate(first.shape, [&](int64_t i, int64_t j) {
                           return (i < 3 ? first : last)(i, j);
                         })));
  }
}

TEST(Experts, AreNotGroupedWhenOneIsFrozen) {
  const std::vector<std::string> last = {"2.up.weight", "2.up.bias", "2.down.weight",
                                         "2.down.bias"};
  for (const std::vector<std::string>& frozen : {{}, last}) {
    const Op op = [&](OpRun& run) {
      EXPECT_EQ(can_group(run.context, three_experts(run)), frozen.empty());
      return run_three_experts(true)(run);
    };
    OpResult expected = run_op(run_three_experts(true));
    for (const std::string& name : frozen)
      expected.gradients[name] = filled(expected[name].shape, 0);
    EXPECT_TRUE(is_close(run_op(op, {.frozen = frozen}), expected));
  }
}

}  // namespace
}  // namespace megalith
