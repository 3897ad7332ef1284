// The Hugging Face type `llama`.
#include "models/gpt/decoder_type.h"
#include "models/gpt/hugging_face.h"

namespace megalith::gpt {
namespace {

constexpr DecoderDefaults kLlama;

void read_llama(const ConfigFields& config, ModelConfig& model) {
  read_decoder(config, model, kLlama);
  model.has_biases = config.flag("attention_bias", false);
  if (config.flag("mlp_bias", false) != model.has_biases)
    refuse("attention_bias and mlp_bias differ, and only both or neither is supported");
  config.harmless({"sliding_window"});
  read_windows(config, model, 0);
}

Json write_llama(const ModelConfig& model) {
  require_heads_divide_hidden(model);
  Json config = write_decoder(model);
  config.update({{"attention_bias", model.has_biases}, {"mlp_bias", model.has_biases}});
  return config;
}

}  // namespace

HuggingFaceType llama_type() {
  return {.name = "llama",
          .architecture = "LlamaForCausalLM",
          .body_prefix = "model.",
          .keys = decoder_keys(kLlama),
          .read = read_llama,
          .write = write_llama,
          .map = map_dense_decoder,
          .suits = has_rope};
}

}  // namespace megalith::gpt
