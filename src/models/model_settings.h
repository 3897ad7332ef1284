// The architecture of a model of any family.
#pragma once

#include "base/json.h"
#include "kernels/activation.h"
#include "kernels/norm.h"
#include "models/expert_settings.h"
#include "ops/relative_bias.h"
#include "ops/rotary.h"

namespace megalith {

enum class Family { kGpt, kBert, kT5, kBart };

/// Megatron builds every family from GPT-2's parts. The papers differ: BERT and BART put a norm
/// after the embedding and after each sum, and T5 has relative positions and unscaled scores.
enum class Form { kMegatron, kOriginal };

enum class Positions { kLearned, kRotary, kNone, kRelative };

struct ModelSettings {
  Family family = Family::kGpt;
  Form form = Form::kMegatron;
  int64_t layers = 0;  ///< The encoder's, where there are two stacks.
  int64_t decoder_layers = 0;
  int64_t hidden = 0;
  Heads heads;
  int64_t mlp_width = 0;   ///< Of each branch, where there is a gate.
  int64_t vocabulary = 0;  ///< Without padding.
  int64_t max_positions = 0;
  Positions positions = Positions::kLearned;
  RotarySettings rotary;
  RelativeSettings relative;
  NormKind norm = NormKind::kLayer;
  double norm_epsilon = 1e-5;
  Activation activation = Activation::kGeluTanh;
  bool has_biases = true;            ///< In attention and the MLP; LayerNorm always has its own.
  bool is_tied = true;               ///< Whether the head is the word embedding.
  bool has_sentence_head = false;    ///< BERT's pooler, and its loss on pairs of sentences.
  int64_t token_types = 0;           ///< The rows of BERT's table of them.
  bool has_qkv_biases = false;       ///< Qwen2's, in a model without others.
  bool has_head_norms = false;       ///< Qwen3's, on each query and key.
  bool has_normed_residual = false;  ///< A branch is added to its norm's output, not to its input.
  bool scales_output = false;        ///< By 1 / sqrt(hidden) before the head, as the first T5 does.
  int64_t window = 0;  ///< The last tokens that a query sees, as in Mistral; 0 for all.
  ExpertSettings experts;

  // These do not change what a trained model computes.
  double hidden_dropout = 0.1;
  double attention_dropout = 0.1;
  double start_deviation = 0.02;
  bool shrinks_with_depth = true;  ///< Whether what writes to the stream starts smaller.
  int64_t vocabulary_multiple = 128;
  std::optional<int64_t> padding_id;  ///< As in Embeddings.

  bool has_two_stacks() const { return family == Family::kT5 || family == Family::kBart; }
  bool is_original(Family of) const { return family == of && form == Form::kOriginal; }
  int64_t first_position() const { return is_original(Family::kBart) ? 2 : 0; }
  bool is_post_norm() const { return is_original(Family::kBert) || is_original(Family::kBart); }

  /// In BERT's head: the blocks' own in the original form, unless that has a gate.
  Activation head_activation() const {
    const bool is_shared = form == Form::kOriginal && inputs_per_output(activation) == 1;
    return is_shared ? activation : Activation::kGeluErf;
  }

  /// Those of both stacks, which is what a pipeline deals out.
  int64_t blocks() const { return layers + decoder_layers; }

  /// Refuses sizes that no model can have, in the words of the flags.
  void check() const;
};

/// As --model-form spells them, in the order of their values.
std::vector<std::string> form_names();

/// As --model spells it.
std::string_view name_of(Family family);

Json to_json(const ModelSettings& settings);

/// The inverse of to_json(), with the settings checked. `source` names the file in a refusal.
ModelSettings model_settings_from(const Json& json, std::string_view source);

}  // namespace megalith
