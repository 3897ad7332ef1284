// RoPE in config.json, with every kind of scaling, in the spellings of transformers 4 and 5.
#pragma once

#include "hugging_face/config_fields.h"
#include "nn/attention.h"

namespace megalith {

/// The object under `rope_scaling` or `rope_parameters`, with the keys beside it that belong to it.
Json rope_parameters_in(const ConfigFields& config);

/// `usual` has the base and the fraction for parameters that lack them, from the type's own keys.
RotarySettings read_rope_parameters(const Json& parameters, int64_t max_positions,
                                    const RotarySettings& usual);

/// Calls the two functions above.
RotarySettings read_rotary(const ConfigFields& config, int64_t max_positions,
                           const RotarySettings& usual);

/// Writes the key `rope_scaling`, if it is needed.
Json write_rotary(const RotarySettings& rotary);

/// LongRoPE's factor on the cosines and sines, unless the config gives one.
double usual_longrope_attention_factor(double factor, int64_t original_positions);

/// With an odd number of rotated channels transformers rotates one more, which no published model
/// needs. `key` is for the refusal.
void require_whole_pairs(const RotarySettings& rotary, int64_t head_size, const char* key);

/// For a type whose `rope_parameters` has an entry for full attention and one for sliding windows.
/// The bases are the defaults for those entries. Read the windows first.
void read_rotary_by_layer_type(const ConfigFields& config, int64_t max_positions, double full_base,
                               double window_base, nn::AttentionSettings& attention);

/// Writes the key `rope_parameters` in that form.
Json write_rotary_by_layer_type(const nn::AttentionSettings& attention);

}  // namespace megalith
