// The models. Each family's file opens with the names of its parameters.
#pragma once

#include "models/parts.h"

namespace megalith {

/// The embedding and the head that predicts the next token, around what `add_layers` adds.
void build_decoder(const Parts& parts, const std::function<void()>& add_layers);

void build_gpt(const Parts& parts);
void build_bert(const Parts& parts);
void build_encoder_decoder(const Parts& parts);

Model make_model(Device& device, const ModelSettings& settings, const ModelSetup& setup);

}  // namespace megalith
