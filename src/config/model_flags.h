// The flags that shape the model.
#pragma once

#include <optional>
#include <string>

#include "config/options.h"
#include "models/model_settings.h"

namespace megalith {

/// The flags' values as they were typed.
struct ModelFlags {
  std::optional<Family> family;
  bool no_sentence_head = false;
  std::optional<int64_t> layers;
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
  bool rotary_scaling = false;
  std::optional<double> rotary_scaling_factor;
  std::optional<NormKind> norm;
  std::optional<double> norm_epsilon;
  bool swiglu = false;
  bool squared_relu = false;
  bool openai_gelu = false;
  bool unfused_gelu = false;
  bool no_biases = false;
  bool untied = false;
  std::optional<double> hidden_dropout;
  std::optional<double> attention_dropout;
  std::optional<double> start_deviation;
  std::optional<int64_t> vocabulary_multiple;
};

void add_model_flags(Options& options, ModelFlags& flags);

/// What the samples of a model depend on, which needs no flag for its size.
struct ModelTask {
  Family family = Family::kGpt;
  bool has_sentence_head = false;
};

/// `saved` is the model that the run starts from, if any.
ModelTask task_of(const ModelFlags& flags, const ModelSettings* saved);

/// A model from the flags alone, with Megatron's defaults.
ModelSettings new_model(const ModelFlags& flags, int64_t vocabulary, int64_t seq_length);

/// A saved model, with the dropout and padding of the flags. Refuses any other flag that
/// contradicts it, naming `source`.
ModelSettings continued_model(const ModelFlags& flags, ModelSettings saved,
                              std::string_view source);

}  // namespace megalith
