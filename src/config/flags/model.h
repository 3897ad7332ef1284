// The flags that shape the model.
#pragma once

#include <optional>

#include "config/flags/expert.h"
#include "config/options/options.h"
#include "models/model_settings.h"

namespace megalith {

/// The flags' values as they were typed.
struct ModelFlags {
  std::optional<Family> family;
  std::optional<Form> form;
  bool no_sentence_head = false;
  std::optional<int64_t> layers;
  std::optional<int64_t> encoder_layers;
  std::optional<int64_t> decoder_layers;
  std::optional<int64_t> hidden;
  std::optional<int64_t> heads;
  std::optional<int64_t> key_value_heads;
  std::optional<int64_t> head_size;
  std::optional<int64_t> mlp_width;
  std::optional<int64_t> max_positions;
  bool rotary = false;
  bool no_position_table = false;
  std::optional<double> rotary_base;
  std::optional<double> rotary_fraction;
  std::optional<RotaryAngles> rotary_angles;
  bool rotary_scaling = false;
  std::optional<double> rotary_scaling_factor;
  std::optional<int64_t> relative_buckets;
  std::optional<int64_t> relative_distance;
  std::optional<int64_t> window;
  std::optional<NormKind> norm;
  std::optional<double> norm_epsilon;
  bool normed_residual = false;
  bool head_norms = false;
  bool swiglu = false;
  bool geglu = false;
  bool relu = false;
  bool squared_relu = false;
  bool openai_gelu = false;
  bool unfused_gelu = false;
  bool no_biases = false;
  bool qkv_biases = false;
  bool untied = false;
  std::optional<double> hidden_dropout;
  std::optional<double> attention_dropout;
  std::optional<double> start_deviation;
  bool even_start = false;
  std::optional<int64_t> vocabulary_multiple;
  ExpertFlags experts;
};

void add_model_flags(Options& options, ModelFlags& flags);

/// What the samples of a model depend on, which needs no flag for its size.
struct ModelTask {
  Family family = Family::kGpt;
  bool has_sentence_head = false;
};

/// `saved` is the model that the run starts from, if any.
ModelTask task_of(const ModelFlags& flags, const ModelSettings* saved);

/// Says which of the flags mean nothing for this model.
void report_ignored_model_flags(const Options& options, const ModelSettings& model);

}  // namespace megalith
