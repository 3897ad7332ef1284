// GPT-2, Llama and their relatives, which differ only in settings: a decoder of pre-norm blocks.
#include "models/decoder.h"
#include "models/gpt/hugging_face.h"
#include "models/registry.h"

namespace megalith::gpt {
namespace {

struct Block {
  nn::Norm attention_norm;
  nn::Attention attention;
  nn::Norm mlp_norm;
  nn::FeedForward mlp;

  Block(const nn::Scope& scope, const ModelConfig& config, int64_t index)
      : attention_norm(scope / "attention_norm", config),
        attention(scope / "attention", config, config.attention),
        mlp_norm(scope / "mlp_norm", config),
        mlp(scope, config, config.mlp, config.experts, index) {}

  Value operator()(Context& context, const Batch& batch, const Value& x) const {
    const Value h = x + attention(context, batch, attention_norm(context, x));
    return h + mlp(context, batch, mlp_norm(context, h));
  }
};

struct Config : ModelConfig {
  // Megatron's GPT is the original one.
  Config() { form = "megatron"; }

  void build(nn::ModelBuilder& model) const override {
    if (has_normed_residual) {
      return build_decoder(model, *this, [&](const nn::Scope& scope, int64_t index) {
        return nn::TransformerLayer(scope, transformer_layer(), index);
      });
    }
    build_decoder(model, *this, [&](const nn::Scope& scope, int64_t index) {
      return Block(scope, *this, index);
    });
  }

  std::string_view hugging_face_type() const override {
    if (positions != nn::Positions::kRotary) return "gpt2";
    if (experts.any()) return "mixtral";
    if (attention.has_qk_norm) return "qwen3";
    if (attention.has_qkv_biases) return "qwen2";
    return attention.mask.window > 0 ? "mistral" : "llama";
  }
};

std::unique_ptr<ModelConfig> create(std::string_view /*form*/) {
  return std::make_unique<Config>();
}

std::vector<HuggingFaceType> hugging_face_types() {
  std::vector<HuggingFaceType> types = llama_types();
  types.insert(types.begin(), gpt2_type());
  return types;
}

}  // namespace

ModelDefinition definition() {
  return {"gpt", {"megatron", "original"}, create, hugging_face_types};
}

}  // namespace megalith::gpt
