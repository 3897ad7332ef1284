// The Hugging Face type `phi3`: Llama with fused projections, partial RoPE and LongRoPE.
#include "models/gpt/decoder_type.h"
#include "models/gpt/hugging_face.h"

namespace megalith::gpt {
namespace {

constexpr DecoderDefaults kPhi3{.hidden = 3072,
                                .mlp_width = 8192,
                                .vocabulary = 32064,
                                .max_positions = 4096,
                                .epsilon = 1e-5,
                                .rotary_fraction = 1,
                                .padding_id = 32000};
constexpr const char* kPhi3Positions = "original_max_position_embeddings";

void read_phi3_rotary(const ConfigFields& config, ModelConfig& model) {
  Json parameters = rope_parameters_in(config);
  parameters[kPhi3Positions] = config.size(kPhi3Positions, 4096);
  const ConfigFields rope(parameters);
  const std::string type = rope.word("rope_type", rope.word("type", "default"));
  // The first of these models called LongRoPE `su` or `yarn`.
  if (type != "default" && !rope.has("short_factor"))
    refuse("the rope_type is {}, and a phi3 has only default, or longrope with a short_factor",
           type);
  if (type == "su" || type == "yarn") parameters["rope_type"] = "longrope";
  RotarySettings& rotary = model.attention.rotary;
  rotary = read_rope_parameters(parameters, model.max_positions,
                                {.base = config.number("rope_theta", kPhi3.rotary_base),
                                 .fraction = config.number("partial_rotary_factor", 1)});
  require_whole_pairs(rotary, model.attention.heads.size, "partial_rotary_factor");
}

void read_phi3(const ConfigFields& config, ModelConfig& model) {
  read_decoder_basics(config, model, kPhi3);
  read_swiglu(config, model);
  read_heads(config, model, kPhi3);
  read_phi3_rotary(config, model);
  read_windows(config, model, read_window_size(config, 0));
  model.hidden_dropout = config.number("resid_pdrop", 0);
  // The published folders also carry their own copy of the code, and keys that only it reads.
  config.harmless({"auto_map", "embd_pdrop"});
  config.only("full_attn_mod", 1);
  config.only("interpolate_factor", 1);
  config.only("lm_head_bias", false);
}

std::string unsupported_phi3_dropout(const ConfigFields& config) {
  if (config.number("resid_pdrop", 0) == 0) return "";
  return "resid_pdrop spares the embeddings, and only one dropout for them and the branches is "
         "supported";
}

Json write_phi3(const ModelConfig& model) {
  const RotarySettings& rotary = model.attention.rotary;
  const int64_t window = model.attention.mask.window;
  Json config = write_decoder(model);
  config.update({{"partial_rotary_factor", rotary.fraction},
                 {"sliding_window", window > 0 ? Json(window) : Json()},
                 {"resid_pdrop", model.hidden_dropout},
                 {kPhi3Positions, model.max_positions}});
  const LongRopeScaling& longrope = rotary.longrope;
  if (!longrope.any()) return config;
  // transformers 4 insists on these three keys.
  Json scaling = {{"type", "longrope"},
                  {"short_factor", longrope.short_factors},
                  {"long_factor", longrope.long_factors}};
  const double growth =
      static_cast<double>(model.max_positions) / static_cast<double>(longrope.original_positions);
  if (longrope.attention_factor !=
      usual_longrope_attention_factor(growth, longrope.original_positions))
    scaling["attention_factor"] = longrope.attention_factor;
  config.update({{"rope_scaling", scaling}, {kPhi3Positions, longrope.original_positions}});
  return config;
}

void map_phi3(const TensorMap& root) {
  map_decoder(root, [](const TensorMap& block, int64_t /*index*/) {
    const ModelConfig& model = block.model;
    block.matrix("attention.qkv.weight", "self_attn.qkv_proj",
                 {model.attention.heads.width(kQkv), model.hidden});
    block.attention_output("attention.output", "self_attn.o_proj");
    block.matrix("mlp.up.weight", "mlp.gate_up_proj", {2 * model.mlp.width, model.hidden});
    block.matrix("mlp.down.weight", "mlp.down_proj", {model.hidden, model.mlp.width});
  });
}

}  // namespace

HuggingFaceType phi3_type() {
  return {.name = "phi3",
          .architecture = "Phi3ForCausalLM",
          .body_prefix = "model.",
          .keys = decoder_keys(kPhi3),
          .read = read_phi3,
          .write = write_phi3,
          .map = map_phi3,
          .unsupported_dropout = unsupported_phi3_dropout};
}

}  // namespace megalith::gpt
