#include "config/flags/batch.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <sstream>

#include "base/error.h"
#include "base/integers.h"

namespace megalith {
namespace {

constexpr const char* kRampFlag = "--rampup-batch-size";
constexpr const char* kStepScheduleFlag = "--step-batch-size-schedule";
constexpr const char* kStepsFlag = "--gradient-accumulation-steps";
constexpr const char* kNominalFlag = "--nominal-data-parallel-size";
constexpr Range kTokens{.least = 1, .most = 1e18};
constexpr Range kSamples{.least = 1, .most = 1e15};

/// Refuses a size that does not split into the same number of micro-batches on every rank.
void check_multiple(std::string_view name, int64_t size, const BatchSizes& sizes) {
  const int64_t unit = sizes.micro * sizes.data_ranks;
  if (size % unit == 0) return;
  const int64_t above = round_up(size, unit);
  std::string suggestions =
      size < unit ? fmt::format("{}", above) : fmt::format("{} or {}", above - unit, above);
  if (!sizes.ramp && sizes.steps.empty() && size % sizes.data_ranks == 0) {
    suggestions += fmt::format(", or --micro-batch-size {}",
                               nearest_divisor(size / sizes.data_ranks, sizes.micro));
  }
  refuse("{} {} must be a multiple of --micro-batch-size {}{}; try {}", name, size, sizes.micro,
         sizes.data_ranks > 1 ? fmt::format(" times {} data-parallel ranks", sizes.data_ranks) : "",
         suggestions);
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
  if (const int64_t growth = sizes.global - ramp.start; growth % ramp.step != 0) {
    const int64_t unit = sizes.micro * sizes.data_ranks;
    refuse("{}: steps of {} do not lead from {} to --global-batch-size {}; try steps of {}",
           kRampFlag, ramp.step, ramp.start, sizes.global,
           unit * nearest_divisor(growth / unit, ramp.step / unit));
  }
}

/// A number that may end with K, M, B or T.
int64_t parse_count(std::string word, double least, double most) {
  const size_t suffix = std::string_view("KMBT").find(
      static_cast<char>(word.empty() ? 0 : std::toupper(static_cast<unsigned char>(word.back()))));
  const double unit = suffix == std::string::npos ? 1 : std::pow(1000, suffix + 1);
  if (unit > 1) word.pop_back();
  return static_cast<int64_t>(
      unit * parse_number<double>(kStepScheduleFlag, word, {least / unit, most / unit}));
}

/// With a `seq_length` of 1, the thresholds stay in tokens.
std::vector<BatchStep> parse_batch_steps(const std::vector<std::string>& words,
                                         int64_t seq_length) {
  std::string text = fmt::to_string(fmt::join(words, " "));
  std::ranges::replace(text, ',', ' ');
  std::vector<BatchStep> steps;
  std::istringstream entries(text);
  for (std::string entry; entries >> entry;) {
    const size_t colon = entry.find(':');
    if (colon == std::string::npos)
      refuse("{} takes entries TOKENS:SIZE, as in 0:16 2B:64, not '{}'", kStepScheduleFlag, entry);
    steps.push_back({parse_count(entry.substr(0, colon), 0, kTokens.most) / seq_length,
                     parse_count(entry.substr(colon + 1), 1, kSize.most)});
  }
  std::ranges::sort(steps, {}, &BatchStep::samples);
  if (steps.empty() || steps.front().samples > 0)
    refuse("{} needs an entry for 0 tokens, as in 0:16 2B:64", kStepScheduleFlag);
  if (std::ranges::adjacent_find(steps, {}, &BatchStep::samples) != steps.end())
    refuse("{} {} has two entries that start at the same sample", kStepScheduleFlag, text);
  return steps;
}

void check_batch_steps(const BatchSizes& sizes) {
  if (sizes.ramp) refuse("give {} or {}, not both", kRampFlag, kStepScheduleFlag);
  if (sizes.steps.back().size != sizes.global) {
    refuse("{} ends at a size of {}, which must equal --global-batch-size {}", kStepScheduleFlag,
           sizes.steps.back().size, sizes.global);
  }
  for (const BatchStep& step : sizes.steps)
    check_multiple("--step-batch-size-schedule: the size", step.size, sizes);
}

int64_t micro_size_of(const BatchFlags& flags, int64_t data_ranks) {
  if (flags.micro_size || !flags.global_size || !flags.accumulation_steps) {
    return required(flags.micro_size, "--micro-batch-size");
  }
  const int64_t passes = *flags.accumulation_steps * data_ranks;
  if (*flags.global_size % passes != 0) {
    refuse(
        "--global-batch-size {} must be a multiple of {} {} times {} data-parallel ranks; try {}",
        *flags.global_size, kStepsFlag, *flags.accumulation_steps, data_ranks,
        round_up(*flags.global_size, passes));
  }
  return *flags.global_size / passes;
}

int64_t global_size_of(const BatchFlags& flags, int64_t micro, int64_t data_ranks) {
  if (!flags.accumulation_steps) return flags.global_size.value_or(micro * data_ranks);
  const int64_t steps = *flags.accumulation_steps;
  const std::string factors =
      fmt::format("--micro-batch-size {} times {} {} times {} data-parallel ranks", micro,
                  kStepsFlag, steps, data_ranks);
  if (static_cast<double>(micro * steps) * static_cast<double>(data_ranks) > kSize.most) {
    refuse("{} must be at most {}", factors, kSize.most);
  }
  const int64_t product = micro * steps * data_ranks;
  if (flags.global_size.value_or(product) != product) {
    refuse(
        "--global-batch-size {} must equal {}, which is {}; leave one of the three out, or if "
        "DeepSpeed's JSON gives it, add --override-deepspeed-config",
        *flags.global_size, factors, product);
  }
  return product;
}

void check_length(const BatchFlags& flags, const BatchSizes& sizes) {
  if (flags.iterations && flags.samples) refuse("give --train-iters or --train-samples, not both");
  if (!flags.iterations && !flags.samples && !flags.tokens) {
    refuse("--train-iters, --train-samples or --train-tokens is needed");
  }
  if (sizes.ramp && !flags.samples) {
    refuse("{} needs --train-samples in place of {}", kRampFlag,
           flags.iterations ? "--train-iters" : "--train-tokens alone");
  }
  if (!sizes.steps.empty() && !flags.iterations && !flags.samples)
    refuse("{} needs --train-iters or --train-samples", kStepScheduleFlag);
  if (flags.samples && *flags.samples < sizes.after(0)) {
    refuse("--train-samples {} must be at least the first global batch, which has {}",
           *flags.samples, sizes.after(0));
  }
}

}  // namespace

void add_batch_flags(Options& options, BatchFlags& flags) {
  options.add("--micro-batch-size", flags.micro_size, kSize,
              "Samples per forward pass on each rank. Required, unless --global-batch-size and "
              "--gradient-accumulation-steps are both given.");
  options.add("--global-batch-size", flags.global_size, kSize,
              "Samples per optimizer step. It must be a multiple of --micro-batch-size times the "
              "data-parallel size, which is also its default.");
  options.add(kStepsFlag, flags.accumulation_steps, kSize,
              "Micro-batches per rank in each optimizer step. With either batch size, it "
              "determines the other.");
  options.add(
      kNominalFlag, flags.nominal_data_ranks, kRankCounts,
      "The data-parallel size that the batch flags or the JSON were written for. On another "
      "size, the global and micro-batch sizes stay, and the accumulation steps change.");
  options.add(kRampFlag, flags.ramp,
              "START STEP SAMPLES: the global batch size grows from START in increments of STEP, "
              "evenly over the first SAMPLES samples. Needs --train-samples.");
  options.add(kStepScheduleFlag, flags.steps,
              "TOKENS:SIZE ...: the global batch size from that many consumed tokens on, as in "
              "0:16 2B:64 5B:256. The last size is --global-batch-size.");
  options.add("--train-iters", flags.iterations, kNotNegative,
              "The total number of training iterations. One of --train-iters, --train-samples and "
              "--train-tokens is required.");
  options.add(
      "--train-samples", flags.samples, kSamples,
      "The total number of training samples. The run ends with the last global batch that fits.");
  options.add(
      "--train-tokens", flags.tokens, kTokens,
      "Ends the run once it has consumed this many tokens, unless another limit ends it sooner.");
  options.on_resume(OnResume::kPerJob, {"--micro-batch-size", kStepsFlag, kNominalFlag});
  options.alternatives({"--train-iters", "--train-samples", "--train-tokens"});
  options.alternatives({kRampFlag, kStepScheduleFlag});
  options.after_parsing([&flags](Options& parsed) {
    if (flags.steps.empty() || parsed.given("--global-batch-size")) return;
    parsed.set("--global-batch-size", fmt::to_string(parse_batch_steps(flags.steps, 1).back().size),
               kStepScheduleFlag);
  });
}

BatchSizes to_batch_sizes(const BatchFlags& flags, int64_t data_ranks, int64_t seq_length) {
  const int64_t nominal = flags.nominal_data_ranks.value_or(data_ranks);
  BatchSizes sizes{1, 1, data_ranks};
  const auto set_sizes = [&] {
    sizes.micro = micro_size_of(flags, nominal);
    sizes.global = global_size_of(flags, sizes.micro, nominal);
    if (!flags.ramp.empty()) sizes.ramp = parse_ramp(flags.ramp);
    if (!flags.steps.empty()) sizes.steps = parse_batch_steps(flags.steps, seq_length);
    sizes.curriculum = to_curriculum(flags.curriculum, seq_length);
    check_multiple("--global-batch-size", sizes.global, sizes);
    if (!sizes.steps.empty()) check_batch_steps(sizes);
    if (sizes.ramp) check_ramp(*sizes.ramp, sizes);
  };
  check_all({set_sizes, [&] { check_length(flags, sizes); }});
  return sizes;
}

RunLength to_run_length(const BatchFlags& flags, const BatchSizes& sizes, int64_t seq_length,
                        const RunPosition& consumed) {
  if (flags.samples && !sizes.steps.empty() && consumed.samples < *flags.samples) {
    // Megatron-LM also runs the batch that reaches beyond the end.
    return {consumed.iteration + sizes.batches_between(consumed.samples, *flags.samples - 1) + 1,
            *flags.samples};
  }
  if (flags.samples) {
    return {consumed.iteration + sizes.batches_between(consumed.samples, *flags.samples),
            *flags.samples};
  }
  if (flags.iterations) {
    const int64_t countable = std::numeric_limits<int64_t>::max() / sizes.global;
    return {*flags.iterations, std::min(*flags.iterations, countable) * sizes.global};
  }
  const int64_t tokens = required(flags.tokens, "--train-iters");
  const auto batches_for = [&](int64_t count, int64_t done) {
    const int64_t per_sample = divide_up(std::max<int64_t>(count, 0), sizes.global);
    return sizes.curriculum ? sizes.curriculum->iterations_for(per_sample, done)
                            : divide_up(per_sample, seq_length);
  };
  return {consumed.iteration + batches_for(tokens - consumed.tokens, consumed.iteration),
          batches_for(tokens, 0) * sizes.global};
}

}  // namespace megalith
