// The architecture of a model of any family.
#pragma once

#include "base/json.h"
#include "kernels/activation.h"
#include "kernels/norm.h"
#include "models/expert_settings.h"
#include "ops/rotary.h"

namespace megalith {

enum class Family { kGpt, kBert, kT5, kBart };

enum class Positions { kLearned, kRotary, kNone };

struct ModelSettings {
  Family family = Family::kGpt;
  int64_t layers = 0;
  int64_t hidden = 0;
  Heads heads;
  int64_t mlp_width = 0;   ///< Of each branch, with SwiGLU.
  int64_t vocabulary = 0;  ///< Without padding.
  int64_t max_positions = 0;
  Positions positions = Positions::kLearned;
  RotarySettings rotary;
  NormKind norm = NormKind::kLayer;
  double norm_epsilon = 1e-5;
  Activation activation = Activation::kGeluTanh;
  bool has_biases = true;          ///< In attention and the MLP; LayerNorm always has its own.
  bool is_tied = true;             ///< Whether the head is the word embedding.
  bool has_sentence_head = false;  ///< BERT's pooler, and its loss on pairs of sentences.
  ExpertSettings experts;

  // These do not change what a trained model computes.
  double hidden_dropout = 0.1;
  double attention_dropout = 0.1;
  double start_deviation = 0.02;
  int64_t vocabulary_multiple = 128;

  /// Those of both stacks, which is what a pipeline deals out.
  int64_t blocks() const { return layers; }

  /// Refuses sizes that no model can have, in the words of the flags.
  void check() const;
};

Json to_json(const ModelSettings& settings);

/// The inverse of to_json(), with the settings checked. `source` names the file in a refusal.
ModelSettings model_settings_from(const Json& json, std::string_view source);

}  // namespace megalith
