// GPT-2, Llama and their relatives, which differ only in settings.
#include <variant>

#include "models/decoder.h"
#include "models/gpt/delta_net_fields.h"
#include "models/gpt/hugging_face.h"
#include "models/gpt/latent_attention_fields.h"
#include "models/registry.h"
#include "nn/latent_attention.h"
#include "ops/core/elementwise.h"

namespace megalith::gpt {
namespace {

/// The kind of attention that one block has.
class AnyAttention {
 public:
  AnyAttention(const nn::Scope& scope, const nn::StackSettings& stack, const ModelConfig& config,
               int64_t index)
      : module_(make(scope, stack, config, index)) {}

  nn::Branch operator()(Context& context, const Batch& batch, nn::Normed&& x) const {
    return std::visit([&](const auto& chosen) { return chosen(context, batch, std::move(x)); },
                      module_);
  }

 private:
  using Module = std::variant<nn::Attention, nn::LatentAttention, nn::GatedDeltaNet>;

  static Module make(const nn::Scope& scope, const nn::StackSettings& stack,
                     const ModelConfig& config, int64_t index) {
    if (config.delta_net.is_in(index)) return nn::GatedDeltaNet(scope, stack, config.delta_net);
    const nn::AttentionSettings settings = config.attention.in_layer(index);
    if (settings.latent.is_used) return nn::LatentAttention(scope, stack, settings);
    return nn::Attention(scope, stack, settings);
  }

  Module module_;
};

struct Block {
  nn::Norm attention_norm;
  AnyAttention attention;
  nn::Norm mlp_norm;
  nn::FeedForward mlp;

  Block(const nn::Scope& scope, const ModelConfig& config, int64_t index)
      : attention_norm(scope / "attention_norm", config),
        attention(scope / "attention", config, config, index),
        mlp_norm(scope / "mlp_norm", config),
        mlp(scope, config, config.mlp, config.experts, index) {}

  Value operator()(Context& context, const Batch& batch, const Value& x) const {
    const Value h = x + attention(context, batch, attention_norm(context, x));
    return h + mlp(context, batch, mlp_norm(context, h));
  }
};

/// A norm on the result of a branch. Dropout follows it, since a norm would undo dropout's scaling.
struct OutputNorm {
  nn::Norm norm;
  DropoutSite site;

  OutputNorm(const nn::Scope& scope, const ModelConfig& config)
      : norm(scope, config), site(scope.dropout(config.hidden_dropout)) {}

  Value operator()(Context& context, const Batch& batch, const Value& y) const {
    return dropout(context, norm(context, y), site.mask(context, batch));
  }
};

/// OLMo 2's block, which normalises the result of each branch, and Gemma's, which normalises its
/// input too.
struct OutputNormBlock {
  nn::Norm attention_norm;
  AnyAttention attention;
  OutputNorm attention_output_norm;
  nn::Norm mlp_norm;
  nn::FeedForward mlp;
  OutputNorm mlp_output_norm;

  OutputNormBlock(const nn::Scope& scope, const ModelConfig& config, int64_t index)
      : attention_norm(input_norm(scope / "attention_norm", config)),
        attention(scope / "attention", without_dropout(config), config, index),
        attention_output_norm(scope / "attention_output_norm", config),
        mlp_norm(input_norm(scope / "mlp_norm", config)),
        mlp(scope, without_dropout(config), config.mlp, config.experts, index),
        mlp_output_norm(scope / "mlp_output_norm", config) {}

  Value operator()(Context& context, const Batch& batch, const Value& x) const {
    Value y = attention(context, batch, attention_norm(context, x));
    const Value h = add(context, attention_output_norm(context, batch, y), x);
    y = mlp(context, batch, mlp_norm(context, h));
    return add(context, mlp_output_norm(context, batch, y), h);
  }

  static nn::Norm input_norm(const nn::Scope& scope, const ModelConfig& config) {
    return config.branch_norms == BranchNorms::kBoth ? nn::Norm(scope, config) : nn::Norm();
  }

  static nn::StackSettings without_dropout(const nn::StackSettings& stack) {
    nn::StackSettings inner = stack;
    inner.hidden_dropout = 0;
    return inner;
  }
};

struct Config : ModelConfig {
  // Megatron's GPT is the original one.
  Config() { form = "megatron"; }

  // clang-format off
  FieldTable fields() override {
    FieldTable table = ModelConfig::fields();
    table.add("branch_norms", branch_norms, {"input", "output", "both"})
        .stored_if(branch_norms != BranchNorms::kInput)
        .flag("--branch-norms", "Where attention and the MLP have norms: on their input (pre-norm), "
              "on their output as in OLMo 2, or on both as in Gemma 2. Default: input.");
    table.add("embedding_norm", has_embedding_norm).stored_if(has_embedding_norm)
        .toggle("--embed-layernorm", true, "A norm after the embedding, as in BLOOM.");
    table.add("scales_embeddings", scales_embeddings).stored_if(scales_embeddings)
        .toggle("--scale-embeddings", true,
                "Multiplies the embeddings by sqrt(hidden size), as in Gemma.");
    add_latent_attention_fields(table, attention.latent);
    table.add("mtp_layers", mtp.layers).at_least(0).at_most(64).changes(Change::kWithNote)
        .stored_if(mtp.layers > 0)
        .flag("--mtp-num-layers", "Multi-token prediction (MTP), as in DeepSeek-V3: each of these "
              "layers learns to predict one token further ahead. Default: 0.");
    table.add("mtp_loss_weight", mtp.loss_weight).at_least(0).changes().stored_if(mtp.layers > 0)
        .only_if(mtp.layers > 0, "without --mtp-num-layers")
        .flag("--mtp-loss-scaling-factor", "The weight of their mean loss. Default: 0.1.");
    add_delta_net_fields(table, delta_net);
    return table;
  }
  // clang-format on

  void check() const override {
    ModelConfig::check();
    if (attention.latent.is_used) check_latent_attention(*this);
    if (delta_net.is_enabled) check_delta_net(*this);
    if (has_normed_residual && branch_norms != BranchNorms::kInput)
      refuse("--apply-residual-connection-post-layernorm needs --branch-norms input");
  }

  void build(nn::ModelBuilder& model) const override {
    if (has_normed_residual) {
      return build_decoder(model, *this, [&](const nn::Scope& scope, int64_t index) {
        return nn::TransformerLayer(scope, transformer_layer(), index);
      });
    }
    if (branch_norms != BranchNorms::kInput) {
      return build_decoder(model, *this, [&](const nn::Scope& scope, int64_t index) {
        return OutputNormBlock(scope, *this, index);
      });
    }
    build_decoder(model, *this, [&](const nn::Scope& scope, int64_t index) {
      return Block(scope, *this, index);
    });
  }
};

std::unique_ptr<ModelConfig> create(std::string_view /*form*/) {
  return std::make_unique<Config>();
}

/// From the plain to the special, since the last that suits a model is the one it is exported as.
std::vector<HuggingFaceType> hugging_face_types() {
  // clang-format off
  return {gpt2_type(), bloom_type(),
          llama_type(), phi3_type(), mistral_type(), ministral_type(), qwen2_type(), qwen3_type(),
          smollm3_type(), olmo2_type(), olmo3_type(), gemma2_type(), gemma3_type(),
          mixtral_type(), qwen3_moe_type(), qwen2_moe_type(), gpt_oss_type(), deepseek_v3_type(),
          qwen3_next_type()};
  // clang-format on
}

}  // namespace

ModelDefinition definition() {
  return {"gpt", {"megatron", "original"}, create, hugging_face_types};
}

}  // namespace megalith::gpt
