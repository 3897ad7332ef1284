#include "models/mup.h"

#include "device/dry_device.h"
#include "models/registry.h"

namespace megalith {
namespace {

/// Scales a parameter by the multipliers that belong in it. A factor on a norm's result goes into
/// both its gain and its bias.
void fold_into(const ParameterSpec& spec, const ModelConfig& model, TensorSource& weights) {
  const std::string& name = spec.name;
  const Box whole{0, 0, spec.placement.global};
  const auto fold_into_norm = [&](const std::string& norm, double factor) {
    if (name.ends_with(norm + ".bias")) weights.rescale(name, whole, factor);
    if (name.ends_with(norm + ".gain"))
      weights.rescale(name, whole, factor, model.norm.is_zero_centered ? 1 : 0);
  };

  const double of_embeddings = model.mup.embedding_multiplier;
  const double of_logits = model.mup.logit_factor(model.hidden);
  if (name.starts_with("embedding.") && spec.is_table) weights.rescale(name, whole, of_embeddings);
  if (name == "head.weight") weights.rescale(name, whole, of_logits);
  if (model.vocabulary.is_tied) fold_into_norm("final_norm", of_logits / of_embeddings);

  const Heads& heads = model.attention.heads;
  const double of_queries = model.mup.attention_factor(heads.size);
  if (model.attention.latent.is_used) {
    if (name.ends_with("attention.query_up.weight") || name.ends_with("attention.query_up.lora_b"))
      weights.rescale(name, whole, of_queries);
  } else if (model.attention.has_qk_norm) {
    fold_into_norm("attention.query_norm", of_queries);
  } else if (name.ends_with("attention.qkv.weight") || name.ends_with("attention.qkv.lora_b")) {
    weights.rescale(name, {0, 0, {heads.query_width(), whole.shape.columns}}, of_queries);
  } else if (name.ends_with("attention.qkv.bias")) {
    weights.rescale(name, {0, 0, {1, heads.query_width()}}, of_queries);
  }
}

}  // namespace

// clang-format off
void add_mup_fields(FieldTable& table, nn::MupSettings& mup) {
  const auto add = [&](const char* key, auto& member) -> Field& {
    return table.add(std::string("mup/") + key, member).stored_if(mup.is_on)
        .only_if(mup.is_on, "without --use-mup");
  };
  table.add("mup/is_on", mup.is_on).stored_if(mup.is_on)
      .toggle("--use-mup", true, "The maximal update parametrization (muP), under which a learning "
              "rate that was tuned on a narrow model suits a wide one.");
  add("base_hidden", mup.base_hidden).size()
      .flag("--mup-base-hidden-size", "The hidden size of that narrow model. Default: "
            "--hidden-size.");
  add("base_head_size", mup.base_head_size).above(0).at_most(1e6)
      .flag("--mup-base-head-dim", "The head size at which muP scales attention as usual. Default: "
            "1.");
  add("attention_power", mup.attention_power).at_least(0).at_most(2)
      .flag("--mup-attn-scale-power", "muP divides attention scores by this power of the head "
            "size. Default: 1.");
  add("embedding_multiplier", mup.embedding_multiplier).above(0).at_most(1e6)
      .flag("--mup-embedding-mult", "muP's factor on the embeddings. Default: 1.");
  add("output_multiplier", mup.output_multiplier).above(0).at_most(1e6)
      .flag("--mup-output-mult", "muP's factor on the logits. Default: the base hidden size over "
            "the model's.");
}
// clang-format on

ModelConfigPtr fold_mup(const ModelConfigPtr& config, TensorSource& weights) {
  if (!config->mup.is_on) return config;
  DryDevice device({});
  const Model model = build_model(device, *config, {.longest = 1});
  for (const Unit& unit : model.units) {
    for (const Parameter& parameter : unit.parameters()) {
      const ParameterSpec& spec = parameter.spec();
      weights.require(spec.name, spec.placement.global);
      fold_into(spec, *config, weights);
    }
  }
  std::unique_ptr<ModelConfig> plain = clone(*config);
  plain->mup = {};
  return plain;
}

}  // namespace megalith
