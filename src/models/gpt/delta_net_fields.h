// The rows of a hybrid decoder's table for its gated delta nets, and the rules between them.
#pragma once

#include "models/model_config.h"

namespace megalith::gpt {

/// The table must already have the fields of attention.
void add_delta_net_fields(FieldTable& table, nn::DeltaNetSettings& delta_net);

/// Only for a model that has delta nets.
void check_delta_net(const ModelConfig& model);

}  // namespace megalith::gpt
