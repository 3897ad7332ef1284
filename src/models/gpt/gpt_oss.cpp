// The Hugging Face type `gpt_oss`: attention sinks, a window in every second layer, and experts
// with biases and a clamped activation, which it stores stacked in one tensor.
#include "models/gpt/decoder_type.h"
#include "models/gpt/hugging_face.h"
#include "models/gpt/hugging_face_experts.h"

namespace megalith::gpt {
namespace {

constexpr DecoderDefaults kGptOss{.layers = 36,
                                  .hidden = 2880,
                                  .heads = 64,
                                  .key_value_heads = 8,
                                  .head_size = 64,
                                  .mlp_width = 2880,
                                  .vocabulary = 201088,
                                  .max_positions = 131072,
                                  .epsilon = 1e-5,
                                  .rotary_base = 150000};
constexpr double kGptOssLimit = 7;

void read_gpt_oss(const ConfigFields& config, ModelConfig& model) {
  read_decoder_basics(config, model, kGptOss);
  read_heads(config, model, kGptOss);
  read_decoder_rotary(config, model, kGptOss);
  if (config.object("rope_scaling").empty() && !config.has("rope_parameters"))
    model.attention.rotary.yarn = {.factor = 32, .original_positions = 4096, .truncates = false};
  read_windows(config, model, read_window_size(config, 128),
               [](int64_t index) { return index % 2 == 1; });
  config.only("attention_bias", true);
  config.only("swiglu_alpha", 1.702);
  // The published configs have these too, and transformers does not read them.
  config.harmless({"hidden_act", "experts_per_token", "initial_context_length"});
  model.has_biases = model.attention.has_sinks = true;
  model.mlp.activation = Activation::kQuickGeglu;
  model.mlp.clamp = {.limit = config.number("swiglu_limit", kGptOssLimit), .offset = 1};
  read_experts_in_every_layer(config, model, 128, 4);
  model.experts.has_router_bias = true;
}

Json write_gpt_oss(const ModelConfig& model) {
  Json config = write_decoder(model);
  if (!model.attention.rotary.is_scaled()) config["rope_scaling"] = {{"rope_type", "default"}};
  config.update(write_windows(model));
  config.update(write_experts_in_every_layer(model));
  config["swiglu_limit"] = model.mlp.clamp.limit.value_or(kGptOssLimit);
  return config;
}

/// One linear layer of all experts, as [experts, inputs, outputs] and [experts, outputs]. Their
/// outputs alternate between the branches, which ours have one after another.
void map_stacked_experts(const TensorMap& block, int64_t count, const std::string& name,
                         const std::string& key, Shape branch, int64_t branches) {
  const auto [width, inputs] = branch;
  const int64_t outputs = branches * width;
  MappedTensor weights{block.theirs + key, {count, inputs, outputs}};
  MappedTensor biases{weights.key + "_bias", {count, outputs}};
  for (int64_t expert = 0; expert < count; ++expert) {
    const std::string ours = fmt::format("{}experts.{}.{}", block.ours, expert, name);
    for (int64_t i = 0; i < branches; ++i) {
      weights.parts.push_back({.name = ours + ".weight",
                               .shape = {outputs, inputs},
                               .box = {i * width, 0, branch},
                               .row = expert * inputs,
                               .column = i,
                               .is_transposed = true,
                               .column_step = branches});
      if (!block.model.has_biases) continue;
      biases.parts.push_back({.name = ours + ".bias",
                              .shape = {1, outputs},
                              .box = {0, i * width, {1, width}},
                              .row = expert,
                              .column = i,
                              .column_step = branches});
    }
  }
  block.tensors.insert(block.tensors.end(), {weights, biases});
}

void map_gpt_oss(const TensorMap& root) {
  TensorMap biased = root;
  biased.has_biases = true;
  map_decoder(biased, [](const TensorMap& block, int64_t index) {
    const ModelConfig& model = block.model;
    const int64_t count = model.experts.count_in(index);
    const int64_t width = model.experts.width_beside(model.mlp);
    map_attention(block);
    block.vector("attention.sinks", "self_attn.sinks", model.attention.heads.queries);
    block.linear("router", model.hidden, {{"mlp.router", count}}, /*is_biased=*/true);
    map_stacked_experts(block, count, "mlp.up", "mlp.experts.gate_up_proj", {width, model.hidden},
                        2);
    map_stacked_experts(block, count, "mlp.down", "mlp.experts.down_proj", {model.hidden, width},
                        1);
  });
}

}  // namespace

HuggingFaceType gpt_oss_type() {
  return {.name = "gpt_oss",
          .architecture = "GptOssForCausalLM",
          .body_prefix = "model.",
          .keys = decoder_keys(kGptOss),
          .read = read_gpt_oss,
          .write = write_gpt_oss,
          .map = map_gpt_oss,
          .suits = [](const ModelConfig& model) {
            return has_rope(model) && model.experts.any() && model.attention.has_sinks;
          }};
}

}  // namespace megalith::gpt
