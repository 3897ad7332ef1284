// BART, which restores a corrupted text.
//
// The original form is post-norm, like BERT's. Each stack has its own `<stack>.embedding.positions`
// and `<stack>.embedding.norm`.
#include "models/encoder_decoder.h"
#include "models/hugging_face.h"
#include "models/registry.h"

namespace megalith::bart {
namespace {

/// The first two rows of a position table are never used.
constexpr int64_t kFirstPosition = 2;

struct Config : EncoderDecoderConfig {
  explicit Config(std::string_view name) {
    form = name;
    if (!is_original()) return;
    is_post_norm = true;
    mlp.activation = Activation::kGeluErf;
    scales_init_by_depth = false;
  }

  ModelTask task() const override { return {Objective::kInfilling}; }

  EncoderDecoderInputs original_inputs(const nn::Scope& root) const override {
    Parameter* token_table = nn::word_embeddings(root, vocabulary, hidden, init_std);
    const nn::Embedding::Extras extras{.first_position = kFirstPosition, .has_norm = true};
    return {token_table,
            {root / "encoder" / "embedding", *this, vocabulary, token_table, extras},
            {root / "decoder" / "embedding", *this, vocabulary, token_table, extras}};
  }
};

std::unique_ptr<ModelConfig> create(std::string_view form) {
  return std::make_unique<Config>(form);
}

/// Their config has a size for each stack where we have one for both.
void require_same(const ConfigFields& config, const char* encoder_key, const char* decoder_key,
                  int64_t fallback) {
  if (config.size(decoder_key, fallback) == config.size(encoder_key, fallback)) return;
  refuse("{} and {} differ, and only one size for both stacks is supported", encoder_key,
         decoder_key);
}

void read_config(const ConfigFields& config, ModelConfig& model) {
  config.only("scale_embedding", false);
  config.only("encoder_layerdrop", 0);
  config.only("decoder_layerdrop", 0);
  config.only("is_decoder", false);
  // transformers 3 had these to tell BART from its relatives.
  config.only("add_bias_logits", false);
  config.only("add_final_layer_norm", false);
  config.only("do_blenderbot_90_layernorm", false);
  config.only("extra_pos_embeddings", kFirstPosition);
  config.only("normalize_before", false);
  config.only("normalize_embedding", true);
  config.only("static_position_embeddings", false);
  config.harmless({"classif_dropout", "replacing_rate"});
  config.harmless({"activation_dropout"});  // But see unsupported_dropout().
  require_same(config, "encoder_attention_heads", "decoder_attention_heads", 16);
  require_same(config, "encoder_ffn_dim", "decoder_ffn_dim", 4096);
  config.only("num_attention_heads", model.attention.heads.queries);
  split_into_heads(model, "encoder_attention_heads", "d_model");
  model.mlp.activation = config.activation("activation_function", "gelu");
  model.vocabulary.padding_id = config.padding_id(1);
}

std::string unsupported_dropout(const ConfigFields& config) {
  if (config.number("activation_dropout", 0) == 0) return "";
  return "activation_dropout is not 0, and dropout inside the MLP is not supported";
}

Json write_config(const ModelConfig& model) {
  // Untied, their two stacks would not share their word embeddings either.
  if (!model.vocabulary.is_tied) refuse("a bart has no --untie-embeddings-and-output-weights");
  return {{"decoder_attention_heads", model.attention.heads.queries},
          {"decoder_ffn_dim", model.mlp.width},
          {"activation_function", config_name(model.mlp.activation)},
          {"forced_eos_token_id", nullptr}};
}

void map_stack(const TensorMap& stack, int64_t layers, bool is_decoder) {
  const AttentionModules modules{"q_proj", "k_proj", "v_proj", "out_proj"};
  stack.positions("embedding.positions", "embed_positions", kFirstPosition);
  stack.norm("embedding.norm", "layernorm_embedding");
  for (int64_t i = 0; i < layers; ++i) {
    TensorMap block = stack.block("layers", i);
    block.has_biases = true;
    block.within("", "self_attn.").self_attention(modules);
    block.norm("attention_norm", "self_attn_layer_norm");
    if (is_decoder) {
      block.within("", "encoder_attn.").cross_attention(modules);
      block.norm("cross_attention_norm", "encoder_attn_layer_norm");
    }
    block.mlp({"fc1"}, "fc2");
    block.norm("mlp_norm", "final_layer_norm");
  }
}

void map_tensors(const TensorMap& root) {
  root.vocabulary("model.shared", "lm_head",
                  {"model.encoder.embed_tokens", "model.decoder.embed_tokens"});
  map_stack(root.within("encoder.", "model.encoder."), root.model.depths()[0],
            /*is_decoder=*/false);
  map_stack(root.within("decoder.", "model.decoder."), root.model.depths()[1], /*is_decoder=*/true);
  // They store it, but never train it.
  root.tensors.push_back({"final_logits_bias", {1, root.model.vocabulary.size}});
}

std::vector<HuggingFaceType> hugging_face_types() {
  return {{.name = "bart",
           .architecture = "BartForConditionalGeneration",
           .form = "original",
           .body_prefix = "model.",
           .keys = {{"encoder_layers", "layers", 12, "num_hidden_layers"},
                    {"decoder_layers", "decoder_layers", 12},
                    {"d_model", "hidden", 1024, "hidden_size"},
                    {"encoder_attention_heads", "heads", 16},
                    {"encoder_ffn_dim", "mlp_width", 4096},
                    {"vocab_size", "vocabulary", 50265},
                    {"max_position_embeddings", "max_positions", 1024},
                    {"tie_word_embeddings", "tied", true},
                    {"dropout", "hidden_dropout", 0.1},
                    {"attention_dropout", "attention_dropout", 0},
                    {"init_std", "start_deviation", 0.02}},
           .read = read_config,
           .write = write_config,
           .map = map_tensors,
           .unsupported_dropout = unsupported_dropout}};
}

}  // namespace

ModelDefinition definition() {
  return {"bart", {"original", "megatron"}, create, hugging_face_types};
}

}  // namespace megalith::bart
