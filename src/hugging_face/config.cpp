#include "hugging_face/config.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/files.h"
#include "hugging_face/common_keys.h"
#include "hugging_face/model_type.h"

namespace megalith {
namespace {

ModelSettings read_config(const Json& json) {
  const ConfigFields config(json);
  if (config.has("quantization_config"))
    refuse("it has a quantization_config; use the model's unquantized weights");
  const std::string name = config.word("model_type", "");
  std::vector<std::string_view> names;
  for (const ModelType& type : {gpt2_type(), llama_type(), bert_type(), t5_type(), bart_type()}) {
    if (std::ranges::count(type.names, name) > 0) {
      ModelSettings settings = type.read(config);
      read_common_keys(config, settings.has_two_stacks());
      config.refuse_unknown_keys(name);
      settings.check();
      return settings;
    }
    names.insert(names.end(), type.names.begin(), type.names.end());
  }
  config.unsupported("model_type", fmt::format("one of {}", fmt::join(names, ", ")));
}

/// Where a model differs from the one that its config describes. What zeros can stand for, and what
/// only training reads, does not count.
std::vector<std::string_view> differences(const ModelSettings& ours, const ModelSettings& theirs) {
  if (ours.form != theirs.form) return {"this form (it needs --model-form original)"};
  const bool is_gated = inputs_per_output(theirs.activation) > 1;
  const ExpertSettings& experts = ours.experts;
  const std::pair<bool, std::string_view> candidates[] = {
      {ours.norm != theirs.norm, ours.norm == NormKind::kRms
                                     ? "RMSNorm (--normalization rmsnorm)"
                                     : "LayerNorm (it needs --normalization rmsnorm)"},
      {ours.norm_epsilon != theirs.norm_epsilon, "choice of --layernorm-epsilon"},
      {ours.activation != theirs.activation,
       is_gated ? "MLP but SwiGLU (it needs --swiglu)"
                : "such activation (SwiGLU, or a GELU other than that of --no-bias-gelu-fusion)"},
      {ours.heads.key_values != theirs.heads.key_values, "grouped heads (--num-key-value-heads)"},
      {ours.heads.size != theirs.heads.size, "head size of its own (--kv-channels)"},
      {ours.positions == Positions::kRotary && theirs.positions != ours.positions,
       "rotary positions"},
      {ours.rotary.pairs(ours.heads.size) != theirs.rotary.pairs(ours.heads.size),
       "channels that do not turn (--rotary-percent)"},
      {ours.rotary.angles != RotaryAngles::kExact,
       "inexact rotary angles (train on, or convert again, with --rotary-angles exact)"},
      {ours.has_biases && !theirs.has_biases, "biases (it needs --disable-bias-linear)"},
      {ours.has_qkv_biases && !theirs.has_qkv_biases && !theirs.has_biases, "--add-qkv-bias"},
      {ours.has_head_norms != theirs.has_head_norms, "--qk-layernorm"},
      {ours.has_normed_residual, "--apply-residual-connection-post-layernorm"},
      {ours.window != theirs.window, "--sliding-window"},
      {experts.counts != theirs.experts.counts ||
           (experts.any() && (!experts.is_dropless || experts.is_residual)),
       "experts but Mixtral's (dropless, equally many in every block, and no MLP beside them)"}};
  std::vector<std::string_view> found;
  for (const auto& [differs, words] : candidates) {
    if (differs) found.push_back(words);
  }
  return found;
}

std::string_view torch_name(DType type) {
  if (type == DType::kBF16) return "bfloat16";
  return type == DType::kF16 ? "float16" : "float32";
}

}  // namespace

ModelSettings read_model_config(const Path& folder) {
  const Path path = folder / kModelConfigFile;
  const Json json = parse_json(read_settings_file(path), path.string());
  try {
    return read_config(json);
  } catch (const InputError& error) {
    refuse("{}: {}", path.string(), error.what());
  }
}

void check_dropout_is_built(const Path& folder) {
  const Path path = folder / kModelConfigFile;
  const Json json = parse_json(read_settings_file(path), path.string());
  const auto unbuilt_dropout = type_of(read_config(json)).unbuilt_dropout;
  if (unbuilt_dropout == nullptr) return;
  if (const std::string problem = unbuilt_dropout(ConfigFields(json)); !problem.empty()) {
    refuse("{}: {}; give --hidden-dropout to train with our dropout in place of the config's",
           path.string(), problem);
  }
}

Json make_model_config(const ModelSettings& settings, const DocumentMarks& marks, DType type) {
  try {
    Json config = type_of(settings).write(settings);
    config["vocab_size"] = settings.vocabulary;
    config["tie_word_embeddings"] = settings.is_tied;
    config["dtype"] = config["torch_dtype"] = torch_name(type);
    set_marks(config, marks);
    // Here the id also stops its embedding's gradient, which generation's padding must not do.
    if (settings.padding_id || settings.positions == Positions::kRotary)
      config["pad_token_id"] = settings.padding_id ? Json(*settings.padding_id) : Json();
    config.erase("forced_bos_token_id");  // transformers 5 takes it from the other file alone.
    if (const auto found = differences(settings, read_config(config)); !found.empty()) {
      refuse("it would be a {}, which has no {}", config["model_type"].get<std::string>(),
             fmt::join(found, " and no "));
    }
    return config;
  } catch (const InputError& error) {
    refuse("Hugging Face cannot express this model: {}", error.what());
  }
}

}  // namespace megalith
