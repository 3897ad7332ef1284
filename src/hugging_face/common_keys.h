// The keys of config.json that any model type may have.
#pragma once

#include "hugging_face/config_fields.h"

namespace megalith {

/// Accepts those that do not change what a model computes, and refuses values of the others that
/// would.
void read_common_keys(const ConfigFields& config, bool is_encoder_decoder);

}  // namespace megalith
