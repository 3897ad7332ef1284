#include "config/flags/schedule.h"

#include "base/error.h"
#include "config/flags/optimizer.h"

namespace megalith {
namespace {

using Kind = DeepSpeedSchedule::Kind;

void add_length_flags(Options& options, ScheduleFlags& flags) {
  options.add("--lr-decay-iters", flags.decay.iterations, kPositive,
              "The iteration at which the decay ends. Default: --train-iters.");
  options.add("--lr-warmup-iters", flags.warmup.iterations, kNotNegative,
              "Iterations of a linear rise from 0.");
  options.add("--lr-decay-samples", flags.decay.samples, kPositive,
              "With --train-samples, the sample at which the decay ends. Default: the last.");
  options.add("--lr-warmup-samples", flags.warmup.samples, kNotNegative,
              "With --train-samples, the samples of a linear rise from 0.");
  options.add("--lr-warmup-fraction", flags.warmup_fraction, kShare,
              "The rise as a share of the decay in iterations or samples.");
  options.add("--lr-decay-tokens", flags.decay.tokens, kPositive,
              "The token at which the decay ends; it overrides the other units.");
  options.add("--lr-warmup-tokens", flags.warmup.tokens, kNotNegative,
              "Tokens of a linear rise from 0; it overrides the other units.");
}

void add_alcf_flags(Options& options, ScheduleFlags& flags) {
  options.toggle("--lr_constant_plus_cooldown", flags.cools_down,
                 "The constant style ends in a fall to --min-lr, along 1 - sqrt(x).");
  options.add("--lr_constant_plus_cooldown_frac", flags.cooldown_fraction, kShare,
              "That fall as a share of the time until the decay ends.");
  options.add("--constant-lr", flags.plateau.lr, kRate, "The plateau of the infinite styles.");
  options.add("--lr-cooldown-fraction", flags.plateau.descent_fraction, kShare,
              "Their descent to it, as a share of the time until the decay ends.");
  options.add("--lr-constant-fraction", flags.plateau.fraction, kShare,
              "Their stay on it, likewise. An exponential fall to --min-lr takes the rest.");
  options.add("--timescale", flags.plateau.timescale, {.least = 1e-6, .most = 1e30},
              "How steeply infinite-inv-square-root starts its descent.");
  options.refused("--lr-finder",
                  "the sweep of rates is not built; a long --lr-warmup-iters gives "
                  "the loss at each rate in the metrics file");
}

void add_deepspeed_flags(Options& options, ScheduleFlags& flags) {
  using enum DeepSpeedSchedule::WarmupType;
  options.section("Learning rate, by DeepSpeed's schedulers", OnResume::kChecked);
  options.choice("--ds-scheduler", flags.deepspeed.kind,
                 {{"none", Kind::kNone},
                  {"WarmupLR", Kind::kWarmup},
                  {"WarmupDecayLR", Kind::kWarmupDecay},
                  {"WarmupCosineLR", Kind::kWarmupCosine}},
                 "Replaces --lr-decay-style and its lengths.");
  options.add("--warmup-num-steps", flags.warmup_steps, kNotNegative,
              "Iterations of the rise; at least 2 are taken. Default: --lr-warmup-iters, or 1000.");
  options.choice("--warmup-type", flags.deepspeed.warmup_type,
                 {{"log", kLogarithmic}, {"linear", kLinear}}, "The curve of the rise.");
  options.add("--total-num-steps", flags.total_steps, kPositive,
              "The iteration at which the decay ends. Default: the last.");
  options.add("--warmup-min-lr", flags.deepspeed.start, kRate,
              "The first rate of WarmupLR, and the first and last of WarmupDecayLR.");
  options.add("--warmup-max-lr", flags.deepspeed_peak, kRate, "Their highest rate. Default: --lr.");
  options.add("--warmup-min-ratio", flags.start_ratio, kShare,
              "The first rate of WarmupCosineLR, as a share of --lr.");
  options.add("--cos-min-ratio", flags.end_ratio, kShare, "Its last rate, likewise.");
}

/// In samples. Only the unit of the run is allowed.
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
        "--lr-cooldown-fraction {}, --lr-constant-fraction {} and the warm-up's share of {} must "
        "not add up to more than 1",
        plateau.descent_fraction, plateau.fraction, warmup);
  }
}

void report_idle_flags(const Options& options, const ScheduleFlags& flags,
                       const LrSchedule& schedule) {
  if (flags.warmup.tokens) {
    options.report_idle({"--lr-warmup-iters", "--lr-warmup-samples", "--lr-warmup-fraction"},
                        "with --lr-warmup-tokens");
  }
  if (!schedule.decays()) {
    options.report_idle({"--min-lr", "--lr-decay-tokens"}, "with a constant rate");
  }
  if ((!schedule.decays() || flags.decay.tokens) &&
      (!flags.warmup_fraction || flags.warmup.tokens)) {
    options.report_idle({"--lr-decay-iters", "--lr-decay-samples"},
                        schedule.decays() ? "with --lr-decay-tokens" : "with a constant rate");
  }
  if (schedule.style != DecayStyle::kConstant) {
    options.report_idle({"--lr_constant_plus_cooldown", "--lr_constant_plus_cooldown_frac"},
                        "without --lr-decay-style constant");
  } else if (!flags.cools_down) {
    options.report_idle({"--lr_constant_plus_cooldown_frac"},
                        "without --lr_constant_plus_cooldown");
  }
  if (!schedule.has_plateau()) {
    options.report_idle({"--constant-lr", "--lr-cooldown-fraction", "--lr-constant-fraction"},
                        "without an infinite --lr-decay-style");
  }
  if (schedule.style != DecayStyle::kInfiniteInverseSquareRoot) {
    options.report_idle({"--timescale"}, "without --lr-decay-style infinite-inv-square-root");
  }
}

}  // namespace

void add_schedule_flags(Options& options, ScheduleFlags& flags) {
  using enum DecayStyle;
  options.section("Learning rate", OnResume::kChecked);
  options.add("--lr", flags.peak, kRate, "The highest rate. Required.");
  options.add("--min-lr", flags.floor, kRate, "Where the decay ends.");
  options.choice("--lr-decay-style", flags.style,
                 {{"constant", kConstant},
                  {"linear", kLinear},
                  {"cosine", kCosine},
                  {"inverse-square-root", kInverseSquareRoot},
                  {"infinite-cosine", kInfiniteCosine},
                  {"infinite-inv-square-root", kInfiniteInverseSquareRoot}},
                 "The curve after the warm-up.");
  add_length_flags(options, flags);
  add_alcf_flags(options, flags);
  add_deepspeed_flags(options, flags);
}

LrSchedule to_schedule(const Options& options, const ScheduleFlags& flags,
                       const ScheduledRun& run) {
  if (flags.deepspeed.kind != Kind::kNone) {
    options.report_idle(
        {"--min-lr", "--lr-decay-style", "--lr-decay-iters", "--lr-decay-samples",
         "--lr-decay-tokens", "--lr-warmup-samples", "--lr-warmup-tokens", "--lr-warmup-fraction",
         "--lr_constant_plus_cooldown", "--lr_constant_plus_cooldown_frac", "--constant-lr",
         "--lr-cooldown-fraction", "--lr-constant-fraction", "--timescale"},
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
  if (schedule.has_plateau()) check_plateau(schedule);
  report_idle_flags(options, flags, schedule);
  return schedule;
}

DeepSpeedSchedule to_deepspeed_schedule(const Options& options, const ScheduleFlags& flags,
                                        const ScheduledRun& run) {
  DeepSpeedSchedule schedule = flags.deepspeed;
  if (schedule.kind == Kind::kNone) {
    options.report_idle(
        {"--warmup-num-steps", "--warmup-type", "--total-num-steps", "--warmup-min-lr",
         "--warmup-max-lr", "--warmup-min-ratio", "--cos-min-ratio"},
        "without --ds-scheduler");
    return {};
  }
  if (flags.warmup_steps) options.report_idle({"--lr-warmup-iters"}, "with --warmup-num-steps");
  schedule.warmup_steps =
      flags.warmup_steps.value_or(flags.warmup.iterations.value_or(schedule.warmup_steps));
  schedule.total_steps = flags.total_steps.value_or(run.iterations);
  constexpr const char* kWhen = "with this --ds-scheduler";
  if (schedule.kind == Kind::kWarmup) options.report_idle({"--total-num-steps"}, kWhen);
  if (schedule.kind == Kind::kWarmupCosine) {
    options.report_idle({"--warmup-min-lr", "--warmup-max-lr"}, kWhen);
    schedule.max_lr = required(flags.peak, "--lr");
    schedule.start = flags.start_ratio * schedule.max_lr;
    schedule.end = flags.end_ratio * schedule.max_lr;
    return schedule;
  }
  options.report_idle({"--warmup-min-ratio", "--cos-min-ratio"}, kWhen);
  schedule.max_lr =
      required(flags.deepspeed_peak ? flags.deepspeed_peak : flags.peak, "--lr or --warmup-max-lr");
  schedule.end = schedule.start;
  if (flags.peak != schedule.max_lr) {
    options.report_idle({"--lr"}, fmt::format("where --warmup-max-lr is {}", schedule.max_lr));
  }
  if (schedule.start > schedule.max_lr) {
    refuse("--warmup-min-lr {} must not be above --warmup-max-lr {}", schedule.start,
           schedule.max_lr);
  }
  return schedule;
}

}  // namespace megalith
