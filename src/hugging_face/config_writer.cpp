// The writing half of config.h.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "hugging_face/activation_names.h"
#include "hugging_face/config.h"

namespace megalith {
namespace {

struct Obstacle {
  bool is_present;
  std::string_view words;
};

void refuse_obstacles(std::string_view rule, std::initializer_list<Obstacle> obstacles) {
  std::vector<std::string_view> present;
  for (const Obstacle& obstacle : obstacles) {
    if (obstacle.is_present) present.push_back(obstacle.words);
  }
  if (present.empty()) return;
  refuse("Hugging Face cannot express this model: {}, which has no {}", rule,
         fmt::join(present, " and no "));
}

Json gpt2_config(const ModelSettings& settings) {
  const Heads& heads = settings.heads;
  refuse_obstacles(
      "without rotary positions it would be a gpt2",
      {{settings.norm != NormKind::kLayer, "RMSNorm (--normalization rmsnorm)"},
       {settings.activation == Activation::kSwiglu, "SwiGLU (--swiglu)"},
       {heads.key_values != heads.queries, "grouped heads (--num-key-value-heads)"},
       {heads.query_width() != settings.hidden, "head size of its own (--kv-channels)"}});
  const auto* activation =
      std::ranges::find(kActivationNames, settings.activation, &ActivationName::activation);
  return {{"model_type", "gpt2"},
          {"architectures", {"GPT2LMHeadModel"}},
          {"n_layer", settings.layers},
          {"n_embd", settings.hidden},
          {"n_head", heads.queries},
          {"n_inner", settings.mlp_width},
          {"n_positions", settings.max_positions},
          {"layer_norm_epsilon", settings.norm_epsilon},
          {"activation_function", activation->name},
          {"embd_pdrop", settings.hidden_dropout},
          {"resid_pdrop", settings.hidden_dropout},
          {"attn_pdrop", settings.attention_dropout}};
}

Json llama_config(const ModelSettings& settings) {
  const Heads& heads = settings.heads;
  refuse_obstacles(
      "with rotary positions it would be a llama",
      {{settings.norm != NormKind::kRms, "LayerNorm (it needs --normalization rmsnorm)"},
       {settings.activation != Activation::kSwiglu, "MLP without a gate (it needs --swiglu)"},
       {2 * settings.rotary.pairs(heads.size) != heads.size,
        "channels that do not turn (--rotary-percent, or an odd head size)"},
       {settings.hidden % heads.queries != 0,
        "--hidden-size that --num-attention-heads does not divide"}});
  Json config = {{"model_type", "llama"},
                 {"architectures", {"LlamaForCausalLM"}},
                 {"num_hidden_layers", settings.layers},
                 {"hidden_size", settings.hidden},
                 {"num_attention_heads", heads.queries},
                 {"num_key_value_heads", heads.key_values},
                 {"head_dim", heads.size},
                 {"intermediate_size", settings.mlp_width},
                 {"max_position_embeddings", settings.max_positions},
                 {"rope_theta", settings.rotary.base},
                 {"rms_norm_eps", settings.norm_epsilon},
                 {"hidden_act", "silu"},
                 {"attention_bias", settings.has_biases},
                 {"mlp_bias", settings.has_biases},
                 {"attention_dropout", settings.attention_dropout}};
  if (const auto& scaling = settings.rotary.scaling) {
    config["rope_scaling"] = {{"rope_type", "llama3"},
                              {"factor", scaling->factor},
                              {"low_freq_factor", scaling->low_frequency_factor},
                              {"high_freq_factor", scaling->high_frequency_factor},
                              {"original_max_position_embeddings", scaling->original_positions}};
  }
  return config;
}

std::string_view torch_name(DType type) {
  if (type == DType::kBF16) return "bfloat16";
  return type == DType::kF16 ? "float16" : "float32";
}

}  // namespace

Json make_model_config(const ModelSettings& settings, const DocumentMarks& marks, DType type) {
  Json config = is_llama(settings) ? llama_config(settings) : gpt2_config(settings);
  config["vocab_size"] = settings.vocabulary;
  config["tie_word_embeddings"] = settings.is_tied;
  config["initializer_range"] = std::min(settings.start_deviation, 1.0);  // LlamaConfig's limit.
  config["dtype"] = config["torch_dtype"] = torch_name(type);
  config.update(make_generation_config(marks));
  return config;
}

Json make_generation_config(const DocumentMarks& marks) {
  // Null rather than absent, which would mean the ids of the published models.
  Json config = {{"bos_token_id", nullptr}, {"eos_token_id", nullptr}};
  if (marks.bos) config["bos_token_id"] = *marks.bos;
  if (marks.eods.size() == 1) config["eos_token_id"] = marks.eods[0];
  if (marks.eods.size() > 1) config["eos_token_id"] = marks.eods;
  return config;
}

}  // namespace megalith
