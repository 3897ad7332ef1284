// The Hugging Face types `mistral`, which adds a sliding window to Llama; `ministral`, which has it
// in some layers; and `mixtral`, which has experts.
#include "models/gpt/decoder_type.h"
#include "models/gpt/hugging_face.h"
#include "models/gpt/hugging_face_experts.h"

namespace megalith::gpt {
namespace {

constexpr DecoderDefaults kMistral{
    .key_value_heads = 8, .mlp_width = 14336, .max_positions = 131072};
constexpr DecoderDefaults kMixtral{.key_value_heads = 8,
                                   .mlp_width = 14336,
                                   .max_positions = 131072,
                                   .epsilon = 1e-5,
                                   .rotary_base = 1e6};

// transformers takes a `mistral` with `layer_types` for a `ministral`.
void read_mistral(const ConfigFields& config, ModelConfig& model) {
  read_decoder(config, model, kMistral);
  read_windows(config, model, read_window_size(config, 4096),
               [](int64_t /*index*/) { return false; });
}

Json write_ministral(const ModelConfig& model) {
  Json config = write_decoder(model);
  config.update(write_windows(model));
  return config;
}

Json write_mistral(const ModelConfig& model) {
  if (!model.attention.full_layers.empty()) return write_ministral(model);
  const int64_t window = model.attention.mask.window;
  Json config = write_decoder(model);
  config["sliding_window"] = window > 0 ? Json(window) : Json();
  return config;
}

void read_mixtral(const ConfigFields& config, ModelConfig& model) {
  read_decoder(config, model, kMixtral);
  read_windows(config, model, read_window_size(config, 0));
  config.only("router_jitter_noise", 0);
  read_experts_in_every_layer(config, model, 8, 2);
}

Json write_mixtral(const ModelConfig& model) {
  Json config = write_mistral(model);
  config.erase("layer_types");
  config.update(write_experts_in_every_layer(model));
  return config;
}

void map_mixtral(const TensorMap& root) {
  map_decoder(root, [](const TensorMap& block, int64_t index) {
    map_attention(block);
    const int64_t count = block.model.experts.count_in(index);
    const int64_t width = block.model.experts.width_beside(block.model.mlp);
    const TensorMap moe = block.within("", "block_sparse_moe.");
    moe.table("router.weight", "gate", count);
    for (int64_t i = 0; i < count; ++i) {
      const std::string expert = fmt::format("experts.{}.", i);
      moe.within(expert, expert).mlp({"w1", "w3"}, "w2", width);
    }
  });
}

}  // namespace

HuggingFaceType mistral_type() {
  return {.name = "mistral",
          .architecture = "MistralForCausalLM",
          .body_prefix = "model.",
          .keys = decoder_keys(kMistral),
          .read = read_mistral,
          .write = write_mistral,
          .map = map_dense_decoder,
          .suits = [](const ModelConfig& model) {
            return has_rope(model) && model.attention.mask.window > 0;
          }};
}

HuggingFaceType ministral_type() {
  return {.name = "ministral",
          .architecture = "MinistralForCausalLM",
          .body_prefix = "model.",
          .keys = decoder_keys(kMistral),
          .read = read_mistral,
          .write = write_ministral,
          .map = map_dense_decoder,
          .suits = [](const ModelConfig& model) {
            return has_rope(model) && !model.attention.full_layers.empty();
          }};
}

HuggingFaceType mixtral_type() {
  return {.name = "mixtral",
          .architecture = "MixtralForCausalLM",
          .body_prefix = "model.",
          .keys = decoder_keys(kMixtral),
          .read = read_mixtral,
          .write = write_mixtral,
          .map = map_mixtral,
          .suits = [](const ModelConfig& model) { return has_rope(model) && model.experts.any(); }};
}

}  // namespace megalith::gpt
