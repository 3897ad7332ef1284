#include "config/batch_flags.h"

#include "base/error.h"
#include "base/integers.h"

namespace megalith {
namespace {

constexpr const char* kRampFlag = "--rampup-batch-size";
constexpr Range kSamples{.least = 1, .most = 1e15};

/// Refuses a size that cannot be cut into the same number of micro-batches for every rank.
void check_multiple(std::string_view name, int64_t size, const BatchSizes& sizes) {
  const int64_t unit = sizes.micro * sizes.data_ranks;
  if (size % unit == 0) return;
  const int64_t above = round_up(size, unit);
  std::string ways_out =
      size < unit ? fmt::format("{}", above) : fmt::format("{} or {}", above - unit, above);
  if (!sizes.ramp && size % sizes.data_ranks == 0) {
    ways_out += fmt::format(", or --micro-batch-size {}",
                            nearest_divisor(size / sizes.data_ranks, sizes.micro));
  }
  refuse("{} {} must be a multiple of --micro-batch-size {}{}; try {}", name, size, sizes.micro,
         sizes.data_ranks > 1 ? fmt::format(" times {} data-parallel ranks", sizes.data_ranks) : "",
         ways_out);
}

BatchRamp parse_ramp(const std::vector<std::string>& words) {
  if (words.size() != 3) {
    refuse("{} takes three numbers, START STEP SAMPLES, not {}", kRampFlag, words.size());
  }
  return {parse_number<int64_t>(kRampFlag, words[0], kSize),
          parse_number<int64_t>(kRampFlag, words[1], kSize),
          parse_number<int64_t>(kRampFlag, words[2], kSamples)};
}

void check_ramp(const BatchRamp& ramp, const BatchSizes& sizes) {
  if (ramp.start > sizes.global) {
    refuse("{} starts at {}, which must not be above --global-batch-size {}", kRampFlag, ramp.start,
           sizes.global);
  }
  if (ramp.start == sizes.global) return;
  check_multiple("--rampup-batch-size: the start", ramp.start, sizes);
  check_multiple("--rampup-batch-size: the step", ramp.step, sizes);
  if (const int64_t rise = sizes.global - ramp.start; rise % ramp.step != 0) {
    const int64_t unit = sizes.micro * sizes.data_ranks;
    refuse("{}: steps of {} do not lead from {} to --global-batch-size {}; try steps of {}",
           kRampFlag, ramp.step, ramp.start, sizes.global,
           unit * nearest_divisor(rise / unit, ramp.step / unit));
  }
}

}  // namespace

void add_batch_flags(Options& options, BatchFlags& flags) {
  options.add("--micro-batch-size", flags.micro_size, kSize,
              "Samples in one pass on one rank. Required.");
  options.add("--global-batch-size", flags.global_size, kSize,
              "Samples in one update: a multiple of --micro-batch-size times the data-parallel "
              "ranks. Default: that product.");
  options.add(kRampFlag, flags.ramp,
              "START STEP SAMPLES: the global batch grows from START by STEP, at even intervals "
              "over the first SAMPLES samples. Needs --train-samples.");
  options.add("--train-iters", flags.iterations, kNotNegative,
              "Updates in the whole run. This or --train-samples is required.");
  options.add("--train-samples", flags.samples, kSamples,
              "Samples in the whole run, which ends with the last global batch that fits.");
}

BatchSizes to_batch_sizes(const BatchFlags& flags, int64_t data_ranks) {
  const int64_t micro = required(flags.micro_size, "--micro-batch-size");
  BatchSizes sizes{flags.global_size.value_or(micro * data_ranks), micro, data_ranks};
  if (!flags.ramp.empty()) sizes.ramp = parse_ramp(flags.ramp);
  check_multiple("--global-batch-size", sizes.global, sizes);
  if (sizes.ramp) check_ramp(*sizes.ramp, sizes);

  if (flags.iterations && flags.samples) refuse("give --train-iters or --train-samples, not both");
  if (!flags.iterations && !flags.samples) refuse("--train-iters or --train-samples is needed");
  if (sizes.ramp && !flags.samples) {
    refuse("{} needs --train-samples in place of --train-iters", kRampFlag);
  }
  if (flags.samples && *flags.samples < sizes.after(0)) {
    refuse("--train-samples {} must be at least the first global batch, which has {}",
           *flags.samples, sizes.after(0));
  }
  return sizes;
}

}  // namespace megalith
