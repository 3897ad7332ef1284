#include "ops/core/lora.h"

#include "harness.h"
#include "residual_cases.h"

namespace megalith {
namespace {

constexpr int64_t kLoraRank = 2;
constexpr float kLoraScale = 1.5;

/// A column-parallel layer with a pair of A and B for each of its branches, if it has `pairs` > 1.
LinearWeights with_column_lora(OpRun& run, const std::string& name, LinearWeights layer,
                               int64_t pairs, int64_t spare_pairs = 0) {
  const Placement& weight = layer.weight->spec().placement;
  std::vector<Band> bands;
  bands.reserve(weight.pieces.size());
  for (const Piece& piece : weight.pieces)
    bands.push_back({{piece.global.row, piece.global.shape.rows}});
  const Shape a{(pairs + spare_pairs) * kLoraRank, weight.global.columns};
  layer.lora = std::make_shared<LoraWeights>(LoraWeights{
      run.parameter(name + ".a", Placement::whole(a)),
      run.parameter(name + ".b", Placement::rows({weight.global.rows, kLoraRank}, bands)),
      std::vector<int64_t>(pairs, weight.local.rows / pairs), kLoraScale});
  return layer;
}

LinearWeights with_row_lora(OpRun& run, const std::string& name, LinearWeights layer) {
  const Placement& weight = layer.weight->spec().placement;
  const Box& own = weight.pieces.front().global;
  const Placement a =
      Placement::rows({weight.global.columns, kLoraRank}, {{{own.column, own.shape.columns}}});
  layer.lora = std::make_shared<LoraWeights>(
      LoraWeights{run.parameter(name + ".a", a.transposed()),
                  run.parameter(name + ".b", Placement::whole({weight.global.rows, kLoraRank})),
                  {weight.global.rows},
                  kLoraScale});
  return layer;
}

TEST(Lora, AddsEachPairsProductToItsOutputs) {
  constexpr int64_t kEach = 3;
  for (const auto layer : {linear, column_parallel_linear}) {
    const OpResult result = check_op([&](OpRun& run) -> Values {
      const LinearWeights plain = run.whole_linear("layer", {2 * kEach, kHidden});
      return {layer(run.context, run.stream("x"), with_column_lora(run, "layer", plain, 2, 1))};
    });
    const HostMatrix term = tabulate(result.out().shape, [&](int64_t token, int64_t output) {
      return kLoraScale * sum_over(kLoraRank, [&](int64_t k) {
               return result["layer.b"](output, k) * sum_over(kHidden, [&](int64_t input) {
                        return result["layer.a"](output / kEach * kLoraRank + k, input) *
                               result["x"](token, input);
                      });
             });
    });
    EXPECT_TRUE(is_close(result.out(), result.linear("layer", result["x"]) + term));
  }
}

TEST(Lora, WorksInAnMlpAndInAPairOfLayersOnTwoRanks) {
  for_each_residual([](const ResidualCase& residual) {
    const Op in_mlp = [&](OpRun& run) -> Values {
      MlpWeights weights = run.swiglu_mlp("mlp");
      weights.up = with_column_lora(run, "up", weights.up, 2);
      weights.down = with_row_lora(run, "down", weights.down);
      return {mlp(run.context, run.stream("x"), weights, residual.of(run))};
    };
    const Op in_pair = [&](OpRun& run) -> Values {
      const LinearWeights first = run.column_parallel("first", {5, kHidden});
      const LinearWeights second = run.row_parallel("second", {kHidden, 5});
      const Value x = column_parallel_linear(run.context, run.stream("x"),
                                             with_column_lora(run, "first", first, 1));
      return {row_parallel_linear(run.context, x, with_row_lora(run, "second", second),
                                  residual.of(run))};
    };
    for (const Op& op : {in_mlp, in_pair}) {
      EXPECT_TRUE(is_correct(op));
      EXPECT_TRUE(is_tensor_parallel(op));
    }
  });
}

}  // namespace
}  // namespace megalith
