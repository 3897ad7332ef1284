// Rotary position embeddings on the queries and keys of a fused projection.
#pragma once

#include <optional>

#include "ops/batch.h"
#include "ops/heads.h"
#include "tape/context.h"

namespace megalith {

/// Llama 3's way to a longer context: waves that are long beside the original context are slowed
/// by `factor`, short ones stay, and those in between are blended.
struct RotaryScaling {
  double factor = 8;
  double low_frequency_factor = 1;
  double high_frequency_factor = 4;
  int64_t original_positions = 8192;

  bool operator==(const RotaryScaling&) const = default;
};

struct RotarySettings {
  double base = 10000;
  double fraction = 1;  ///< Of a head's channels that turn; an odd one out does not.
  std::optional<RotaryScaling> scaling;

  int64_t pairs(int64_t head_size) const;
  bool operator==(const RotarySettings&) const = default;
};

/// The fp32 cosines and sines of `positions` positions, from angles in fp64. There is no table if
/// no channel turns.
Tensor rotary_table(Device& device, const RotarySettings& settings, int64_t head_size,
                    int64_t positions);

/// Works in place if `qkv` is moved in.
Value rotary(Context& context, const Batch& batch, Value qkv, const Heads& heads,
             const Tensor& table);

}  // namespace megalith
