#include "harness.h"

#include "kernels/copy.h"
#include "ops/core/elementwise.h"

namespace megalith {
namespace {

/// The identity, with the given backward pass.
Op identity_with(const std::function<void(Device&, const Value& x, const Tensor& gradient)>& back) {
  return [back](OpRun& run) -> Values {
    const Value x = run.stream("x");
    const Value out{x.tensor};
    run.context.tape.record(
        out, [&run, x, back](const Tensor& gradient) { back(run.context.device, x, gradient); });
    return {out};
  };
}

testing::AssertionResult is_caught(const Op& op, const std::string& reason) {
  const testing::AssertionResult result = is_correct(op);
  return testing::AssertionResult(!result &&
                                  std::string(result.message()).find(reason) != std::string::npos)
         << result.message();
}

TEST(Harness, CatchesAGradientThatIsOnePercentOff) {
  const auto with_factor = [](float factor) {
    return identity_with([factor](Device& device, const Value& x, const Tensor& gradient) {
      launch(device,
             Copy{.from = gradient, .to = x.slot->destination(device, gradient), .scale = factor});
    });
  };
  EXPECT_TRUE(is_correct(with_factor(1)));
  EXPECT_TRUE(is_caught(with_factor(1.01), "gradient of x, by finite differences"));
}

TEST(Harness, CatchesAGradientThatOverwritesAnEarlierOne) {
  const Op op = identity_with([](Device& device, const Value& x, const Tensor& gradient) {
    launch(device, Copy{.from = gradient, .to = {x.slot->destination(device, gradient).tensor}});
  });
  EXPECT_TRUE(is_caught(op, "earlier gradients"));
}

TEST(Harness, CatchesAWriteToASharedInput) {
  const Op op = identity_with([](Device& device, const Value& x, const Tensor& gradient) {
    launch(device, Copy{.from = gradient, .to = {x.tensor}});
    x.slot->give(device, x.tensor);
  });
  EXPECT_TRUE(is_caught(op, "modified x"));
}

TEST(Harness, CatchesAnOpThatDiffersWhenItIsRecomputed) {
  const Op op = [](OpRun& run) -> Values {
    return {scale(run.context, run.stream("x"), run.context.tape.is_replaying() ? 2 : 3)};
  };
  EXPECT_TRUE(is_caught(op, "recomputed"));
}

}  // namespace
}  // namespace megalith
