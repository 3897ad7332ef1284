// muP as a part of a model's config: its fields, and the ordinary model that computes the same.
#pragma once

#include "checkpoint/tensor_source.h"
#include "models/model_config.h"

namespace megalith {

void add_mup_fields(FieldTable& table, nn::MupSettings& mup);

/// Folds the multipliers into the weights, and returns the config without muP that fits them.
ModelConfigPtr fold_mup(const ModelConfigPtr& config, TensorSource& weights);

}  // namespace megalith
