// The flags for the size of batches and the length of a run.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "config/options/options.h"
#include "data/batch.h"

namespace megalith {

/// The flags' values as they were typed.
struct BatchFlags {
  std::optional<int64_t> micro_size;
  std::optional<int64_t> global_size;
  std::optional<int64_t> accumulation_steps;
  std::vector<std::string> ramp;
  std::optional<int64_t> iterations;
  std::optional<int64_t> samples;
  std::optional<int64_t> tokens;
};

/// They join the current section.
void add_batch_flags(Options& options, BatchFlags& flags);

/// Any two of the global size, the micro size and the accumulation steps give the third, and the
/// micro size alone means one step. Also refuses flags that give the run no length, or two.
BatchSizes to_batch_sizes(const BatchFlags& flags, int64_t data_ranks);

/// What a run has behind it.
struct Consumed {
  int64_t iterations = 0;
  int64_t samples = 0;
  int64_t tokens = 0;
};

/// The plan of a whole run, which the log, the schedules and Megatron's sample order go by. Beside
/// --train-iters or --train-samples, --train-tokens is no part of it: it only ends the run early.
struct RunLength {
  int64_t iterations = 0;
  int64_t samples = 0;  ///< Does not depend on what was consumed.
};

/// A length in samples or tokens counts on from `consumed`, as earlier batches may have had other
/// sizes.
RunLength to_run_length(const BatchFlags& flags, const BatchSizes& sizes, int64_t seq_length,
                        const Consumed& consumed = {});

}  // namespace megalith
