#include <gtest/gtest.h>
#include <cmath>

#include "device/cpu/cpu_device.h"
#include "nn/attention.h"
#include "nn/mlp.h"
#include "ops/core/elementwise.h"
#include "params/shard.h"
#include "support/host_values.h"

namespace megalith {
namespace {

constexpr int64_t kTokens = 32;
constexpr int64_t kHidden = 32;
constexpr int64_t kMlpWidth = 48;

/// A block that no model has. It says nothing of recomputation, FP8 or FLOPs.
struct PostBranchNormBlock {
  nn::Norm attention_norm;
  nn::Attention attention;
  nn::Norm branch_norm;
  nn::Mlp mlp;

  PostBranchNormBlock(const nn::Scope& scope, const nn::StackSettings& stack)
      : attention_norm(scope / "attention_norm", stack),
        attention(scope / "attention", stack, {.heads = {2, 2, kHidden / 2}}),
        branch_norm(scope / "branch_norm", stack),
        mlp(scope / "mlp", stack, {kMlpWidth}) {}

  Value operator()(Context& context, const Batch& batch, const Value& x) const {
    const Value branch = attention(context, batch, attention_norm(context, x));
    const Value h = add(context, x, branch_norm(context, branch));
    return h + mlp(context, batch, h);
  }
};

class CustomBlock : public testing::Test {
 protected:
  struct Pass {
    std::vector<float> out;
    std::map<std::string, std::vector<float>> gradients;
    int64_t saved_bytes = 0;  ///< Between the forward and the backward pass.
  };

  CustomBlock() {
    host_.add_segment(std::vector<int64_t>(kTokens), 0);
    nn::ModelBuilder builder(device_, {.longest = kTokens});
    builder.add_block(
        PostBranchNormBlock(builder.scope(), {.layers = 1, .hidden = kHidden, .init_std = 0.1}),
        kHidden);
    model_ = builder.finish();
    Unit& unit = model_.units.front();
    unit.weights = flat_zeros(device_, DType::kBF16, unit.size());
    Shard{.unit = &unit, .held = {0, unit.size()}, .master = unit.weights}.initialise(device_, 1);
    unit.accept_gradients(device_, unit.size());
  }

  Tensor wave(double frequency) {
    std::vector<float> values(kTokens * kHidden);
    for (size_t i = 0; i < values.size(); ++i)
      values[i] = static_cast<float>(std::sin(frequency * static_cast<double>(i * i)));
    return tensor_of(device_, values, {kTokens, kHidden}, DType::kBF16);
  }

  Pass train(PassSettings settings) {
    World alone;
    Mesh mesh(alone, device_, {});
    settings.purpose = Purpose::kTraining;
    Context context(device_, mesh, settings);
    const Batch batch = upload(device_, mesh, false, host_);
    const Value x{wave(1)};
    const auto in_use = [&] { return device_.memory().allocated - device_.workspace_bytes(); };
    const int64_t before = in_use();
    const Value out = model_.layers.front().forward(context, batch, {x}).front();
    Pass pass{.out = values_of(device_, out.tensor), .saved_bytes = in_use() - before};

    out.slot->give(device_, wave(2));
    context.tape.backward();
    pass.gradients["x"] = values_of(device_, x.slot->take());
    const Tensor sums = model_.units.front().finish_gradient(true);
    for (const Parameter& parameter : model_.units.front().parameters())
      pass.gradients[parameter.spec().name] = values_of(device_, parameter.within(sums));
    return pass;
  }

  CpuDevice device_{1};
  HostBatch host_;
  Model model_;
};

double relative_distance(const std::vector<float>& a, const std::vector<float>& b) {
  double distance = 0;
  double length = 0;
  for (size_t i = 0; i < b.size(); ++i) {
    distance = std::hypot(distance, a.at(i) - b[i]);
    length = std::hypot(length, b[i]);
  }
  return distance / length;
}

TEST_F(CustomBlock, SelectiveRecomputationSavesAttentionsOutputAndChangesNoBit) {
  for (const bool fp8 : {false, true}) {
    train({.fp8 = fp8});  // Makes the weights' copies in FP8, which stay.
    const Pass plain = train({.fp8 = fp8});
    const Pass recomputed = train({.recomputes_attention = true, .fp8 = fp8});
    EXPECT_EQ(recomputed.out, plain.out);
    EXPECT_EQ(recomputed.gradients, plain.gradients);
    EXPECT_GE(plain.saved_bytes - recomputed.saved_bytes,
              kTokens * kHidden * size_of(DType::kBF16));
  }
}

// bf16 rounds by at most 0.4%, and the gradients' E5M2 by 12.5%.
TEST_F(CustomBlock, RunsItsLinearLayersInFp8) {
  const Pass plain = train({});
  const Pass fp8 = train({.fp8 = true});
  for (const char* name : {"x", "attention.qkv.weight", "attention.output.weight", "mlp.up.weight",
                           "mlp.down.weight"}) {
    const double distance = relative_distance(fp8.gradients.at(name), plain.gradients.at(name));
    EXPECT_GT(distance, 0.02) << name;
    EXPECT_LT(distance, 0.2) << name;
  }
}

TEST_F(CustomBlock, CountsItsFlops) {
  const ForwardFlops flops = model_.flops.count({&host_, 1});
  EXPECT_EQ(flops.projections, 2 * kTokens * 4 * kHidden * kHidden);
  EXPECT_EQ(flops.mlps, 2 * kTokens * 2 * kHidden * kMlpWidth);
  EXPECT_EQ(flops.attention, 4 * kHidden * kTokens * (kTokens + 1) / 2);
  EXPECT_EQ(flops.heads, 0);
}

}  // namespace
}  // namespace megalith
