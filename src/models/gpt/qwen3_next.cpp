// The Hugging Face type `qwen3_next`: a hybrid of gated delta nets and gated attention, with
// zero-centered norms and Qwen's experts.
#include "models/gpt/decoder_type.h"
#include "models/gpt/hugging_face.h"
#include "models/gpt/hugging_face_experts.h"

namespace megalith::gpt {
namespace {

constexpr DecoderDefaults kQwen3Next{.layers = 48,
                                     .hidden = 2048,
                                     .heads = 16,
                                     .key_value_heads = 2,
                                     .head_size = 256,
                                     .mlp_width = 5632,
                                     .vocabulary = 151936,
                                     .max_positions = 32768,
                                     .rotary_fraction = 0.25};

constexpr QwenExperts kQwen3NextExperts{
    .count = 512, .top_k = 10, .width = 512, .shared_width = 512, .normalises = true};

std::vector<ConfigKey> qwen3_next_keys() {
  std::vector<ConfigKey> keys = decoder_keys(kQwen3Next);
  keys.insert(keys.end(), {{"linear_num_key_heads", "delta_net/key_heads", 16},
                           {"linear_num_value_heads", "delta_net/value_heads", 32},
                           {"linear_key_head_dim", "delta_net/key_size", 128},
                           {"linear_value_head_dim", "delta_net/value_size", 128},
                           {"linear_conv_kernel_dim", "delta_net/taps", 4}});
  return keys;
}

void read_qwen3_next(const ConfigFields& config, ModelConfig& model) {
  read_decoder(config, model, kQwen3Next);
  read_attention_bias(config, model);
  config.only("use_sliding_window", false);
  model.attention.has_qk_norm = model.attention.has_output_gate = true;
  const int64_t interval = config.size("full_attention_interval", 4);
  model.delta_net.is_enabled = true;
  model.delta_net.attention_layers = read_full_layers(
      config, model.layers, [&](int64_t index) { return (index + 1) % interval == 0; },
      "linear_attention");
  if (!config.has("num_experts") || config.json().at("num_experts") != 0)
    return read_qwen_experts(config, model, kQwen3NextExperts);
  config.harmless({"num_experts_per_tok", "moe_intermediate_size", "norm_topk_prob",
                   "shared_expert_intermediate_size", "decoder_sparse_step", "mlp_only_layers",
                   "router_aux_loss_coef", "output_router_logits"});
}

Json write_qwen3_next(const ModelConfig& model) {
  Json config = write_decoder(model);
  config.update({{"partial_rotary_factor", model.attention.rotary.fraction}, {"num_experts", 0}});
  config.update(write_attention_bias(model));
  config.update(
      write_layer_types(model.layers, model.delta_net.attention_layers, "linear_attention"));
  config.update(write_qwen_experts(model, kQwen3NextExperts));
  return config;
}

/// Some outputs of one of our linear layers, which has `total` of them.
struct OutputRun {
  const char* layer;
  int64_t total;
  Extent outputs;
};

/// Maps one of their linear layers, whose outputs are these runs one after another.
void map_runs(const TensorMap& map, const std::string& module, const std::vector<OutputRun>& runs,
              bool is_biased = false) {
  const int64_t inputs = map.model.hidden;
  MappedTensor weight{map.theirs + module + ".weight"};
  MappedTensor bias{map.theirs + module + ".bias"};
  int64_t row = 0;
  for (const auto& [layer, total, outputs] : runs) {
    const auto [first, count] = outputs;
    weight.parts.push_back(
        {map.ours + layer + ".weight", {total, inputs}, {first, 0, {count, inputs}}, row});
    bias.parts.push_back({map.ours + layer + ".bias", {1, total}, {0, first, {1, count}}, 0, row});
    row += count;
  }
  weight.extents = {row, inputs};
  bias.extents = {row};
  map.tensors.push_back(weight);
  if (is_biased) map.tensors.push_back(bias);
}

/// Their `q_proj` has each head's query and then its gate.
void map_gated_attention(const TensorMap& map) {
  const Heads& heads = map.model.attention.heads;
  const int64_t total = heads.width(kQkv);
  std::vector<OutputRun> queries;
  for (int64_t first = 0; first < heads.query_width(); first += heads.size) {
    queries.push_back({"qkv", total, {first, heads.size}});
    queries.push_back({"gate", heads.query_width(), {first, heads.size}});
  }
  const Extent keys{heads.query_width(), heads.key_width()};
  map_runs(map, "q_proj", queries, map.has_qkv_biases());
  map_runs(map, "k_proj", {{"qkv", total, keys}}, map.has_qkv_biases());
  map_runs(map, "v_proj", {{"qkv", total, {keys.end(), keys.count}}}, map.has_qkv_biases());
  map.attention_output("output", "o_proj");
  map.norm("query_norm", "q_norm", heads.size);
  map.norm("key_norm", "k_norm", heads.size);
}

/// Their channels are all the queries, then the keys, then the values.
void map_convolution(const TensorMap& map) {
  const DeltaHeads& heads = map.model.delta_net.heads;
  const Shape shape{map.model.delta_net.taps, heads.qkv_width()};
  MappedTensor tensor{map.theirs + "conv1d.weight", {shape.columns, 1, shape.rows}};
  int64_t in_group = 0;
  for (const int64_t width : {heads.key_size, heads.key_size, heads.group() * heads.value_size}) {
    for (int64_t head = 0; head < heads.keys; ++head) {
      const Box box{0, head * heads.group_width() + in_group, {shape.rows, width}};
      tensor.parts.push_back({.name = map.ours + "convolution",
                              .shape = shape,
                              .box = box,
                              .row = in_group * heads.keys + head * width,
                              .is_transposed = true});
    }
    in_group += width;
  }
  map.tensors.push_back(tensor);
}

/// Their projections have for each key head its q, k, v and z, and its b and a.
void map_delta_net(const TensorMap& map) {
  const DeltaHeads& heads = map.model.delta_net.heads;
  const int64_t total = heads.qkv_width() + heads.value_width();
  const int64_t gate_width = heads.group() * heads.value_size;
  std::vector<OutputRun> qkvz;
  std::vector<OutputRun> ba;
  for (int64_t head = 0; head < heads.keys; ++head) {
    qkvz.push_back({"qkvz", total, {head * heads.group_width(), heads.group_width()}});
    qkvz.push_back({"qkvz", total, {heads.qkv_width() + head * gate_width, gate_width}});
    for (int64_t i = 0; i < 2 * heads.group(); ++i) {
      const int64_t value_head = head * heads.group() + i % heads.group();
      ba.push_back({"ba", 2 * heads.values, {2 * value_head + i / heads.group(), 1}});
    }
  }
  map_runs(map, "in_proj_qkvz", qkvz);
  map_runs(map, "in_proj_ba", ba);
  map_convolution(map);
  map.vector("A_log", "A_log", heads.values);
  map.vector("dt_bias", "dt_bias", heads.values);
  map.vector("norm.gain", "norm.weight", heads.value_size);
  map.matrix("output.weight", "out_proj", {map.model.hidden, heads.value_width()});
}

void map_qwen3_next(const TensorMap& root) {
  map_decoder(root, [](const TensorMap& block, int64_t index) {
    if (block.model.delta_net.is_in(index)) {
      map_delta_net(block.within("attention.", "linear_attn."));
    } else {
      map_gated_attention(block.within("attention.", "self_attn."));
    }
    map_feed_forward(block, block.model.experts.count_in(index));
  });
}

/// transformers ignores these tensors too.
void skip_multi_token_prediction(WeightFiles& files, ModelConfig& /*model*/) {
  if (std::erase_if(files, [](const auto& file) { return file.first.starts_with("mtp."); }) > 0)
    note("the tensors mtp.* of the model's multi-token prediction are not loaded");
}

}  // namespace

HuggingFaceType qwen3_next_type() {
  return {.name = "qwen3_next",
          .architecture = "Qwen3NextForCausalLM",
          .body_prefix = "model.",
          .keys = qwen3_next_keys(),
          .read = read_qwen3_next,
          .write = write_qwen3_next,
          .map = map_qwen3_next,
          .suits = [](const ModelConfig& model) { return model.delta_net.is_enabled; },
          .has_zero_centered_norms = true,
          .read_tensor_list = skip_multi_token_prediction};
}

}  // namespace megalith::gpt
