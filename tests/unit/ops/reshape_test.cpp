#include "ops/core/reshape.h"

#include "harness.h"

namespace megalith {
namespace {

TEST(Reshape, KeepsTheOrderOfTheElements) {
  const OpResult result = check_op(
      [](OpRun& run) -> Values { return {reshape(run.context, run.input("x", {3, 4}), {6, 2})}; });
  EXPECT_TRUE(is_close(result.out(), {{6, 2}, result["x"].values}));
}

TEST(Slice, TakesABoxOrWholeRows) {
  for (const Box& box : {Box{1, 2, {3, 2}}, Box{2, 0, {3, kHidden}}}) {
    const OpResult result =
        check_op([&](OpRun& run) -> Values { return {slice(run.context, run.stream("x"), box)}; });
    EXPECT_TRUE(is_close(result.out(), box_of(result["x"], box)));
  }
}

TEST(Split, CutsTheColumns) {
  const OpResult result =
      check_op([](OpRun& run) { return split(run.context, run.stream("x"), {1, 3}); });
  EXPECT_TRUE(is_close(result.outputs.at(0), box_of(result["x"], {0, 0, {kTokens, 1}})));
  EXPECT_TRUE(is_close(result.outputs.at(1), box_of(result["x"], {0, 1, {kTokens, 3}})));
}

TEST(Split, APartMayGoUnused) {
  check_op([](OpRun& run) -> Values { return {split(run.context, run.stream("x"), {1, 3})[1]}; });
}

TEST(Concat, JoinsRowsOrColumns) {
  for (const auto& entry :
       {std::pair{Axis::kRows, Box{2, 0, {4, 3}}}, {Axis::kColumns, Box{0, 3, {2, 4}}}}) {
    const Box second = entry.second;
    const OpResult result = check_op([&](OpRun& run) -> Values {
      return {
          concat(run.context, {run.input("a", {2, 3}), run.input("b", second.shape)}, entry.first)};
    });
    EXPECT_TRUE(is_close(box_of(result.out(), {0, 0, {2, 3}}), result["a"]));
    EXPECT_TRUE(is_close(box_of(result.out(), second), result["b"]));
  }
}

TEST(Repeat, PutsCopiesSideBySide) {
  for (const int64_t copies : {1, 2, 5, 7}) {
    const OpResult result = check_op([&](OpRun& run) -> Values {
      return {repeat(run.context, run.input("x", {2, 3}), copies)};
    });
    for (int64_t i = 0; i < copies; ++i)
      EXPECT_TRUE(is_close(box_of(result.out(), {0, 3 * i, {2, 3}}), result["x"]));
  }
}

}  // namespace
}  // namespace megalith
