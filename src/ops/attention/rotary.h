// Rotary position embeddings (RoPE).
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ops/batch.h"
#include "tape/context.h"

namespace megalith {

/// Llama 3's scaling for longer contexts: low frequencies are divided by `factor`, high ones are
/// kept, and those in between are interpolated.
struct RotaryScaling {
  std::optional<double> factor;  ///< Without one, nothing is scaled.
  double low_frequency_factor = 1;
  double high_frequency_factor = 4;
  int64_t original_positions = 8192;

  bool operator==(const RotaryScaling&) const = default;
};

/// How a position and a frequency give an angle. All but the first are what some versions of
/// Megatron-DeepSpeed compute, and a model that was trained with one of them depends on it.
enum class RotaryAngles {
  kExact,
  kBF16,  ///< The position, the frequency and the angle are each rounded to that type.
  kFP16,
  kRoundedBF16,  ///< Only the angle is.
  kRoundedFP16,
  kCosine,  ///< The cosine of the exact angle is taken for the angle.
};

struct RotarySettings {
  double base = 10000;
  double fraction = 1;  ///< The share of a head's channels that is rotated, in pairs.
  RotaryScaling scaling;
  RotaryAngles angles = RotaryAngles::kExact;

  int64_t pairs(int64_t head_size) const;
  bool operator==(const RotarySettings&) const = default;
};

/// The fp32 cosines and sines of `positions` positions; exact angles are computed in fp64. There is
/// no table if no channel is rotated.
Tensor rotary_table(Device& device, const RotarySettings& settings, int64_t head_size,
                    int64_t positions);

/// Rotates the heads in the first `columns` of x, such as the queries and keys of a fused
/// projection. Works in place if `x` is moved in.
Value rotary(Context& context, const Batch& batch, Value x, int64_t columns, int64_t head_size,
             const Tensor& table);

}  // namespace megalith
