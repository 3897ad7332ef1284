// The flags for batch sizes and the length of a run.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "config/flags/curriculum.h"
#include "config/options/options.h"
#include "data/batch.h"
#include "monitor/records.h"

namespace megalith {

struct BatchFlags {
  std::optional<int64_t> micro_size;
  std::optional<int64_t> global_size;
  std::optional<int64_t> accumulation_steps;
  std::optional<int64_t> nominal_data_ranks;
  std::vector<std::string> ramp;
  std::vector<std::string> steps;
  std::optional<int64_t> iterations;
  std::optional<int64_t> samples;
  std::optional<int64_t> tokens;
  CurriculumFlags curriculum;
};

/// Adds them to the current section.
void add_batch_flags(Options& options, BatchFlags& flags);

/// Any two of the global batch size, micro-batch size and gradient accumulation steps determine the
/// third. The micro-batch size alone means no accumulation. Also validates the run's length.
BatchSizes to_batch_sizes(const BatchFlags& flags, int64_t data_ranks, int64_t seq_length);

/// The planned length of a run, used by the log, the schedules and Megatron's sample order. If
/// --train-iters or --train-samples is given, --train-tokens only ends the run early.
struct RunLength {
  int64_t iterations = 0;
  int64_t samples = 0;  ///< Independent of what has been consumed.
};

/// A length in samples or tokens is counted from `consumed`, since earlier batches may have had
/// different sizes.
RunLength to_run_length(const BatchFlags& flags, const BatchSizes& sizes, int64_t seq_length,
                        const RunPosition& consumed = {});

}  // namespace megalith
