// The Hugging Face types `gemma2`, with norms on both sides of each branch and soft caps, and
// `gemma3_text`, with QK norm and another RoPE in its sliding windows. The second is also the
// language model of `gemma3`.
#include <algorithm>
#include <cmath>

#include "models/gpt/decoder_type.h"
#include "models/gpt/hugging_face.h"

namespace megalith::gpt {
namespace {

constexpr DecoderDefaults gemma_defaults(int64_t vocabulary, int64_t max_positions) {
  return {.layers = 26,
          .hidden = 2304,
          .heads = 8,
          .key_value_heads = 4,
          .head_size = 256,
          .mlp_width = 9216,
          .vocabulary = vocabulary,
          .max_positions = max_positions,
          .is_tied = true,
          .padding_id = 0};
}

constexpr DecoderDefaults kGemma2 = gemma_defaults(256000, 8192);
constexpr DecoderDefaults kGemma3 = gemma_defaults(262208, 131072);

std::optional<double> read_soft_cap(const ConfigFields& config, const char* key,
                                    std::optional<double> usual) {
  if (config.has(key)) return config.number(key, 0);
  return config.is_null(key) ? std::nullopt : usual;
}

Json write_soft_cap(std::optional<double> cap) { return cap ? Json(*cap) : Json(); }

void read_gemma_block(const ConfigFields& config, ModelConfig& model,
                      const DecoderDefaults& usual) {
  read_decoder_basics(config, model, usual);
  read_heads(config, model, usual);
  read_attention_bias(config, model);
  config.only("use_bidirectional_attention", false);
  config.harmless({"hidden_act", "sliding_window_size"});  // Published, and read by nothing.
  if (config.activation("hidden_activation", "gelu_pytorch_tanh") != Activation::kGeluTanh)
    config.unsupported("hidden_activation", "gelu_pytorch_tanh");
  model.mlp.activation = Activation::kGeglu;
  model.branch_norms = BranchNorms::kBoth;
  model.scales_embeddings = true;
  const int64_t scalar = config.size("query_pre_attn_scalar", 256);
  if (scalar != model.attention.heads.size) model.attention.softmax_scale = 1 / std::sqrt(scalar);
}

void read_gemma2(const ConfigFields& config, ModelConfig& model) {
  read_gemma_block(config, model, kGemma2);
  read_windows(config, model, read_window_size(config, 4096),
               [](int64_t index) { return index % 2 == 1; });
  read_decoder_rotary(config, model, kGemma2);
  model.attention.logit_cap = read_soft_cap(config, "attn_logit_softcapping", 50);
  model.vocabulary.logit_cap = read_soft_cap(config, "final_logit_softcapping", 30);
}

Json write_gemma2(const ModelConfig& model) {
  require_heads_divide_hidden(model);
  const double scalar = std::clamp(std::pow(model.attention.scale(), -2), 1.0, 1.0 * INT32_MAX);
  Json config = write_decoder(model);
  config.erase("hidden_act");
  config.update(write_attention_bias(model));
  config.update(write_windows(model));
  config.update({{"hidden_activation", "gelu_pytorch_tanh"},
                 {"query_pre_attn_scalar", std::llround(scalar)},
                 {"attn_logit_softcapping", write_soft_cap(model.attention.logit_cap)},
                 {"final_logit_softcapping", write_soft_cap(model.vocabulary.logit_cap)}});
  return config;
}

void read_gemma3(const ConfigFields& config, ModelConfig& model) {
  read_gemma_block(config, model, kGemma3);
  model.attention.has_qk_norm = true;
  const int64_t interval = config.size("sliding_window_pattern", 6);
  read_windows(config, model, read_window_size(config, 4096),
               [&](int64_t index) { return (index + 1) % interval == 0; });
  read_rotary_by_layer_type(config, model.max_positions, config.number("rope_theta", 1e6),
                            config.number("rope_local_base_freq", 1e4), model.attention);
  config.harmless({"attn_logit_softcapping"});  // Their attention stores it, and never applies it.
  model.vocabulary.logit_cap = read_soft_cap(config, "final_logit_softcapping", std::nullopt);
}

Json write_gemma3(const ModelConfig& model) {
  const nn::AttentionSettings& attention = model.attention;
  Json config = write_gemma2(model);
  config.update(write_rotary_by_layer_type(attention));
  config["rope_local_base_freq"] = attention.window_rotary_base.value_or(attention.rotary.base);
  return config;
}

/// A `gemma3` has the same tensors under a prefix.
void map_gemma3(const TensorMap& root) {
  map_dense_decoder(root);
  for (MappedTensor& tensor : root.tensors) {
    std::vector<std::string> keys = tensor.aliases;
    keys.push_back(tensor.key);
    for (const std::string& key : keys) tensor.aliases.push_back("language_model." + key);
  }
}

void skip_vision_tower(WeightFiles& files, ModelConfig& /*model*/) {
  const auto is_of_images = [](const auto& file) {
    return file.first.starts_with("vision_tower.") ||
           file.first.starts_with("multi_modal_projector.");
  };
  if (std::erase_if(files, is_of_images) > 0)
    note("only the language model is loaded, as a gemma3_text, without the vision tower");
}

bool is_gemma(const ModelConfig& model) { return model.branch_norms == BranchNorms::kBoth; }

}  // namespace

HuggingFaceType gemma2_type() {
  return {.name = "gemma2",
          .architecture = "Gemma2ForCausalLM",
          .body_prefix = "model.",
          .keys = decoder_keys(kGemma2),
          .read = read_gemma2,
          .write = write_gemma2,
          .map = map_dense_decoder,
          .suits = is_gemma,
          .has_zero_centered_norms = true};
}

HuggingFaceType gemma3_type() {
  return {
      .name = "gemma3_text",
      .architecture = "Gemma3ForCausalLM",
      .body_prefix = "model.",
      .keys = decoder_keys(kGemma3),
      .read = read_gemma3,
      .write = write_gemma3,
      .map = map_gemma3,
      .suits =
          [](const ModelConfig& model) { return is_gemma(model) && model.attention.has_qk_norm; },
      .has_zero_centered_norms = true,
      .multimodal_name = "gemma3",
      .read_tensor_list = skip_vision_tower};
}

}  // namespace megalith::gpt
