// The Hugging Face types `olmo2`, whose norms follow the branches and whose QK norm spans the
// heads, and `olmo3`, which adds sliding windows.
#include "models/gpt/decoder_type.h"
#include "models/gpt/hugging_face.h"

namespace megalith::gpt {
namespace {

constexpr DecoderDefaults kOlmo{.vocabulary = 50304, .epsilon = 1e-5, .padding_id = 1};

void read_olmo_block(const ConfigFields& config, ModelConfig& model) {
  read_attention_bias(config, model);
  model.branch_norms = BranchNorms::kOutput;
  model.attention.has_qk_norm = model.attention.qk_norm_spans_heads = true;
}

void read_olmo2(const ConfigFields& config, ModelConfig& model) {
  read_decoder(config, model, kOlmo);
  read_olmo_block(config, model);
  read_windows(config, model, 0);
}

Json write_olmo2(const ModelConfig& model) {
  Json config = write_decoder(model);
  config.update(write_attention_bias(model));
  return config;
}

void read_olmo3(const ConfigFields& config, ModelConfig& model) {
  read_decoder_basics(config, model, kOlmo);
  read_swiglu(config, model);
  read_heads(config, model, kOlmo);
  read_olmo_block(config, model);
  read_windows(config, model, read_window_size(config, 4096),
               [](int64_t index) { return (index + 1) % 4 == 0; });
  const double base = config.number("rope_theta", 5e5);
  read_rotary_by_layer_type(config, model.max_positions, base, base, model.attention);
}

Json write_olmo3(const ModelConfig& model) {
  Json config = write_olmo2(model);
  config.update(write_windows(model));
  config.update(write_rotary_by_layer_type(model.attention));
  return config;
}

bool is_olmo(const ModelConfig& model) { return model.branch_norms == BranchNorms::kOutput; }

}  // namespace

HuggingFaceType olmo2_type() {
  return {.name = "olmo2",
          .architecture = "Olmo2ForCausalLM",
          .body_prefix = "model.",
          .keys = decoder_keys(kOlmo),
          .read = read_olmo2,
          .write = write_olmo2,
          .map = map_dense_decoder,
          .suits = is_olmo};
}

HuggingFaceType olmo3_type() {
  return {.name = "olmo3",
          .architecture = "Olmo3ForCausalLM",
          .body_prefix = "model.",
          .keys = decoder_keys(kOlmo),
          .read = read_olmo3,
          .write = write_olmo3,
          .map = map_dense_decoder,
          .suits = [](const ModelConfig& model) {
            return is_olmo(model) && model.attention.mask.window > 0;
          }};
}

}  // namespace megalith::gpt
