// The Hugging Face types `mistral`, which adds a sliding window to Llama; `ministral`, which has it
// in some layers; and `mixtral`, which has experts.
#include <algorithm>

#include "models/gpt/decoder_type.h"
#include "models/gpt/hugging_face.h"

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

/// Their balance loss is a mean over the blocks, and is top_k when the load is even.
double balance_weight_per_coefficient(int64_t top_k, int64_t layers) {
  return static_cast<double>(top_k) / static_cast<double>(layers);
}

void read_mixtral(const ConfigFields& config, ModelConfig& model) {
  read_decoder(config, model, kMixtral);
  read_windows(config, model, read_window_size(config, 0));
  config.only("router_jitter_noise", 0);
  const double named = config.number("router_aux_loss_coef", 0.001);
  const double coefficient = config.flag("output_router_logits", false) ? named : 0;
  nn::MoeSettings& experts = model.experts;
  experts.counts.assign(model.layers,
                        config.size("num_experts", config.size("num_local_experts", 8)));
  experts.top_k = config.size("num_experts_per_tok", 2);
  experts.is_dropless = true;
  experts.balance_weight =
      coefficient * balance_weight_per_coefficient(experts.top_k, model.layers);
}

Json write_mixtral(const ModelConfig& model) {
  const nn::MoeSettings& experts = model.experts;
  Json config = write_mistral(model);
  config.erase("layer_types");
  config["num_local_experts"] = experts.any() ? std::ranges::max(experts.counts) : 1;
  config["num_experts_per_tok"] = experts.top_k;
  config["router_aux_loss_coef"] =
      experts.balance_weight / balance_weight_per_coefficient(experts.top_k, model.layers);
  return config;
}

void map_mixtral(const TensorMap& root) {
  map_decoder(root, [](const TensorMap& block, int64_t index) {
    map_attention(block);
    const int64_t count = block.model.experts.count_in(index);
    const TensorMap moe = block.within("", "block_sparse_moe.");
    moe.table("router.weight", "gate", count);
    for (int64_t i = 0; i < count; ++i) {
      const std::string expert = fmt::format("experts.{}.", i);
      moe.within(expert, expert).mlp({"w1", "w3"}, "w2");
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
