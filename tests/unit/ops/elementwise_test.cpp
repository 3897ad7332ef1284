#include "ops/core/elementwise.h"

#include "harness.h"

namespace megalith {
namespace {

TEST(Add, SumsTwoValues) {
  const OpResult result = check_op(
      [](OpRun& run) -> Values { return {add(run.context, run.stream("a"), run.stream("b"))}; });
  EXPECT_TRUE(is_close(result.out(), result["a"] + result["b"]));
}

TEST(Add, TakesOneValueTwice) {
  check_op(
      [](OpRun& run) -> Values { return {add(run.context, run.stream("a"), run.stream("a"))}; });
}

TEST(Add, WorksInPlaceOnAValueThatIsMovedIn) {
  check_op([](OpRun& run) -> Values {
    Value a = scale(run.context, run.stream("a"), 2);
    const void* address = a.tensor.data();
    const Value sum = add(run.context, std::move(a), run.stream("b"));
    EXPECT_EQ(sum.tensor.data(), address);
    return {sum};
  });
}

TEST(Scale, MultipliesByAFactor) {
  const OpResult result =
      check_op([](OpRun& run) -> Values { return {scale(run.context, run.stream("x"), -3)}; });
  EXPECT_TRUE(is_close(result.out(), result["x"] * filled({kTokens, kHidden}, -3)));
}

TEST(Activate, HasTheGradientOfEveryKind) {
  using enum Activation;
  for (const Activation kind : {kGeluTanh, kGeluErf, kSquaredRelu, kSwiglu, kRelu, kGeglu, kTanh}) {
    SCOPED_TRACE(static_cast<int>(kind));
    const OpResult result = check_op(
        [&](OpRun& run) -> Values { return {activate(run.context, run.stream("x"), kind)}; });
    EXPECT_EQ(result.out().shape.columns, kHidden / inputs_per_output(kind));
  }
}

TEST(Gated, HasTheGradientsOfBothKinds) {
  for (const GateKind kind : {GateKind::kSigmoid, GateKind::kSilu}) {
    check_op([&](OpRun& run) -> Values {
      return {gated(run.context, run.stream("x"), run.stream("gate"), kind)};
    });
  }
}

}  // namespace
}  // namespace megalith
