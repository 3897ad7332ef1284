#include "models/lora.h"

#include <algorithm>

#include "models/hugging_face.h"
#include "models/registry.h"

namespace megalith {
namespace {

/// Whether one Hugging Face tensor holds the whole of a weight of ours whose name has this suffix.
bool is_fused_there(std::span<const MappedTensor> tensors, std::string_view suffix) {
  return std::ranges::any_of(tensors, [&](const MappedTensor& tensor) {
    if (tensor.parts.empty()) return false;
    const TensorPart& first = tensor.parts.front();
    if (!first.name.ends_with(suffix) || first.name.find(".experts.") != std::string::npos)
      return false;
    int64_t rows = 0;
    for (const TensorPart& part : tensor.parts)
      rows += part.name == first.name ? part.box.shape.rows : 0;
    return rows == first.shape.rows;
  });
}

}  // namespace

// clang-format off
void add_lora_fields(FieldTable& table, nn::LoraSettings& lora) {
  // A model that has no adapters can be given some.
  const auto add = [&](const char* key, auto& member) -> Field& {
    return table.add(std::string("lora/") + key, member).stored_if(lora.is_on())
        .changes(lora.is_on() ? Change::kNever : Change::kFreely);
  };
  add("rank", lora.rank).size(1 << 16).or_zero()
      .flag("--lora-rank", "Trains LoRA adapters of this rank on every projection of attention and "
            "the MLP, but not on routed experts, and freezes all else.");
  add("alpha", lora.alpha).above(0).at_most(1e6).only_if(lora.is_on(), "without --lora-rank")
      .flag("--lora-alpha", "The adapters' results are multiplied by this over the rank. Default: "
            "the rank.");
  add("fuses_qkv", lora.fuses_qkv);
  add("fuses_gate_and_up", lora.fuses_gate_and_up);
  add("base", lora.base).changes();
  add("has_changed_base", lora.has_changed_base).changes();
}
// clang-format on

ModelConfigPtr with_new_adapters(const ModelConfig& config, std::string base) {
  const std::vector<MappedTensor> tensors = map_tensors(config);
  std::unique_ptr<ModelConfig> model = clone(config);
  nn::LoraSettings& lora = model->lora;
  lora.alpha = lora.alpha.value_or(lora.rank);
  lora.fuses_qkv = is_fused_there(tensors, "attention.qkv.weight");
  lora.fuses_gate_and_up = is_fused_there(tensors, "mlp.up.weight");
  lora.base = std::move(base);
  if (config.experts.any()) {
    note(
        "--lora-rank adds no adapters to routed experts or their routers, which stay frozen unless "
        "--param-group trains them");
  }
  return model;
}

ModelConfigPtr with_changed_base(const ModelConfig& config) {
  std::unique_ptr<ModelConfig> model = clone(config);
  model->lora.has_changed_base = true;
  return model;
}

ModelConfigPtr without_lora(const ModelConfigPtr& config) {
  std::unique_ptr<ModelConfig> plain = clone(*config);
  plain->lora = {};
  return plain;
}

}  // namespace megalith
