#include "config/recipe_flags.h"

#include <nlohmann/json.hpp>

#include "base/error.h"

namespace megalith {
namespace {

constexpr Range kFraction{.least = 0, .most = 1};
constexpr Range kRate{.least = 0, .most = 1e30};
constexpr Range kScale{.least = 1e-30, .most = 1e30};

void add_optimizer_flags(Options& options, OptimizerSettings& optimizer) {
  using enum OptimizerKind;
  options.section("Optimizer");
  options.choice("--optimizer", optimizer.kind,
                 {{"adam", kAdamW},
                  {"adamw", kAdamW},
                  {"apex.adam", kAdamW},
                  {"sgd", kSgd},
                  {"apex.sgd", kSgd}},
                 "Every Adam here has decoupled weight decay.");
  options.add("--adam-beta1", optimizer.beta1, kFraction, "Decay of the first moment.");
  options.add("--adam-beta2", optimizer.beta2, kFraction, "Decay of the second moment.");
  options.add("--adam-eps", optimizer.epsilon, kScale, "Added to the root of the second moment.");
  options.add("--sgd-momentum", optimizer.momentum, kFraction, "SGD's momentum.");
  options.add("--weight-decay", optimizer.weight_decay, kRate,
              "On matrices and embeddings; never on biases or norm gains.");
  options.add("--clip-grad", optimizer.clip, kRate, "The limit of the gradient norm; 0 for none.");
}

void add_schedule_flags(Options& options, RecipeFlags& flags) {
  using enum DecayStyle;
  options.section("Learning rate");
  options.add("--lr", flags.peak, kRate, "The highest rate. Required.");
  options.add("--min-lr", flags.floor, kRate, "Where the decay ends.");
  options.choice("--lr-decay-style", flags.style,
                 {{"constant", kConstant},
                  {"linear", kLinear},
                  {"cosine", kCosine},
                  {"inverse-square-root", kInverseSquareRoot}},
                 "The curve after the warm-up.");
  options.add("--lr-decay-iters", flags.decay_iterations, kPositive,
              "The iteration at which the decay ends. Default: --train-iters.");
  options.add("--lr-warmup-iters", flags.warmup_iterations, kNotNegative,
              "Iterations of a linear rise from 0.");
  options.add("--lr-decay-samples", flags.decay_samples, kPositive,
              "With --train-samples, the sample at which the decay ends. Default: the last.");
  options.add("--lr-warmup-samples", flags.warmup_samples, kNotNegative,
              "With --train-samples, the samples of a linear rise from 0.");
  options.add("--lr-warmup-fraction", flags.warmup_fraction, kFraction,
              "The rise as a share of the time until the decay ends.");
  options.toggle("--override-opt_param-scheduler", flags.prefers_flags,
                 "On resuming, follow the flags where the optimizer or schedule differs from the "
                 "checkpoint's.");
  options.toggle("--use-checkpoint-opt_param-scheduler", flags.prefers_checkpoint,
                 "On resuming, follow the checkpoint there.");
}

void add_loss_scale_flags(Options& options, RecipeFlags& flags) {
  LossScaling& dynamic = flags.dynamic_loss_scale;
  options.section("Loss scale, with --fp16");
  options.add("--loss-scale", flags.fixed_loss_scale, kScale,
              "A fixed scale in place of the dynamic one.");
  options.add("--initial-loss-scale", dynamic.initial, kScale, "Where the dynamic scale starts.");
  options.add("--min-loss-scale", dynamic.least, kScale, "Below which it never falls.");
  options.add("--loss-scale-window", dynamic.window, kPositive,
              "Clean iterations in a row after which it doubles.");
  options.add("--hysteresis", dynamic.hysteresis, kPositive,
              "From this overflow on since it last doubled, each one halves it.");
}

/// The schedule's flags in the unit in which the length of the run was given.
struct ScheduleLengths {
  const char* unit;  ///< As the flags' names end.
  int64_t unit_samples;
  int64_t run;
  std::optional<int64_t> decay;
  int64_t warmup;
};

ScheduleLengths lengths_of(const RecipeFlags& flags, const BatchFlags& run,
                           int64_t global_batch_size) {
  const auto forbid = [](bool is_given, const char* part, const char* wrong, const char* right) {
    if (!is_given) return;
    refuse("--lr-{0}-{1} goes with --train-{1}; with --train-{2} give --lr-{0}-{2}", part, wrong,
           right);
  };
  if (run.samples) {
    forbid(flags.decay_iterations.has_value(), "decay", "iters", "samples");
    forbid(flags.warmup_iterations > 0, "warmup", "iters", "samples");
    return {"samples", 1, *run.samples, flags.decay_samples, flags.warmup_samples};
  }
  forbid(flags.decay_samples.has_value(), "decay", "samples", "iters");
  forbid(flags.warmup_samples > 0, "warmup", "samples", "iters");
  return {"iters", global_batch_size, required(run.iterations, "--train-iters"),
          flags.decay_iterations, flags.warmup_iterations};
}

Schedule to_schedule(const RecipeFlags& flags, const ScheduleLengths& lengths) {
  if (flags.warmup_fraction && lengths.warmup > 0) {
    refuse("give --lr-warmup-fraction or --lr-warmup-{}, not both", lengths.unit);
  }
  const auto unit = static_cast<double>(lengths.unit_samples);
  const double decay = static_cast<double>(lengths.decay.value_or(lengths.run)) * unit;
  const double warmup = flags.warmup_fraction ? *flags.warmup_fraction * decay
                                              : static_cast<double>(lengths.warmup) * unit;
  const double peak = required(flags.peak, "--lr");
  if (flags.floor > peak) refuse("--min-lr {} must not be above --lr {}", flags.floor, peak);
  if (flags.style != DecayStyle::kConstant && warmup > 0 && warmup >= decay) {
    refuse("the warm-up (--lr-warmup-{}: until {}) must end before the decay does ({}-{}: {})",
           flags.warmup_fraction ? "fraction" : lengths.unit, warmup / unit,
           lengths.decay ? "--lr-decay" : "--train", lengths.unit, decay / unit);
  }
  return {flags.style, peak, flags.floor, warmup, decay};
}

Recipe to_recipe(const Options& options, const RecipeFlags& flags, const BatchFlags& run,
                 int64_t global_batch_size) {
  const OptimizerSettings& optimizer = flags.optimizer;
  if (optimizer.beta1 == 1) refuse("--adam-beta1 must be below 1");
  if (optimizer.beta2 == 1) refuse("--adam-beta2 must be below 1");
  if (optimizer.kind == OptimizerKind::kSgd) {
    options.report_idle({"--adam-beta1", "--adam-beta2", "--adam-eps"}, "with SGD");
  } else {
    options.report_idle({"--sgd-momentum"}, "with Adam");
  }
  if (flags.style == DecayStyle::kConstant) {
    options.report_idle({"--min-lr"}, "with a constant rate");
    if (!flags.warmup_fraction)
      options.report_idle({"--lr-decay-iters", "--lr-decay-samples"}, "with a constant rate");
  }
  return {optimizer, to_schedule(flags, lengths_of(flags, run, global_batch_size))};
}

RecipeSource to_recipe_source(const RecipeFlags& flags) {
  if (flags.prefers_flags && flags.prefers_checkpoint) {
    refuse("give --override-opt_param-scheduler or --use-checkpoint-opt_param-scheduler, not both");
  }
  if (flags.prefers_flags) return RecipeSource::kFlags;
  return flags.prefers_checkpoint ? RecipeSource::kCheckpoint : RecipeSource::kBothAlike;
}

LossScaling to_loss_scaling(const Options& options, const RecipeFlags& flags, DType precision) {
  const bool is_fp16 = precision == DType::kF16;
  if (!is_fp16) options.report_idle({"--loss-scale"}, "without --fp16");
  if (!is_fp16 || flags.fixed_loss_scale) {
    options.report_idle(
        {"--initial-loss-scale", "--min-loss-scale", "--loss-scale-window", "--hysteresis"},
        is_fp16 ? "with --loss-scale" : "without --fp16");
    return {.initial = is_fp16 ? *flags.fixed_loss_scale : 1};
  }
  const LossScaling& dynamic = flags.dynamic_loss_scale;
  if (dynamic.initial < dynamic.least) {
    refuse("--initial-loss-scale {} must not be below --min-loss-scale {}", dynamic.initial,
           dynamic.least);
  }
  return dynamic;
}

}  // namespace

void add_recipe_flags(Options& options, RecipeFlags& flags) {
  add_optimizer_flags(options, flags.optimizer);
  add_schedule_flags(options, flags);
  add_loss_scale_flags(options, flags);
}

void set_recipe(const Options& options, const RecipeFlags& flags, const BatchFlags& run,
                const std::optional<Checkpoint>& resumed, Job& job) {
  job.recipe = to_recipe(options, flags, run, job.batch_sizes.global);
  job.loss_scaling = to_loss_scaling(options, flags, job.trainer.precision);
  const RecipeSource source = to_recipe_source(flags);
  if (!resumed) return;
  job.recipe = resume_recipe(job.recipe, resumed->training().at("recipe"), source,
                             resumed->folder().string());
}

}  // namespace megalith
