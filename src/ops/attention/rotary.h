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
struct Llama3Scaling {
  std::optional<double> factor;  ///< Without one, nothing is scaled.
  double low_frequency_factor = 1;
  double high_frequency_factor = 4;
  int64_t original_positions = 8192;

  bool operator==(const Llama3Scaling&) const = default;
};

/// YaRN interpolates likewise, between the pairs that rotate `beta_fast` and `beta_slow` times
/// within the original positions. It also sharpens attention, by a factor on the cosines and sines.
struct YarnScaling {
  std::optional<double> factor;  ///< Without one, nothing is scaled.
  int64_t original_positions = 4096;
  double beta_fast = 32;
  double beta_slow = 1;
  bool truncates = true;  ///< Whether the two ends are rounded to whole pairs.
  double mscale = 1;
  double mscale_all_dim = 0;
  /// On the cosines and sines, in place of magnitude(mscale) / magnitude(mscale_all_dim).
  std::optional<double> attention_factor;

  /// 1 + 0.1 * weight * ln(factor), and 1 for a factor up to 1.
  double magnitude(double weight) const;
  bool operator==(const YarnScaling&) const = default;
};

/// Phi-3's LongRoPE divides each pair's frequency by a factor of its own.
struct LongRopeScaling {
  std::vector<double> short_factors;  ///< Without any, nothing is scaled.
  std::vector<double> long_factors;   ///< For a table of more than the original positions.
  int64_t original_positions = 4096;
  double attention_factor = 1;  ///< On the cosines and sines.

  bool any() const { return !short_factors.empty(); }
  bool operator==(const LongRopeScaling&) const = default;
};

/// How a position and a frequency give an angle. All but the first are what some versions of
/// Megatron-DeepSpeed compute, and a model that was trained with one of them depends on it.
enum class RotaryAngles {
  kExact,
  kBF16,  ///< The position, the frequency and the angle are each rounded to that type.
  kFP16,
  kRoundedBF16,  ///< Only the angle is rounded.
  kRoundedFP16,
  kCosine,  ///< The cosine of the exact angle is taken for the angle.
};

struct RotarySettings {
  double base = 10000;
  double fraction = 1;  ///< The share of a head's channels that is rotated, in pairs.
  RotaryAngles angles = RotaryAngles::kExact;

  // At most one kind of scaling is in use.
  std::optional<double> linear_factor;  ///< Divides every frequency.
  Llama3Scaling llama3;
  YarnScaling yarn;
  LongRopeScaling longrope;

  RotarySettings unscaled(double other_base) const { return {other_base, fraction, angles}; }
  bool is_scaled() const { return linear_factor || llama3.factor || yarn.factor || longrope.any(); }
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
