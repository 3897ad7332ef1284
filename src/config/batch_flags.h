// The flags for the size of batches and the length of a run.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "config/options.h"
#include "data/batch_sizes.h"

namespace megalith {

/// Far above real use, and low enough that products of such sizes cannot overflow.
inline constexpr Range kSize{.least = 1, .most = 1 << 30};

/// The flags' values as they were typed.
struct BatchFlags {
  std::optional<int64_t> micro_size;
  std::optional<int64_t> global_size;
  std::vector<std::string> ramp;
  std::optional<int64_t> iterations;
  std::optional<int64_t> samples;
};

/// They join the current section.
void add_batch_flags(Options& options, BatchFlags& flags);

/// Also refuses flags that give the run no length, or two.
BatchSizes to_batch_sizes(const BatchFlags& flags, int64_t data_ranks);

}  // namespace megalith
