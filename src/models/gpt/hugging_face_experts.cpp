#include "models/gpt/hugging_face_experts.h"

#include <algorithm>

namespace megalith::gpt {
namespace {

/// Their loss is a mean over the layers with experts, and is top_k when the load is even.
double weight_per_aux_loss_coefficient(const nn::MoeSettings& experts) {
  const int64_t layers = std::ssize(experts.sparse_counts());
  return static_cast<double>(experts.top_k) / static_cast<double>(layers);
}

/// `router_aux_loss_coef` counts only with `output_router_logits`. Read the experts first.
void read_balance_loss(const ConfigFields& config, nn::MoeSettings& experts) {
  const double named = config.number("router_aux_loss_coef", 0.001);
  const double coefficient = config.flag("output_router_logits", false) ? named : 0;
  experts.balance_weight = coefficient * weight_per_aux_loss_coefficient(experts);
}

Json write_balance_loss(const nn::MoeSettings& experts) {
  return {
      {"router_aux_loss_coef", experts.balance_weight / weight_per_aux_loss_coefficient(experts)}};
}

int64_t read_expert_count(const ConfigFields& config, int64_t usual) {
  const int64_t count = config.size("num_experts", config.size("num_local_experts", usual));
  if (count == 1) refuse("num_experts or num_local_experts must be at least 2");
  return count;
}

std::vector<int64_t> read_qwen_counts(const ConfigFields& config, int64_t layers, int64_t usual) {
  const int64_t count = read_expert_count(config, usual);
  const int64_t step = config.size("decoder_sparse_step", 1);
  const char* key = "mlp_only_layers";
  const Json dense = config.has(key) ? config.json().at(key) : Json::array();
  const auto is_whole = [](const Json& entry) { return entry.is_number_integer(); };
  if (!dense.is_array() || !std::all_of(dense.begin(), dense.end(), is_whole))
    config.unsupported(key, "a list of layers");
  std::vector<int64_t> counts(layers, 1);
  for (int64_t i = step - 1; i < layers; i += step) counts[i] = count;
  for (const int64_t i : config.ids(key, layers)) counts[i] = 1;
  if (std::ranges::count(counts, 1) == layers)
    refuse("decoder_sparse_step and mlp_only_layers leave no layer with experts");
  return counts;
}

}  // namespace

void read_experts_in_every_layer(const ConfigFields& config, ModelConfig& model, int64_t count,
                                 int64_t top_k) {
  nn::MoeSettings& experts = model.experts;
  experts.counts.assign(model.layers, read_expert_count(config, count));
  experts.top_k = config.size("num_experts_per_tok", top_k);
  experts.is_dropless = true;
  read_balance_loss(config, experts);
}

Json write_experts_in_every_layer(const ModelConfig& model) {
  const nn::MoeSettings& experts = model.experts;
  Json config = write_balance_loss(experts);
  config.update({{"num_local_experts", std::ranges::max(experts.counts)},
                 {"num_experts_per_tok", experts.top_k},
                 {"intermediate_size", experts.width_beside(model.mlp)}});
  return config;
}

void read_qwen_experts(const ConfigFields& config, ModelConfig& model, const QwenExperts& usual) {
  nn::MoeSettings& experts = model.experts;
  experts.counts = read_qwen_counts(config, model.layers, usual.count);
  experts.top_k = config.size("num_experts_per_tok", usual.top_k);
  experts.width = config.size("moe_intermediate_size", usual.width);
  experts.is_dropless = true;
  experts.normalises = config.flag("norm_topk_prob", usual.normalises);
  experts.has_shared_gate = usual.shared_width > 0;
  if (experts.has_shared_gate)
    experts.shared_width = config.size("shared_expert_intermediate_size", usual.shared_width);
  read_balance_loss(config, experts);
}

Json write_qwen_experts(const ModelConfig& model, const QwenExperts& usual) {
  const nn::MoeSettings& experts = model.experts;
  if (!experts.any()) return Json::object();
  Json dense = Json::array();
  for (int64_t i = 0; i < model.layers; ++i) {
    if (experts.count_in(i) == 1) dense.push_back(i);
  }
  Json config = {{"num_experts", std::ranges::max(experts.counts)},
                 {"num_experts_per_tok", experts.top_k},
                 {"moe_intermediate_size", experts.width_beside(model.mlp)},
                 {"norm_topk_prob", experts.normalises},
                 {"decoder_sparse_step", 1},
                 {"mlp_only_layers", dense}};
  if (usual.shared_width > 0 && experts.shared_width > 0)
    config["shared_expert_intermediate_size"] = experts.shared_width;
  config.update(write_balance_loss(experts));
  return config;
}

void map_feed_forward(const TensorMap& block, int64_t count, const std::string& shared_module) {
  const nn::MoeSettings& experts = block.model.experts;
  const TensorMap mlp = block.within("", "mlp.");
  const auto map_gated_mlp = [](const TensorMap& module, int64_t width) {
    module.mlp({"gate_proj", "up_proj"}, "down_proj", width);
  };
  if (count == 1) return map_gated_mlp(mlp, block.model.mlp.width);
  mlp.table("router.weight", "gate", count);
  if (experts.has_expert_bias)
    mlp.vector("router.expert_bias", "gate.e_score_correction_bias", count).is_fp32 = true;
  for (int64_t i = 0; i < count; ++i) {
    const std::string expert = fmt::format("experts.{}.", i);
    map_gated_mlp(mlp.within(expert, expert), experts.width_beside(block.model.mlp));
  }
  if (experts.shared_width > 0)
    map_gated_mlp(mlp.within("shared.", shared_module + "."), experts.shared_width);
  if (experts.has_shared_gate) mlp.table("shared.gate.weight", "shared_expert_gate", 1);
}

}  // namespace megalith::gpt
