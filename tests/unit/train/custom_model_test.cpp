#include <gtest/gtest.h>
#include <cmath>

#include "device/cpu/cpu_device.h"
#include "models/decoder.h"
#include "support/host_values.h"
#include "support/models.h"
#include "train/trainer.h"

namespace megalith {
namespace {

/// The test model with a classifier that has a loss of its own, and state, in its last block.
struct CustomModel : ModelConfig {
  bool freezes_first_block = false;
  mutable Parameter* state = nullptr;
  mutable std::vector<float> seen_state;  ///< By the last forward pass.

  CustomModel() {
    const ModelConfigPtr base = test_model();
    FieldTable values = base->const_fields();
    for (const Field& field : ModelConfig::fields()) field.set(values.at(field.key).get());
  }

  void build(nn::ModelBuilder& model) const override {
    using Block = std::function<Value(Context&, const Batch&, const Value&)>;
    build_decoder(model, *this, [&](const nn::Scope& scope, int64_t index) -> Block {
      const bool is_frozen = index == 0 && freezes_first_block;
      const nn::TransformerLayer layer(is_frozen ? scope.frozen() : scope, transformer_layer(),
                                       index);
      if (index == 0)
        return [layer](Context& context, const Batch& batch, const Value& x) {
          return layer(context, batch, x);
        };

      const nn::Linear classifier(scope / "classifier", {hidden, vocabulary.size});
      model.add_loss({.name = "extra", .weight = 0.3});
      state = scope.state("state", 3);
      return [this, layer, classifier](Context& context, const Batch& batch, const Value& x) {
        EXPECT_EQ(state->value().type(), DType::kF32);
        seen_state = values_of(context.device, state->value());
        cross_entropy(context, classifier(context, x), batch.labels, context.loss("extra"));
        return layer(context, batch, x);
      };
    });
  }
};

struct CustomRun {
  explicit CustomRun(EngineSettings settings, bool freezes_first_block = false) {
    config->freezes_first_block = freezes_first_block;
    settings.model = config;
    settings.seq_length = 4;
    trainer.emplace(device, mesh, settings, OptimizerSettings());
    trainer->weights().initialise(1);
  }

  /// Two micro-batches, each with the labels 1, 2, 3 and 4.
  StepResult step() {
    GlobalBatch batch{.micro_batches = {{}, {}}, .targets = 8, .samples = 2};
    for (int64_t i = 0; i < 2; ++i)
      batch.micro_batches[i].append(std::vector<int64_t>{0, 1, 2, 3, 4}, i, {}, {});
    return trainer->step(batch, {.number = ++steps, .learning_rate = 0.01, .weight_decay = 0.1});
  }

  /// As a checkpoint gets them.
  std::map<std::string, std::vector<float>> weights() {
    std::map<std::string, std::vector<float>> all;
    for (const PlacedTensor& tensor : trainer->weights().list(Holding::kOwned))
      all[tensor.name] = values_of(device, tensor.local);
    return all;
  }

  std::vector<float> gradient(const std::string& name) {
    for (const Shard& shard : trainer->weights().trained_shards()) {
      for (const Parameter& parameter : shard.unit->parameters()) {
        if (parameter.spec().name == name)
          return values_of(device, parameter.within(shard.gradient));
      }
    }
    return {};
  }

  CpuDevice device{1};
  World alone;
  Mesh mesh{alone, device, {}};
  std::shared_ptr<CustomModel> config = std::make_shared<CustomModel>();
  std::optional<Trainer> trainer;
  int64_t steps = 0;
};

void for_each_precision_and_tier(const std::function<void(const EngineSettings&)>& body) {
  for (const DType precision : {DType::kF32, DType::kBF16}) {
    for (const MemoryTier tier : {MemoryTier::kDevice, MemoryTier::kHost}) {
      SCOPED_TRACE(testing::Message()
                   << name_of(precision) << (tier == MemoryTier::kHost ? ", offloaded" : ""));
      body({.precision = precision, .layout = {.offload = {.optimizer = tier}}});
    }
  }
}

bool is_in_first_block(const std::string& name) { return name.starts_with("layers.0."); }

// The classifier starts at zero, so it gives each of the 257 classes the same probability.
TEST(CustomModel, AnExtraLossIsReportedByNameAndWeighsInTheGradient) {
  for (const Recomputation recomputation : {Recomputation(), {Recomputation::Granularity::kFull}}) {
    CustomRun run({.layout = {.recomputation = recomputation}});
    const LossRecord losses = run.step().losses;
    ASSERT_EQ(losses.terms.size(), 2);
    EXPECT_EQ(losses.terms[0].name, "lm");
    EXPECT_EQ(losses.terms[1].name, "extra");
    EXPECT_NEAR(losses.terms[1].value, 0.3 * std::log(257), 1e-5);
    const std::vector<float> gradient = run.gradient("layers.1.classifier.bias");
    EXPECT_NEAR(gradient.at(0), 0.3 / 257, 1e-7);
    EXPECT_NEAR(gradient.at(1), 0.3 * (1.0 / 257 - 1.0 / 4), 1e-7);
  }
}

TEST(CustomModel, FrozenParametersStayAsTheyAreAndAreStillSaved) {
  for_each_precision_and_tier([](const EngineSettings& settings) {
    CustomRun run(settings, true);
    CustomRun unfrozen(settings);
    const auto before = run.weights();
    EXPECT_EQ(before.size(), unfrozen.weights().size());
    EXPECT_EQ(run.step().losses.total(), unfrozen.step().losses.total());
    EXPECT_EQ(run.gradient("embedding.positions"), unfrozen.gradient("embedding.positions"));
    run.step();
    for (const auto& [name, values] : run.weights())
      EXPECT_EQ(values == before.at(name), is_in_first_block(name) || name == "layers.1.state")
          << name;
  });
}

TEST(CustomModel, FrozenParametersHaveNoGradientMasterWeightsOrOptimizerState) {
  for_each_precision_and_tier([](const EngineSettings& settings) {
    CustomRun run(settings, true);
    run.step();
    const std::vector<Shard>& shards = run.trainer->weights().shards();
    const auto frozen = std::ranges::find(shards, ParameterRole::kFrozen,
                                          [](const Shard& shard) { return shard.unit->role; });
    ASSERT_NE(frozen, shards.end());
    EXPECT_FALSE(frozen->gradient);
    // Offloading keeps a second copy in the compute type, from which checkpoints are saved.
    EXPECT_EQ(frozen->master.type(), settings.precision);
    EXPECT_EQ(static_cast<bool>(frozen->rounded), settings.layout.offload.any());
    for (const PlacedTensor& state : run.trainer->optimizer().list_state(Holding::kHeld))
      EXPECT_FALSE(is_in_first_block(state.name)) << state.name;

    CustomRun unfrozen(settings);
    EXPECT_EQ(unfrozen.trainer->optimizer().state_bytes() - run.trainer->optimizer().state_bytes(),
              2 * frozen->unit->size() * size_of(DType::kF32));
  });
}

TEST(CustomModel, StateIsInFp32AndTheNextForwardPassSeesItsChanges) {
  for_each_precision_and_tier([](const EngineSettings& settings) {
    CustomRun run(settings);
    run.step();
    EXPECT_EQ(run.config->seen_state, std::vector<float>(3));
    // bf16 would lose the second change.
    for (const float change : {1.0F, 0x1p-20F}) {
      run.trainer->weights().add_to_state(*run.config->state, std::vector{change, 0.0F, -change});
      run.step();
    }
    const std::vector<float> expected = {1 + 0x1p-20F, 0, -1 - 0x1p-20F};
    EXPECT_EQ(run.config->seen_state, expected);
    EXPECT_EQ(run.weights().at("layers.1.state"), expected);
  });
}

}  // namespace
}  // namespace megalith
