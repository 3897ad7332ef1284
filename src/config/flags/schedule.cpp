#include "config/flags/schedule.h"

#include <cmath>

#include "base/error.h"

namespace megalith {
namespace {

using Kind = DeepSpeedSchedule::Kind;

void add_length_flags(Options& options, ScheduleFlags& flags) {
  options.add("--lr-decay-iters", flags.decay.iterations, kPositive,
              "The iteration at which the decay ends. Default: --train-iters.");
  options.add("--lr-warmup-iters", flags.warmup.iterations, kNotNegative,
              "Iterations of linear learning rate warm-up from 0.");
  options.add("--lr-decay-samples", flags.decay.samples, kPositive,
              "With --train-samples, the sample at which the decay ends. Default: the last.");
  options.add("--lr-warmup-samples", flags.warmup.samples, kNotNegative,
              "With --train-samples, samples of linear warm-up from 0.");
  options.add("--lr-warmup-fraction", flags.warmup_fraction, kFraction,
              "The warm-up as a fraction of --lr-decay-iters or --lr-decay-samples.");
  options.add("--lr-decay-tokens", flags.decay.tokens, kPositive,
              "The token at which the decay ends; it overrides the other units.");
  options.add("--lr-warmup-tokens", flags.warmup.tokens, kNotNegative,
              "Tokens of linear warm-up from 0; it overrides the other units.");
}

void add_megatron_lm_flags(Options& options, ScheduleFlags& flags) {
  options.add("--lr-wsd-decay-iters", flags.wsd.iterations, kNotNegative,
              "The iterations of WSD's decay, which ends at --lr-decay-iters.");
  options.add("--lr-wsd-decay-samples", flags.wsd.samples, kNotNegative,
              "With --train-samples, the samples of WSD's decay.");
  options.choice("--lr-wsd-decay-style", flags.wsd_shape, decay_shapes(),
                 "The shape of WSD's decay. minus_sqrt is 1 - sqrt(x).");
  options.add("--decoupled-lr", flags.decoupled_peak, kNonNegativeFloat,
              "A separate peak learning rate for the word embeddings and the output head.");
  options.add("--decoupled-min-lr", flags.decoupled_floor, kNonNegativeFloat,
              "The value of --decoupled-lr at the end of the decay. Default: --min-lr.");
  options.on_resume(OnResume::kInherited, {"--decoupled-lr", "--decoupled-min-lr"});
}

void add_alcf_flags(Options& options, ScheduleFlags& flags) {
  options.toggle(
      "--lr_constant_plus_cooldown", flags.cools_down,
      "Ends the constant schedule with a 1 - sqrt(x) cooldown to --min-lr (warmup-stable-decay).");
  options.add("--lr_constant_plus_cooldown_frac", flags.cooldown_fraction, kFraction,
              "The length of --lr_constant_plus_cooldown, as a fraction of the decay period.");
  options.add("--constant-lr", flags.plateau.lr, kNonNegativeFloat,
              "The learning rate of the constant phase of the infinite schedules.");
  options.add(
      "--lr-cooldown-fraction", flags.plateau.descent_fraction, kFraction,
      "The length of the cooldown from --lr to --constant-lr, as a fraction of the decay period.");
  options.add("--lr-constant-fraction", flags.plateau.fraction, kFraction,
              "The length of the constant phase, as a fraction of the decay period. An exponential "
              "decay to --min-lr follows.");
  options.add("--timescale", flags.plateau.timescale, {.least = 1e-6, .most = 1e30},
              "How steeply the cooldown of infinite-inv-square-root starts.");
}

void add_deepspeed_flags(Options& options, ScheduleFlags& flags) {
  using enum DeepSpeedSchedule::WarmupType;
  options.section(kDeepSpeedScheduleSection, OnResume::kChecked);
  options.choice("--ds-scheduler", flags.deepspeed.kind,
                 {{"none", Kind::kNone},
                  {"WarmupLR", Kind::kWarmup},
                  {"WarmupDecayLR", Kind::kWarmupDecay},
                  {"WarmupCosineLR", Kind::kWarmupCosine}},
                 "Uses a DeepSpeed scheduler in place of --lr-decay-style and its lengths.");
  options.add(
      "--warmup-num-steps", flags.warmup_steps, kNotNegative,
      "Warm-up iterations; values below 2 count as 2. Default: --lr-warmup-iters, or 1000.");
  options.choice("--warmup-type", flags.deepspeed.warmup_type,
                 {{"log", kLogarithmic}, {"linear", kLinear}}, "The shape of the warm-up.");
  options.add("--total-num-steps", flags.total_steps, kPositive,
              "The iteration at which the decay ends. Default: the last.");
  options.add(
      "--warmup-min-lr", flags.deepspeed.start, kNonNegativeFloat,
      "The initial learning rate of WarmupLR, and the initial and final one of WarmupDecayLR.");
  options.add("--warmup-max-lr", flags.deepspeed_peak, kNonNegativeFloat,
              "The peak learning rate of WarmupLR and WarmupDecayLR. Default: --lr.");
  options.add("--warmup-min-ratio", flags.start_ratio, kFraction,
              "The initial learning rate of WarmupCosineLR, as a fraction of --lr.");
  options.add("--cos-min-ratio", flags.end_ratio, kFraction,
              "The final learning rate of WarmupCosineLR, as a fraction of --lr.");
}

/// Converts a length to samples. It must be given in the same unit as the run's length.
std::optional<double> samples_of(const ScheduleFlags::Length& length, const char* part,
                                 const ScheduledRun& run) {
  const bool in_iterations = run.samples_per_iteration.has_value();
  if ((in_iterations ? length.samples : length.iterations).value_or(0) > 0) {
    refuse("--lr-{0}-{1} goes with --train-{1}; for this run give --lr-{0}-{2}", part,
           in_iterations ? "samples" : "iters", in_iterations ? "iters" : "samples");
  }
  const std::optional<int64_t>& count = in_iterations ? length.iterations : length.samples;
  if (!count) return std::nullopt;
  return static_cast<double>(*count) * static_cast<double>(run.samples_per_iteration.value_or(1));
}

void set_lengths(const ScheduleFlags& flags, const ScheduledRun& run, LrSchedule& schedule) {
  const char* unit = run.samples_per_iteration ? "iters" : "samples";
  const std::optional<double> decay = samples_of(flags.decay, "decay", run);
  const double warmup = samples_of(flags.warmup, "warmup", run).value_or(0);
  if (flags.warmup_fraction && warmup > 0) {
    refuse("give --lr-warmup-fraction or --lr-warmup-{}, not both", unit);
  }
  schedule.decay_samples = decay.value_or(run.samples);
  schedule.decay_tokens = static_cast<double>(flags.decay.tokens.value_or(0));
  schedule.warmup_tokens = static_cast<double>(flags.warmup.tokens.value_or(0));
  if (!flags.warmup.tokens) {
    schedule.warmup_samples =
        flags.warmup_fraction ? *flags.warmup_fraction * schedule.decay_samples : warmup;
  }
  if (!schedule.decays()) return;
  if (flags.decay.tokens) {
    if (schedule.warmup_tokens < schedule.decay_tokens) return;
    refuse("--lr-warmup-tokens {} must be below --lr-decay-tokens {}", schedule.warmup_tokens,
           schedule.decay_tokens);
  }
  if (schedule.warmup_samples > 0 && schedule.warmup_samples >= schedule.decay_samples) {
    const auto size = static_cast<double>(run.samples_per_iteration.value_or(1));
    refuse("the warm-up (--lr-warmup-{}: until {}) must end before the decay does ({}-{}: {})",
           flags.warmup_fraction ? "fraction" : unit, schedule.warmup_samples / size,
           decay ? "--lr-decay" : "--train", unit, schedule.decay_samples / size);
  }
}

void set_wsd(const ScheduleFlags& flags, const ScheduledRun& run, LrSchedule& schedule) {
  const char* unit = run.samples_per_iteration ? "iters" : "samples";
  if (flags.decay.tokens)
    refuse(
        "--lr-decay-style WSD does not count tokens; give --lr-decay-{} in place of "
        "--lr-decay-tokens",
        unit);
  const std::optional<double> samples = samples_of(flags.wsd, "wsd-decay", run);
  if (!samples) refuse("--lr-decay-style WSD needs --lr-wsd-decay-{}", unit);
  if (const double most = schedule.decay_samples - schedule.warmup_samples; *samples > most) {
    const auto size = static_cast<double>(run.samples_per_iteration.value_or(1));
    refuse("--lr-wsd-decay-{} {} would begin before the warm-up ends; it must be at most {}", unit,
           *samples / size, std::floor(most / size));
  }
  schedule.wsd_samples = *samples;
  schedule.wsd_shape = flags.wsd_shape;
}

void check_plateau(const LrSchedule& schedule) {
  const Plateau& plateau = schedule.plateau;
  if (schedule.min_lr == 0 || schedule.min_lr > plateau.lr || plateau.lr > schedule.max_lr) {
    refuse(
        "an infinite --lr-decay-style needs 0 < --min-lr <= --constant-lr <= --lr, but they are "
        "{}, {} and {}",
        schedule.min_lr, plateau.lr, schedule.max_lr);
  }
  const double warmup = schedule.decay_tokens > 0
                            ? schedule.warmup_tokens / schedule.decay_tokens
                            : schedule.warmup_samples / schedule.decay_samples;
  if (warmup + plateau.descent_fraction + plateau.fraction > 1 + 1e-9) {
    refuse(
        "--lr-cooldown-fraction {}, --lr-constant-fraction {} and the warm-up fraction of {} must "
        "not add up to more than 1",
        plateau.descent_fraction, plateau.fraction, warmup);
  }
}

void report_ignored_flags(const Options& options, const ScheduleFlags& flags,
                          const LrSchedule& schedule) {
  if (flags.warmup.tokens) {
    options.report_ignored({"--lr-warmup-iters", "--lr-warmup-samples", "--lr-warmup-fraction"},
                           "with --lr-warmup-tokens");
  }
  if (!schedule.decays()) {
    options.report_ignored({"--min-lr", "--lr-decay-tokens"}, "with a constant learning rate");
  }
  if ((!schedule.decays() || flags.decay.tokens) &&
      (!flags.warmup_fraction || flags.warmup.tokens)) {
    options.report_ignored(
        {"--lr-decay-iters", "--lr-decay-samples"},
        schedule.decays() ? "with --lr-decay-tokens" : "with a constant learning rate");
  }
  if (schedule.style != DecayStyle::kConstant) {
    options.report_ignored({"--lr_constant_plus_cooldown", "--lr_constant_plus_cooldown_frac"},
                           "without --lr-decay-style constant");
  } else if (!flags.cools_down) {
    options.report_ignored({"--lr_constant_plus_cooldown_frac"},
                           "without --lr_constant_plus_cooldown");
  }
  if (schedule.style != DecayStyle::kWsd) {
    options.report_ignored(
        {"--lr-wsd-decay-iters", "--lr-wsd-decay-samples", "--lr-wsd-decay-style"},
        "without --lr-decay-style WSD");
  }
  if (!schedule.has_plateau()) {
    options.report_ignored({"--constant-lr", "--lr-cooldown-fraction", "--lr-constant-fraction"},
                           "without an infinite --lr-decay-style");
  }
  if (schedule.style != DecayStyle::kInfiniteInverseSquareRoot) {
    options.report_ignored({"--timescale"}, "without --lr-decay-style infinite-inv-square-root");
  }
}

}  // namespace

void add_schedule_flags(Options& options, ScheduleFlags& flags) {
  using enum DecayStyle;
  options.section(kScheduleSection, OnResume::kChecked);
  options.add("--lr", flags.peak, kNonNegativeFloat, "The peak learning rate. Required.");
  options.add("--min-lr", flags.floor, kNonNegativeFloat,
              "The learning rate at the end of the decay.");
  options.choice("--lr-decay-style", flags.style,
                 {{"constant", kConstant},
                  {"linear", kLinear},
                  {"cosine", kCosine},
                  {"inverse-square-root", kInverseSquareRoot},
                  {"WSD", kWsd},
                  {"infinite-cosine", kInfiniteCosine},
                  {"infinite-inv-square-root", kInfiniteInverseSquareRoot}},
                 "The learning rate schedule after the warm-up.");
  add_length_flags(options, flags);
  add_megatron_lm_flags(options, flags);
  add_alcf_flags(options, flags);
  add_deepspeed_flags(options, flags);
}

LrSchedule to_schedule(const Options& options, const ScheduleFlags& flags,
                       const ScheduledRun& run) {
  if (flags.deepspeed.kind != Kind::kNone) {
    options.report_ignored(
        {"--min-lr", "--lr-decay-style", "--lr-decay-iters", "--lr-decay-samples",
         "--lr-decay-tokens", "--lr-warmup-samples", "--lr-warmup-tokens", "--lr-warmup-fraction",
         "--lr_constant_plus_cooldown", "--lr_constant_plus_cooldown_frac", "--constant-lr",
         "--lr-cooldown-fraction", "--lr-constant-fraction", "--timescale", "--lr-wsd-decay-iters",
         "--lr-wsd-decay-samples", "--lr-wsd-decay-style", "--decoupled-lr", "--decoupled-min-lr"},
        "with --ds-scheduler");
    return {};
  }
  const bool cools_down = flags.cools_down && flags.style == DecayStyle::kConstant;
  LrSchedule schedule{.style = flags.style,
                      .max_lr = required(flags.peak, "--lr"),
                      .min_lr = flags.floor,
                      .cooldown_fraction = cools_down ? flags.cooldown_fraction : 0,
                      .plateau = flags.plateau};
  if (schedule.min_lr > schedule.max_lr) {
    refuse("--min-lr {} must not be above --lr {}", schedule.min_lr, schedule.max_lr);
  }
  set_lengths(flags, run, schedule);
  if (schedule.style == DecayStyle::kWsd) set_wsd(flags, run, schedule);
  if (schedule.has_plateau()) check_plateau(schedule);
  report_ignored_flags(options, flags, schedule);
  return schedule;
}

std::optional<DecoupledLr> to_decoupled_lr(const Options& options, const ScheduleFlags& flags) {
  if (flags.deepspeed.kind != Kind::kNone) return std::nullopt;
  if (!flags.decoupled_peak) {
    options.report_ignored({"--decoupled-min-lr"}, "without --decoupled-lr");
    return std::nullopt;
  }
  if (flags.style == DecayStyle::kConstant && !flags.cools_down) {
    options.report_ignored({"--decoupled-min-lr"}, "with a constant learning rate");
    return DecoupledLr{*flags.decoupled_peak};
  }
  const DecoupledLr rates{*flags.decoupled_peak, flags.decoupled_floor.value_or(flags.floor)};
  if (rates.min_lr > rates.max_lr) {
    refuse("--decoupled-min-lr {} (by default --min-lr) must not be above --decoupled-lr {}",
           rates.min_lr, rates.max_lr);
  }
  return rates;
}

std::vector<std::pair<std::string, DecayShape>> decay_shapes() {
  using enum DecayShape;
  return {{"exponential", kExponential},
          {"linear", kLinear},
          {"cosine", kCosine},
          {"minus_sqrt", kMinusSqrt}};
}

DeepSpeedSchedule to_deepspeed_schedule(const Options& options, const ScheduleFlags& flags,
                                        const ScheduledRun& run) {
  DeepSpeedSchedule schedule = flags.deepspeed;
  if (schedule.kind == Kind::kNone) {
    options.report_ignored(
        {"--warmup-num-steps", "--warmup-type", "--total-num-steps", "--warmup-min-lr",
         "--warmup-max-lr", "--warmup-min-ratio", "--cos-min-ratio"},
        "without --ds-scheduler");
    return {};
  }
  if (flags.warmup_steps) options.report_ignored({"--lr-warmup-iters"}, "with --warmup-num-steps");
  schedule.warmup_steps =
      flags.warmup_steps.value_or(flags.warmup.iterations.value_or(schedule.warmup_steps));
  schedule.total_steps = flags.total_steps.value_or(run.iterations);
  constexpr const char* kWhen = "with this --ds-scheduler";
  if (schedule.kind == Kind::kWarmup) options.report_ignored({"--total-num-steps"}, kWhen);
  if (schedule.kind == Kind::kWarmupCosine) {
    options.report_ignored({"--warmup-min-lr", "--warmup-max-lr"}, kWhen);
    schedule.max_lr = required(flags.peak, "--lr");
    schedule.start = flags.start_ratio * schedule.max_lr;
    schedule.end = flags.end_ratio * schedule.max_lr;
    return schedule;
  }
  options.report_ignored({"--warmup-min-ratio", "--cos-min-ratio"}, kWhen);
  schedule.max_lr =
      required(flags.deepspeed_peak ? flags.deepspeed_peak : flags.peak, "--lr or --warmup-max-lr");
  schedule.end = schedule.start;
  if (flags.peak != schedule.max_lr) {
    options.report_ignored({"--lr"}, fmt::format("where --warmup-max-lr is {}", schedule.max_lr));
  }
  if (schedule.start > schedule.max_lr) {
    refuse("--warmup-min-lr {} must not be above --warmup-max-lr {}", schedule.start,
           schedule.max_lr);
  }
  return schedule;
}

}  // namespace megalith
