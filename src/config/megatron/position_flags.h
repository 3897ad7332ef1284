// Megatron's flags for positions and windows that are not one field each.
#pragma once

#include <optional>
#include <string>

#include "config/options/options.h"
#include "models/model_config.h"

namespace megalith {

/// The flags' values as they were typed.
struct PositionFlags {
  std::string type;
  std::string rope_type;
  std::string window_size;
  bool no_position_embedding = false;
  bool rope_scaling = false;
};

void add_position_flags(Options& options, PositionFlags& flags);

/// For a new model, after the flags of its fields.
void derive_positions(const PositionFlags& flags, ModelConfig& model);

/// Refuses flags that do not describe the finished model. `source` is what they contradict then.
void check_position_flags(const PositionFlags& flags, const ModelConfig& model,
                          std::string_view source);

}  // namespace megalith
