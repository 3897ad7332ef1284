// The Hugging Face type `smollm3`: Llama without RoPE in some layers.
#include <algorithm>

#include "models/gpt/decoder_type.h"
#include "models/gpt/hugging_face.h"

namespace megalith::gpt {
namespace {

constexpr DecoderDefaults kSmolLm3{.layers = 36,
                                   .hidden = 2048,
                                   .heads = 16,
                                   .key_value_heads = 4,
                                   .vocabulary = 128256,
                                   .max_positions = 32768,
                                   .rotary_base = 2e6,
                                   .is_tied = true,
                                   .padding_id = 128004};

/// Despite its name, `no_rope_layers` has a 1 for each layer that does have RoPE.
std::vector<int64_t> read_unrotated_layers(const ConfigFields& config, int64_t layers) {
  const int64_t interval = config.size("no_rope_layer_interval", 4);
  const Json list = config.has("no_rope_layers") ? config.json().at("no_rope_layers") : Json();
  const auto count = [&](int entry) { return std::count(list.begin(), list.end(), entry); };
  if (!list.is_null() &&
      (!list.is_array() || std::ssize(list) < layers || count(0) + count(1) != std::ssize(list)))
    config.unsupported("no_rope_layers", "a 0 or a 1 for each layer");
  std::vector<int64_t> unrotated;
  for (int64_t i = 0; i < layers; ++i) {
    if (list.is_null() ? (i + 1) % interval == 0 : list.at(i) == 0) unrotated.push_back(i);
  }
  return unrotated;
}

void read_smollm3(const ConfigFields& config, ModelConfig& model) {
  read_decoder(config, model, kSmolLm3);
  model.has_biases = config.flag("mlp_bias", false);
  if (model.has_biases && !config.flag("attention_bias", false))
    refuse("mlp_bias is supported only with attention_bias");
  if (!model.has_biases) read_attention_bias(config, model);
  std::vector<int64_t>& unrotated = model.attention.unrotated_layers;
  unrotated = read_unrotated_layers(config, model.layers);
  config.harmless({"max_window_layers"});
  read_windows(config, model, read_optional_window_size(config, 0),
               [&](int64_t index) { return !std::ranges::binary_search(unrotated, index); });
}

Json write_smollm3(const ModelConfig& model) {
  std::vector<int64_t> has_rotation(model.layers, 1);
  for (const int64_t index : model.attention.unrotated_layers) has_rotation.at(index) = 0;
  Json config = write_decoder(model);
  config.update(write_windows(model));
  config.update(write_attention_bias(model));
  config.update(
      {{"no_rope_layers", has_rotation}, {"use_sliding_window", model.attention.mask.window > 0}});
  if (model.has_biases) config.update({{"attention_bias", true}, {"mlp_bias", true}});
  return config;
}

}  // namespace

HuggingFaceType smollm3_type() {
  return {
      .name = "smollm3",
      .architecture = "SmolLM3ForCausalLM",
      .body_prefix = "model.",
      .keys = decoder_keys(kSmolLm3),
      .read = read_smollm3,
      .write = write_smollm3,
      .map = map_dense_decoder,
      .suits = [](const ModelConfig& model) { return !model.attention.unrotated_layers.empty(); }};
}

}  // namespace megalith::gpt
