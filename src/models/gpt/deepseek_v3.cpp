// The Hugging Face type `deepseek_v3`: latent attention, experts with sigmoid scores and a bias,
// and multi-token prediction, whose layers are numbered on from the model's last.
#include <algorithm>

#include "models/gpt/decoder_type.h"
#include "models/gpt/hugging_face.h"
#include "models/gpt/hugging_face_experts.h"

namespace megalith::gpt {
namespace {

constexpr DecoderDefaults kDeepSeek{.layers = 61,
                                    .hidden = 7168,
                                    .heads = 128,
                                    .mlp_width = 18432,
                                    .vocabulary = 129280,
                                    .max_positions = 4096};

int64_t size_or_zero(const ConfigFields& config, const char* key, int64_t usual) {
  return config.number(key, static_cast<double>(usual)) == 0
             ? 0
             : config.size(key, std::max<int64_t>(usual, 1));
}

/// A missing key is true, but transformers takes null for false.
bool is_true_by_default(const ConfigFields& config, const char* key) {
  return !config.is_null(key) && config.flag(key, true);
}

/// The published folders name DeepSeek's own code, which computes what transformers does.
void read_deepseek_code(const ConfigFields& config) {
  const Json classes = config.object("auto_map");
  const std::string own = "modeling_deepseek.DeepseekV3ForCausalLM";
  if (!ConfigFields(classes).word("AutoModelForCausalLM", own).ends_with(own))
    config.unsupported("auto_map", own);
  config.only("scoring_func", "sigmoid");
  config.only("topk_method", "noaux_tc");
  config.only("moe_layer_freq", 1);
  config.harmless({"ep_size", "output_router_logits"});
}

void read_latent_attention(const ConfigFields& config, ModelConfig& model) {
  nn::AttentionSettings& attention = model.attention;
  nn::LatentSettings& latent = attention.latent;
  latent.is_used = true;
  if (!config.is_null("q_lora_rank")) latent.query_rank = config.size("q_lora_rank", 1536);
  latent.exports_interleaved = is_true_by_default(config, "rope_interleave");
  config.only("head_dim", latent.rotary_size);
  config.only("qk_head_dim", latent.key_size());

  const int64_t heads = attention.heads.queries;
  if (config.size("num_key_value_heads", heads) < heads)
    config.unsupported("num_key_value_heads", "one for each attention head");
  attention.heads = {heads, heads, latent.key_size()};
  attention.has_qk_norm = true;
  read_attention_bias(config, model);
  attention.rotary = read_rotary(config, model.max_positions,
                                 {.base = config.number("rope_theta", kDeepSeek.rotary_base)});
  if (attention.rotary.fraction != 1)
    refuse("partial_rotary_factor is {}, and only 1 is supported", attention.rotary.fraction);
}

void read_deepseek_experts(const ConfigFields& config, ModelConfig& model) {
  nn::MoeSettings experts = model.experts;
  const int64_t dense = size_or_zero(config, "first_k_dense_replace", 3);
  const int64_t count = config.size("num_local_experts", config.size("n_routed_experts", 256));
  experts.top_k = config.size("num_experts_per_tok", 8);
  experts.width = config.size("moe_intermediate_size", 2048);
  experts.shared_width = experts.width * config.size("n_shared_experts", 1);
  experts.is_dropless = true;
  experts.router = {.score = ScoreFunction::kSigmoid,
                    .groups = config.size("n_group", 8),
                    .top_groups = config.size("topk_group", 4)};
  experts.normalises = is_true_by_default(config, "norm_topk_prob");
  experts.scale = config.number("routed_scaling_factor", 2.5);
  experts.has_expert_bias = true;
  experts.balance_weight = config.number("aux_loss_alpha", 0);
  if (config.flag("seq_aux", true)) experts.balance = nn::BalanceScope::kSequence;
  if (dense >= model.layers) return;
  if (count < 2 * experts.router.groups) {
    refuse("n_group (--moe-router-num-groups) {} must leave two of the {} experts for each group",
           experts.router.groups, count);
  }
  experts.counts.assign(dense, 1);
  experts.counts.resize(model.layers, count);
  model.experts = experts;
}

void read_deepseek(const ConfigFields& config, ModelConfig& model) {
  read_deepseek_code(config);
  read_decoder_basics(config, model, kDeepSeek);
  read_swiglu(config, model);
  read_latent_attention(config, model);
  read_deepseek_experts(config, model);
  model.mtp.layers =
      size_or_zero(config, "num_nextn_predict_layers", size_or_zero(config, "num_mtp_layers", 1));
}

/// transformers saves `num_nextn_predict_layers`, but not the tensors of those layers.
void drop_absent_mtp_layers(WeightFiles& files, ModelConfig& model) {
  const std::string first = fmt::format("layers.{}.", model.layers);
  const auto is_of_mtp = [&](const auto& file) {
    return file.first.find(first) != std::string::npos;
  };
  if (model.mtp.layers == 0 || std::ranges::any_of(files, is_of_mtp)) return;
  note(
      "the folder has no tensors for num_nextn_predict_layers {}, so the model loads without "
      "multi-token prediction",
      model.mtp.layers);
  model.mtp.layers = 0;
}

Json write_deepseek_experts(const ModelConfig& model) {
  const nn::MoeSettings& experts = model.experts;
  if (!experts.any()) return {{"first_k_dense_replace", model.layers + model.mtp.layers}};
  const int64_t width = experts.width_beside(model.mlp);
  Json config = {{"first_k_dense_replace", model.layers - std::ssize(experts.sparse_counts())},
                 {"n_routed_experts", std::ranges::max(experts.counts)},
                 {"num_experts_per_tok", experts.top_k},
                 {"moe_intermediate_size", width},
                 {"n_shared_experts", std::max<int64_t>(experts.shared_width / width, 1)},
                 {"n_group", experts.router.groups},
                 {"topk_group", experts.router.top_groups},
                 {"norm_topk_prob", experts.normalises},
                 {"routed_scaling_factor", experts.scale},
                 // Only DeepSeek's code and inference engines read these.
                 {"scoring_func", "sigmoid"},
                 {"topk_method", "noaux_tc"},
                 {"moe_layer_freq", 1}};
  if (experts.balance_weight > 0 && experts.balance != nn::BalanceScope::kNone) {
    config["aux_loss_alpha"] = experts.balance_weight;
    config["seq_aux"] = experts.balance == nn::BalanceScope::kSequence;
  }
  return config;
}

Json write_deepseek(const ModelConfig& model) {
  const nn::LatentSettings& latent = model.attention.latent;
  Json config = write_decoder(model);
  config.erase("head_dim");
  config["q_lora_rank"] = latent.query_rank ? Json(*latent.query_rank) : Json();
  config["rope_interleave"] = latent.exports_interleaved;
  config["num_nextn_predict_layers"] = model.mtp.layers;
  config.update(write_attention_bias(model));
  config.update(write_deepseek_experts(model));
  return config;
}

/// Maps a run of a matrix's rows at a time, for a matrix whose rows we keep in another order.
class RowMap {
 public:
  RowMap(MappedTensor& tensor, bool is_interleaved)
      : tensor_(tensor), whole_(tensor.parts.at(0)), is_interleaved_(is_interleaved) {
    tensor.parts.clear();
  }

  /// The rows of a bias are its columns.
  void plain(int64_t ours, int64_t theirs, int64_t count) const {
    TensorPart& part = tensor_.parts.emplace_back(whole_);
    if (tensor_.extents.size() == 1) {
      part.box = {0, ours, {1, count}};
      part.column = theirs;
    } else {
      part.box = {ours, 0, {count, whole_.shape.columns}};
      part.row = theirs;
    }
  }

  /// Our RoPE pairs the first half of the channels with the second, and theirs may pair neighbours.
  void rotary(int64_t ours, int64_t theirs, int64_t count) const {
    if (!is_interleaved_) return plain(ours, theirs, count);
    for (int64_t i = 0; i < count; ++i) plain(ours + i % 2 * (count / 2) + i / 2, theirs + i, 1);
  }

 private:
  MappedTensor& tensor_;
  TensorPart whole_;
  bool is_interleaved_;
};

void map_latent_attention(const TensorMap& block) {
  const ModelConfig& model = block.model;
  const nn::LatentSettings& latent = model.attention.latent;
  const int64_t heads = model.attention.heads.queries;
  const bool has_biases = block.has_qkv_biases();
  const TensorMap attention = block.within("attention.", "self_attn.");
  if (const std::optional<int64_t> rank = latent.query_rank) {
    attention.linear("query_down", model.hidden, {{"q_a_proj", *rank}}, has_biases);
    attention.norm("query_norm", "q_a_layernorm", *rank);
  }
  const int64_t size = latent.key_size();
  const RowMap queries(
      attention.matrix("query_up.weight", latent.query_rank ? "q_b_proj" : "q_proj",
                       {heads * size, latent.query_rank.value_or(model.hidden)}),
      latent.exports_interleaved);
  for (int64_t head = 0; head < heads * size; head += size) {
    queries.rotary(head, head + latent.plain_size, latent.rotary_size);
    queries.plain(head + latent.rotary_size, head, latent.plain_size);
  }

  const int64_t rank = latent.key_value_rank;
  const size_t first = block.tensors.size();
  attention.linear("key_value_down", model.hidden,
                   {{"kv_a_proj_with_mqa", rank + latent.rotary_size}}, has_biases);
  for (MappedTensor& weight_or_bias : std::span(block.tensors).subspan(first)) {
    const RowMap keys(weight_or_bias, latent.exports_interleaved);
    keys.plain(0, 0, rank);
    keys.rotary(rank, rank, latent.rotary_size);
  }
  attention.norm("key_value_norm", "kv_a_layernorm", rank);
  attention.matrix("key_value_up.weight", "kv_b_proj",
                   {heads * (latent.plain_size + latent.value_size), rank});
  attention.linear("output", heads * latent.value_size, {{"o_proj", model.hidden}},
                   model.attention.has_output_bias);
}

void map_deepseek(const TensorMap& root) {
  const ModelConfig& model = root.model;
  const auto map_block = [&](const TensorMap& block, int64_t index) {
    map_latent_attention(block);
    map_feed_forward(block, model.experts.count_in(index), "shared_experts");
  };
  map_decoder(root, map_block);
  for (int64_t k = 0; k < model.mtp.layers; ++k) {
    const TensorMap layer =
        root.within(fmt::format("mtp.{}.", k), fmt::format("model.layers.{}.", model.layers + k));
    layer.norm("embedding_norm", "enorm");
    layer.norm("hidden_norm", "hnorm");
    layer.matrix("projection.weight", "eh_proj", {model.hidden, 2 * model.hidden});
    layer.norm("attention_norm", "input_layernorm");
    layer.norm("mlp_norm", "post_attention_layernorm");
    map_block(layer, model.layers - 1);
    layer.norm("final_norm", "shared_head.norm");
    // The embedding and the head are the first tensors.
    root.tensors.front().copies.push_back(layer.theirs + "embed_tokens.weight");
    root.tensors.at(model.vocabulary.is_tied ? 0 : 1)
        .copies.push_back(layer.theirs + "shared_head.head.weight");
  }
}

}  // namespace

HuggingFaceType deepseek_v3_type() {
  std::vector<ConfigKey> keys = decoder_keys(kDeepSeek);
  keys.insert(keys.end(), {{"kv_lora_rank", "latent/key_value_rank", 512},
                           {"qk_nope_head_dim", "latent/plain_size", 128},
                           {"qk_rope_head_dim", "latent/rotary_size", 64},
                           {"v_head_dim", "latent/value_size", 128}});
  return {.name = "deepseek_v3",
          .architecture = "DeepseekV3ForCausalLM",
          .body_prefix = "model.",
          .keys = keys,
          .read = read_deepseek,
          .write = write_deepseek,
          .map = map_deepseek,
          .suits = [](const ModelConfig& model) { return model.attention.latent.is_used; },
          .read_tensor_list = drop_absent_mtp_layers};
}

}  // namespace megalith::gpt
