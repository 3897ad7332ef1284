// The Hugging Face types `qwen2_moe`, which has a gated shared expert, and `qwen3_moe`, which has
// none but has Qwen3's attention.
#include "models/gpt/decoder_type.h"
#include "models/gpt/hugging_face.h"
#include "models/gpt/hugging_face_experts.h"

namespace megalith::gpt {
namespace {

constexpr DecoderDefaults kQwen2Moe{.layers = 24,
                                    .hidden = 2048,
                                    .heads = 16,
                                    .key_value_heads = 16,
                                    .mlp_width = 5632,
                                    .vocabulary = 151936,
                                    .max_positions = 32768};
constexpr DecoderDefaults kQwen3Moe{.layers = 24,
                                    .hidden = 2048,
                                    .key_value_heads = 4,
                                    .mlp_width = 6144,
                                    .vocabulary = 151936,
                                    .max_positions = 32768};
constexpr QwenExperts kQwen2Experts{.count = 60, .top_k = 4, .width = 1408, .shared_width = 5632};
constexpr QwenExperts kQwen3Experts{.count = 128, .top_k = 8, .width = 768};

Json write_qwen_moe(const ModelConfig& model, const QwenExperts& usual) {
  Json config = write_decoder(model);
  config.update(write_qwen_experts(model, usual));
  if (model.attention.mask.window == 0) return config;
  config.update(write_windows(model));
  config["use_sliding_window"] = true;
  return config;
}

void read_qwen2_moe(const ConfigFields& config, ModelConfig& model) {
  read_decoder(config, model, kQwen2Moe);
  const double windowed = config.number("max_window_layers", 28);
  read_windows(config, model, read_optional_window_size(config, 4096), [&](int64_t index) {
    return index % 2 == 1 || static_cast<double>(index) >= windowed;
  });
  model.attention.has_qkv_biases = config.flag("qkv_bias", true);
  read_qwen_experts(config, model, kQwen2Experts);
}

Json write_qwen2_moe(const ModelConfig& model) {
  Json config = write_qwen_moe(model, kQwen2Experts);
  config["qkv_bias"] = model.attention.has_qkv_biases;
  return config;
}

void read_qwen3_moe(const ConfigFields& config, ModelConfig& model) {
  read_decoder(config, model, kQwen3Moe);
  read_windows(config, model, read_optional_window_size(config, 4096));
  config.harmless({"max_window_layers"});
  read_attention_bias(config, model);
  model.attention.has_qk_norm = true;
  // Qwen3-Coder's configs have these too, and transformers does not read them.
  config.only("use_qk_norm", true);
  config.only("qkv_bias", model.attention.has_qkv_biases);
  config.only("shared_expert_intermediate_size", 0);
  read_qwen_experts(config, model, kQwen3Experts);
}

Json write_qwen3_moe(const ModelConfig& model) {
  Json config = write_qwen_moe(model, kQwen3Experts);
  config.erase("layer_types");
  config.update(write_attention_bias(model));
  return config;
}

void map_qwen_moe(const TensorMap& root) {
  map_decoder(root, [](const TensorMap& block, int64_t index) {
    map_attention(block);
    map_feed_forward(block, block.model.experts.count_in(index));
  });
}

}  // namespace

HuggingFaceType qwen2_moe_type() {
  return {.name = "qwen2_moe",
          .architecture = "Qwen2MoeForCausalLM",
          .body_prefix = "model.",
          .keys = decoder_keys(kQwen2Moe),
          .read = read_qwen2_moe,
          .write = write_qwen2_moe,
          .map = map_qwen_moe,
          .suits = [](const ModelConfig& model) {
            return has_rope(model) && model.experts.shared_width > 0;
          }};
}

HuggingFaceType qwen3_moe_type() {
  return {.name = "qwen3_moe",
          .architecture = "Qwen3MoeForCausalLM",
          .body_prefix = "model.",
          .keys = decoder_keys(kQwen3Moe),
          .read = read_qwen3_moe,
          .write = write_qwen3_moe,
          .map = map_qwen_moe,
          .suits = [](const ModelConfig& model) {
            return has_rope(model) && model.experts.any() && model.attention.has_qk_norm;
          }};
}

}  // namespace megalith::gpt
