#include "hugging_face/config_fields.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "hugging_face/export_folder.h"
#include "hugging_face/generation_config.h"

namespace megalith {
namespace {

struct ActivationName {
  std::string_view name;
  Activation activation;
};

/// The first name of each is the one that is written.
constexpr std::array kActivationNames = {
    ActivationName{"gelu", Activation::kGeluErf},
    ActivationName{"gelu_python", Activation::kGeluErf},
    ActivationName{"gelu_new", Activation::kGeluTanh},
    ActivationName{"gelu_pytorch_tanh", Activation::kGeluTanh},
    ActivationName{"gelu_python_tanh", Activation::kGeluTanh},
    ActivationName{"gelu_fast", Activation::kGeluTanh},
    ActivationName{"gelu_accurate", Activation::kGeluTanh},
    ActivationName{"relu", Activation::kRelu},
    ActivationName{"relu2", Activation::kSquaredRelu},
};

/// Private notes such as `_name_or_path`, the version of the tool that saved it, and special ids.
bool is_note_or_special_id(std::string_view key) {
  return key.starts_with('_') || key.ends_with("_version") || key.ends_with("_token_id");
}

}  // namespace

bool ConfigFields::has(const char* key) const { return !is_null(key) && object_.contains(key); }

bool ConfigFields::is_null(const char* key) const {
  known_keys_.insert(key);
  return object_.contains(key) && object_.at(key).is_null();
}

template <class Value>
Value ConfigFields::get(const char* key, Value fallback) const {
  if (!has(key)) return fallback;
  try {
    return object_.at(key).get<Value>();
  } catch (const Json::exception&) {
    refuse("{} must be a {}, not {}", key, Json(fallback).type_name(), text(key));
  }
}

bool ConfigFields::flag(const char* key, bool fallback) const { return get(key, fallback); }

double ConfigFields::number(const char* key, double fallback) const { return get(key, fallback); }

std::string ConfigFields::word(const char* key, const std::string& fallback) const {
  return get(key, fallback);
}

int64_t ConfigFields::size(const char* key, int64_t fallback) const {
  const double value = number(key, static_cast<double>(fallback));
  if (value < 1 || value > INT32_MAX || value != static_cast<int32_t>(value)) {
    refuse("{} must be a whole number from 1 to {}, not {}", key, INT32_MAX, value);
  }
  return static_cast<int64_t>(value);
}

Activation ConfigFields::activation(const char* key, const std::string& fallback) const {
  const auto* found =
      std::ranges::find(kActivationNames, word(key, fallback), &ActivationName::name);
  if (found == kActivationNames.end()) unsupported(key, "gelu, gelu_new, relu or relu2");
  return found->activation;
}

Json ConfigFields::object(const char* key) const {
  if (has(key) && !object_.at(key).is_object()) unsupported(key, "an object");
  return get(key, Json::object());
}

std::vector<int32_t> ConfigFields::ids(const char* key, int64_t vocabulary) const {
  std::vector<int32_t> known;
  if (!has(key)) return known;
  for (const Json& id : object_.at(key)) {
    if (id.is_number() && id >= 0 && id < vocabulary && id == id.get<int32_t>())
      known.push_back(id);
  }
  return known;
}

std::optional<int64_t> ConfigFields::padding_id(std::optional<int64_t> fallback) const {
  if (!object_.contains("pad_token_id")) return fallback;
  const std::vector<int32_t> found = ids("pad_token_id", INT32_MAX);
  return found.empty() ? std::nullopt : std::optional<int64_t>(found.front());
}

void ConfigFields::only(const char* key, const Json& value) const {
  if (has(key) && object_.at(key) != value) unsupported(key, to_json_line(value));
}

void ConfigFields::harmless(std::initializer_list<std::string_view> keys) const {
  for (const std::string_view key : keys) known_keys_.emplace(key);
}

void ConfigFields::refuse_unknown_keys(std::string_view owner) const {
  std::vector<std::string> unknown;
  for (const auto& [key, value] : object_.items()) {
    if (!value.is_null() && !known_keys_.contains(key)) unknown.push_back(key);
  }
  if (unknown.empty()) return;
  refuse(
      "unknown key for {}: {:.300}. It may change what the model computes; if it does not, remove "
      "it from the file",
      owner, fmt::to_string(fmt::join(unknown, ", ")));
}

void ConfigFields::unsupported(const char* key, std::string_view supported) const {
  refuse("{} is {}, and only {} is supported", key, text(key), supported);
}

std::string ConfigFields::text(const char* key) const {
  return has(key) ? fmt::format("{:.60}", to_json_line(object_.at(key))) : "missing";
}

void ConfigFields::read_common_keys(bool is_encoder_decoder) const {
  only("is_encoder_decoder", is_encoder_decoder);
  only("add_cross_attention", false);
  only("tie_encoder_decoder", false);
  only("pruned_heads", Json::object());
  for (const auto& [key, value] : object_.items()) {
    if (is_note_or_special_id(key) || is_generation_key(key)) harmless({key});
  }
  // Where the model came from. The tensors tell their type and the model's heads.
  harmless({"architectures", "dtype", "torch_dtype", "name_or_path", "model_name", "unsloth_fixed",
            kExportedFilesKey});
  // How transformers runs it, and what a call returns.
  harmless({"attn_implementation", "experts_implementation", "cache_implementation",
            "chunk_size_feed_forward", "gradient_checkpointing", "use_cache", "output_past",
            "output_attentions", "output_hidden_states", "return_dict", "torchscript",
            "use_bfloat16", "tf_legacy_loss", "transformers.js_config"});
  // Heads for classification, which are refused by their tensors.
  harmless({"classifier_dropout", "finetuning_task", "id2label", "label2id", "num_labels",
            "problem_type"});
  // Text, and its pipelines.
  harmless({"eos_token_ids", "force_bos_token_to_be_generated", "model_max_length", "prefix",
            "task_specific_params", "tokenizer_class", "tokenizer_padding_side"});
  // Any entry names code of the model's own.
  if (object_.value("auto_map", Json()).empty()) harmless({"auto_map"});
}

std::string_view config_name(Activation activation) {
  const auto* found = std::ranges::find(kActivationNames, activation, &ActivationName::activation);
  return (found != kActivationNames.end() ? *found : kActivationNames.front()).name;
}

}  // namespace megalith
