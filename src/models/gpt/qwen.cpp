// The Hugging Face types `qwen2`, which adds biases on queries, keys and values to Llama, and
// `qwen3`, which adds QK norm.
#include "models/gpt/decoder_type.h"
#include "models/gpt/hugging_face.h"
#include "text/tokenizers/tokenizer_export.h"

namespace megalith::gpt {
namespace {

constexpr DecoderDefaults kQwen2{
    .key_value_heads = 32, .mlp_width = 22016, .vocabulary = 151936, .max_positions = 32768};
constexpr DecoderDefaults kQwen3{.key_value_heads = 32,
                                 .head_size = 128,
                                 .mlp_width = 22016,
                                 .vocabulary = 151936,
                                 .max_positions = 32768};

void read_qwen_windows(const ConfigFields& config, ModelConfig& model) {
  const int64_t size = read_optional_window_size(config, 4096);
  const double full = config.number("max_window_layers", 28);
  read_windows(config, model, size,
               [&](int64_t index) { return static_cast<double>(index) < full; });
}

Json write_qwen2(const ModelConfig& model) {
  Json config = write_decoder(model);
  config["sliding_window"] = nullptr;
  if (model.attention.mask.window == 0) return config;
  config.update(write_windows(model));
  if (model.attention.full_layers.empty()) config.erase("layer_types");
  config.update(
      {{"use_sliding_window", true}, {"max_window_layers", model.attention.full_layers.size()}});
  return config;
}

void read_qwen2(const ConfigFields& config, ModelConfig& model) {
  read_decoder(config, model, kQwen2);
  read_qwen_windows(config, model);
  model.attention.has_qkv_biases = true;
}

void read_qwen3(const ConfigFields& config, ModelConfig& model) {
  read_decoder(config, model, kQwen3);
  read_qwen_windows(config, model);
  read_attention_bias(config, model);
  model.attention.has_qk_norm = true;
}

Json write_qwen3(const ModelConfig& model) {
  Json config = write_qwen2(model);
  if (model.attention.has_qkv_biases) config.update(write_attention_bias(model));
  return config;
}

bool is_qwen2(const ModelConfig& model) {
  return has_rope(model) && model.attention.has_qkv_biases;
}
bool is_qwen3(const ModelConfig& model) { return has_rope(model) && model.attention.has_qk_norm; }

}  // namespace

HuggingFaceType qwen2_type() {
  return {.name = "qwen2",
          .architecture = "Qwen2ForCausalLM",
          .body_prefix = "model.",
          .keys = decoder_keys(kQwen2),
          .read = read_qwen2,
          .write = write_qwen2,
          .map = map_dense_decoder,
          .suits = is_qwen2,
          .adjust_tokenizer = prevent_qwen2_tokenizer};
}

HuggingFaceType qwen3_type() {
  return {.name = "qwen3",
          .architecture = "Qwen3ForCausalLM",
          .body_prefix = "model.",
          .keys = decoder_keys(kQwen3),
          .read = read_qwen3,
          .write = write_qwen3,
          .map = map_dense_decoder,
          .suits = is_qwen3};
}

}  // namespace megalith::gpt
