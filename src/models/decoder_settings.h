// The architecture of a decoder, which is GPT-2 or Llama or something between them.
#pragma once

#include "base/json.h"
#include "kernels/activation.h"
#include "kernels/norm.h"
#include "ops/rotary.h"

namespace megalith {

enum class Positions { kLearned, kRotary, kNone };

struct DecoderSettings {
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
  bool has_biases = true;  ///< In attention and the MLP; LayerNorm always has its own.
  bool is_tied = true;     ///< Whether the head is the word embedding.

  // These do not change what a trained model computes.
  double hidden_dropout = 0.1;
  double attention_dropout = 0.1;
  double start_deviation = 0.02;
  int64_t vocabulary_multiple = 128;

  /// Refuses sizes that no model can have, in the words of the flags.
  void check() const;
};

Json to_json(const DecoderSettings& settings);

/// The inverse of to_json(), with the settings checked. `source` names the file in a refusal.
DecoderSettings decoder_settings_from(const Json& json, std::string_view source);

}  // namespace megalith
