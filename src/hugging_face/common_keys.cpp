#include "hugging_face/common_keys.h"

#include <nlohmann/json.hpp>

#include "hugging_face/export_folder.h"
#include "hugging_face/generation_config.h"

namespace megalith {
namespace {

/// Private notes such as `_name_or_path`, the version of the tool that saved it, and special ids.
bool is_note_or_special_id(std::string_view key) {
  return key.starts_with('_') || key.ends_with("_version") || key.ends_with("_token_id");
}

}  // namespace

void read_common_keys(const ConfigFields& config, bool is_encoder_decoder) {
  config.only("is_encoder_decoder", is_encoder_decoder);
  config.only("add_cross_attention", false);
  config.only("tie_encoder_decoder", false);
  config.only("pruned_heads", Json::object());
  for (const auto& [key, value] : config.json().items()) {
    if (is_note_or_special_id(key) || is_generation_key(key)) config.harmless({key});
  }
  // Where the model came from. The tensors tell their type and the model's heads.
  config.harmless({"architectures", "dtype", "torch_dtype", "name_or_path", "model_name",
                   "unsloth_fixed", kExportedFilesKey});
  // How transformers runs it, and what a call returns.
  config.harmless({"attn_implementation", "experts_implementation", "cache_implementation",
                   "chunk_size_feed_forward", "gradient_checkpointing", "use_cache", "output_past",
                   "output_attentions", "output_hidden_states", "return_dict", "torchscript",
                   "use_bfloat16", "tf_legacy_loss", "transformers.js_config"});
  // Heads for classification, which are refused by their tensors.
  config.harmless({"classifier_dropout", "finetuning_task", "id2label", "label2id", "num_labels",
                   "problem_type"});
  // Text, and its pipelines.
  config.harmless({"eos_token_ids", "force_bos_token_to_be_generated", "model_max_length", "prefix",
                   "task_specific_params", "tokenizer_class", "tokenizer_padding_side"});
  // Any entry names code of the model's own.
  if (config.json().value("auto_map", Json()).empty()) config.harmless({"auto_map"});
}

}  // namespace megalith
