// The rows of a decoder's table for multi-head latent attention, and the rules between them.
#pragma once

#include "models/model_config.h"

namespace megalith::gpt {

void add_latent_attention_fields(FieldTable& table, nn::LatentSettings& latent);

/// Only for a model that has latent attention.
void check_latent_attention(const ModelConfig& model);

}  // namespace megalith::gpt
