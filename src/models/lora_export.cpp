#include "models/lora_export.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "base/error.h"
#include "device/dry_device.h"
#include "models/registry.h"

namespace megalith {
namespace {

constexpr std::string_view kWeightSuffix = ".weight";

/// The adapters of one of our linear layers, as a checkpoint holds them.
struct StoredAdapters {
  ParameterSpec a;
  ParameterSpec b;
  std::vector<int64_t> outputs;  ///< Of each pair.

  /// The part of A that belongs to an output.
  Box a_of(int64_t output) const {
    const int64_t rank = b.placement.global.columns;
    int64_t pair = 0;
    while (output >= outputs[pair]) output -= outputs[pair++];
    return {pair * rank, 0, {rank, a.placement.global.columns}};
  }

  Box b_of(const Box& weight) const {
    return {weight.row, 0, {weight.shape.rows, b.placement.global.columns}};
  }
};

/// All adapters of a model, by the names of the weights that they adapt.
std::map<std::string, StoredAdapters> stored_adapters(const ModelConfig& config) {
  DryDevice device({});
  const Model model = build_model(device, config, {.longest = 1});
  std::map<std::string, StoredAdapters> found;
  for (const auto& [weight, lora] : model.adapted_weights)
    found[weight->spec().name] = {lora->a->spec(), lora->b->spec(), lora->outputs};
  return found;
}

void add_lora_product(const TensorSource& source, const StoredAdapters& adapters, float scale,
                      const Box& box, float* out) {
  const auto [rows, columns] = box.shape;
  const int64_t rank = adapters.b.placement.global.columns;
  std::vector<float> a(adapters.a.placement.global.rows * columns);
  std::vector<float> b(rows * rank);
  source.read(adapters.a.name, {0, box.column, {adapters.a.placement.global.rows, columns}},
              a.data());
  source.read(adapters.b.name, adapters.b_of(box), b.data());
  std::vector<float> product(columns);
  for (int64_t i = 0; i < rows; ++i) {
    std::ranges::fill(product, 0.0F);
    const float* a_row = &a[adapters.a_of(box.row + i).row * columns];
    for (int64_t k = 0; k < rank; ++k, a_row += columns) {
      const float factor = b[i * rank + k];
      for (int64_t j = 0; j < columns; ++j) product[j] += factor * a_row[j];
    }
    for (int64_t j = 0; j < columns; ++j) out[i * columns + j] += scale * product[j];
  }
}

/// Adds PEFT's A and B of one module. B's rows are in the order of that module's outputs.
void map_lora_pair(const MappedTensor& weight, const std::string& module,
                   const std::map<std::string, StoredAdapters>& all,
                   std::vector<MappedTensor>& tensors) {
  const TensorPart& first = weight.parts.front();
  const StoredAdapters& of_first = all.at(first.name);
  const Box a = of_first.a_of(first.box.row);
  const std::string prefix = "base_model.model." + module;
  tensors.push_back({prefix + ".lora_A.weight",
                     {a.shape.rows, a.shape.columns},
                     {{of_first.a.name, of_first.a.placement.global, a}}});
  MappedTensor b{prefix + ".lora_B.weight",
                 {weight.extents[first.is_transposed ? 1 : 0], a.shape.rows}};
  for (const TensorPart& part : weight.parts) {
    const StoredAdapters& adapters = all.at(part.name);
    if (adapters.a.name != of_first.a.name || adapters.a_of(part.box.row) != a ||
        adapters.a_of(part.box.row + part.box.shape.rows - 1) != a)
      refuse("--adapter cannot write {}, which has several adapters here; leave it out", module);
    b.parts.push_back({adapters.b.name, adapters.b.placement.global, adapters.b_of(part.box),
                       part.is_transposed ? part.column : part.row});
  }
  tensors.push_back(std::move(b));
}

std::string last_name_of(const std::string& module) { return module.substr(module.rfind('.') + 1); }

/// PEFT matches the ends of modules' names. The last name is enough unless another module has it.
std::set<std::string> target_modules(const std::vector<std::string>& adapted,
                                     const std::set<std::string>& other_names) {
  std::set<std::string> targets;
  for (const std::string& module : adapted)
    targets.insert(other_names.contains(last_name_of(module)) ? module : last_name_of(module));
  return targets;
}

Json peft_task_type(Objective objective) {
  if (packs_documents(objective)) return "CAUSAL_LM";
  return has_source(objective) ? Json("SEQ_2_SEQ_LM") : Json();
}

}  // namespace

void merge_lora(const ModelConfig& config, TensorSource& weights) {
  if (!config.lora.is_on()) return;
  const auto source = std::make_shared<const TensorSource>(weights);
  const auto scale = static_cast<float>(config.lora.scale());
  for (const auto& [name, adapters] : stored_adapters(config)) {
    const Shape a = adapters.a.placement.global;
    const Shape b = adapters.b.placement.global;
    weights.require(adapters.a.name, a);
    weights.require(adapters.b.name, b);
    weights.require(name, {b.rows, a.columns});
    weights.add_term(name, [source, own = adapters, scale](const Box& box, float* out) {
      add_lora_product(*source, own, scale, box, out);
    });
  }
}

PeftAdapter to_peft_adapter(const ModelConfig& config, std::span<const MappedTensor> base_tensors) {
  const nn::LoraSettings& lora = config.lora;
  if (!lora.is_on()) refuse("--adapter needs a model that was trained with --lora-rank");
  if (lora.has_changed_base) {
    refuse(
        "--adapter would lose what changed beside the adapters, through --param-group or RoPE's "
        "flags; leave it out to export the merged model");
  }
  const std::map<std::string, StoredAdapters> all = stored_adapters(config);
  std::vector<MappedTensor> tensors;
  std::vector<std::string> adapted;
  std::set<std::string> other_names;
  bool is_transposed = false;
  bool has_mtp = false;
  for (const MappedTensor& tensor : base_tensors) {
    if (!tensor.key.ends_with(kWeightSuffix) || tensor.parts.empty()) continue;
    const std::string module = tensor.key.substr(0, tensor.key.size() - kWeightSuffix.size());
    const TensorPart& first = tensor.parts.front();
    const bool is_of_mtp = first.name.starts_with("mtp.");
    has_mtp |= is_of_mtp;
    if (!all.contains(first.name) || is_of_mtp) {
      other_names.insert(last_name_of(module));
      continue;
    }
    map_lora_pair(tensor, module, all, tensors);
    adapted.push_back(module);
    is_transposed = first.is_transposed;
  }
  if (has_mtp) {
    note(
        "transformers runs no multi-token prediction, so the adapters of those layers are left "
        "out; an export without --adapter keeps them");
  }
  Json json = {{"peft_type", "LORA"},
               {"task_type", peft_task_type(config.task().objective)},
               {"base_model_name_or_path", lora.base.empty() ? Json() : Json(lora.base)},
               {"r", lora.rank},
               {"lora_alpha", lora.alpha.value_or(lora.rank)},
               {"lora_dropout", 0.0},
               {"bias", "none"},
               {"fan_in_fan_out", is_transposed},
               {"inference_mode", true},
               {"target_modules", target_modules(adapted, other_names)}};
  // Other loaders take a whole number.
  if (const double alpha = json["lora_alpha"]; alpha == std::floor(alpha))
    json["lora_alpha"] = static_cast<int64_t>(alpha);
  return {std::make_shared<const Json>(std::move(json)), std::move(tensors)};
}

}  // namespace megalith
