// GPT-NeoX and Pythia: a decoder whose attention and MLP read the same input, side by side.
#include "models/decoder.h"
#include "models/hugging_face.h"
#include "models/registry.h"

namespace megalith::neox {

std::vector<HuggingFaceType> hugging_face_types();

namespace {

struct Config : ModelConfig {
  bool has_parallel_residual = true;

  Config() {
    positions = nn::Positions::kRotary;
    attention.rotary.fraction = 0.25;
    mlp.activation = Activation::kGeluErf;
    vocabulary.is_tied = false;
    scales_init_by_depth = false;
  }

  FieldTable fields() override {
    FieldTable table = ModelConfig::fields();
    table.add("parallel_residual", has_parallel_residual)
        .toggle("--sequential-residual", false,
                "GPT-NeoX's MLP reads the result of attention, as in GPT-2.");
    table.at("normed_residual").only_if(false, "with --model-form neox");
    return table;
  }

  void build(nn::ModelBuilder& model) const override;
};

struct Block {
  nn::Norm attention_norm;
  nn::Attention attention;
  nn::Norm mlp_norm;
  nn::FeedForward mlp;
  bool is_parallel;

  Block(const nn::Scope& scope, const Config& config, int64_t index)
      : attention_norm(scope / "attention_norm", config),
        attention(scope / "attention", config, config.attention.in_layer(index)),
        mlp_norm(scope / "mlp_norm", config),
        mlp(scope, config, config.mlp, config.experts, index),
        is_parallel(config.has_parallel_residual) {}

  Value operator()(Context& context, const Batch& batch, const Value& x) const {
    const Value h = x + attention(context, batch, attention_norm(context, x));
    return h + mlp(context, batch, mlp_norm(context, is_parallel ? x : h));
  }
};

void Config::build(nn::ModelBuilder& model) const {
  build_decoder(model, *this,
                [&](const nn::Scope& scope, int64_t index) { return Block(scope, *this, index); });
}

std::unique_ptr<ModelConfig> create(std::string_view /*form*/) {
  return std::make_unique<Config>();
}

}  // namespace

ModelDefinition definition() { return {"gpt", {"neox"}, create, hugging_face_types}; }

}  // namespace megalith::neox
