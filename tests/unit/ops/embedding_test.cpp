#include "ops/core/embedding.h"

#include "harness.h"

namespace megalith {
namespace {

Values embed_with_all_tables(OpRun& run) {
  const Extent own = run.context.mesh.tensor.share().of(kVocabulary);
  return {embed(
      run.context, run.batch,
      {.token_table = run.parameter("words", Placement::rows({kVocabulary, kHidden}, {{own}}, 4)),
       .positions = run.replicated("positions", {8, kHidden}),
       .types = run.replicated("types", {2, kHidden}),
       .first_position = 2})};
}

TEST(Embed, SumsTheRowsOfItsTables) {
  const OpResult result = check_op(embed_with_all_tables);
  const HostBatch host = test_batch();
  EXPECT_TRUE(is_close(result.out(), tabulate({kTokens, kHidden}, [&](int64_t i, int64_t j) {
                         return result["words"](host.tokens[i], j) +
                                result["positions"](2 + host.positions[i], j) +
                                result["types"](host.token_types[i], j);
                       })));
}

TEST(Embed, ThePaddingIdGetsNoGradient) {
  const auto with_padding = [](std::optional<int64_t> id) {
    return run_op([&](OpRun& run) -> Values {
      return {embed(
          run.context, run.batch,
          {.token_table = run.replicated("words", {kVocabulary, kHidden}), .padding_id = id})};
    });
  };
  OpResult expected = with_padding({});
  std::fill_n(expected.gradients["words"].values.begin() + 3 * kHidden, kHidden, 0);
  EXPECT_TRUE(is_close(with_padding(3), expected));
}

TEST(Embed, TwoRanksMatchOne) { EXPECT_TRUE(is_tensor_parallel(embed_with_all_tables)); }

}  // namespace
}  // namespace megalith
