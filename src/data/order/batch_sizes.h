// How many samples each update has, and how they are cut up among ranks and passes.
#pragma once

#include <cstdint>
#include <optional>

namespace megalith {

/// Megatron's ramp-up: the batch grows from `start` by `step` at even intervals, and is full once
/// `samples` have been consumed.
struct BatchRamp {
  int64_t start = 0;
  int64_t step = 0;
  int64_t samples = 0;
};

struct BatchSizes {
  int64_t global = 0;
  int64_t micro = 0;
  int64_t data_ranks = 1;  ///< Those that read different samples.
  std::optional<BatchRamp> ramp;

  /// The size of the global batch that follows `consumed` samples.
  int64_t after(int64_t consumed) const;

  /// How many whole global batches follow `consumed` samples, within `total` samples in all.
  int64_t batches_between(int64_t consumed, int64_t total) const;
};

}  // namespace megalith
