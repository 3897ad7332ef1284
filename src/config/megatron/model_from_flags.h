// The model that the flags describe.
#pragma once

#include <string_view>

#include "config/flags/model.h"

namespace megalith {

/// A model from the flags alone, with Megatron's defaults.
ModelSettings new_model(const ModelFlags& flags, int64_t vocabulary, int64_t seq_length);

/// A saved model, with the dropout, padding and rotary angles of the flags. Refuses any other flag
/// that contradicts it, naming `source`.
ModelSettings continued_model(const ModelFlags& flags, ModelSettings saved,
                              std::string_view source);

}  // namespace megalith
