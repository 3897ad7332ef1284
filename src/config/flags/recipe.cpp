#include "config/flags/recipe.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "config/flags/param_groups.h"

namespace megalith {
namespace {

void add_weight_decay_flags(Options& options, RecipeFlags& flags) {
  using enum WeightDecay::Style;
  options.add("--weight-decay", flags.weight_decay.end, kNonNegativeFloat,
              "Weight decay for matrices and embeddings. Biases and norm weights are not decayed.");
  options.choice("--weight-decay-incr-style", flags.weight_decay.style,
                 {{"constant", kConstant}, {"linear", kLinear}, {"cosine", kCosine}},
                 "The schedule of the weight decay over the whole run.");
  options.add("--start-weight-decay", flags.start_weight_decay, kNonNegativeFloat,
              "The initial value of the weight decay schedule.");
  options.add("--end-weight-decay", flags.end_weight_decay, kNonNegativeFloat,
              "The final value of the weight decay schedule.");
  options.alternatives({"--weight-decay", "--weight-decay-incr-style"});
}

void add_resume_flags(Options& options, RecipeFlags& flags) {
  options.toggle("--override-opt_param-scheduler", flags.prefers_flags,
                 "When resuming, uses the flags' optimizer and schedule settings where they differ "
                 "from the checkpoint's.");
  options.toggle("--use-checkpoint-opt_param-scheduler", flags.prefers_checkpoint,
                 "When resuming, uses the checkpoint's optimizer and schedule settings where they "
                 "differ from the flags.");
  options.on_resume(OnResume::kPerJob,
                    {"--override-opt_param-scheduler", "--use-checkpoint-opt_param-scheduler"});
}

void add_loss_scale_flags(Options& options, RecipeFlags& flags) {
  LossScaling& dynamic = flags.dynamic_loss_scale;
  options.section("Loss scaling, for mixed precision with --fp16");
  options.add("--loss-scale", flags.fixed_loss_scale, kPositiveFloat,
              "A static loss scale, in place of dynamic loss scaling.");
  options.add("--initial-loss-scale", dynamic.initial, kPositiveFloat,
              "The initial value of the dynamic loss scale.");
  options.add("--min-loss-scale", dynamic.minimum, kPositiveFloat,
              "The minimum value of the dynamic loss scale.");
  options.add("--loss-scale-window", dynamic.window, {.least = 1, .allows_float = true},
              "The loss scale doubles after this many consecutive iterations without overflow.");
  options.add("--hysteresis", dynamic.hysteresis, kPositive,
              "Once this many overflows have occurred since the loss scale last doubled, each "
              "overflow halves it.");
  options.toggle("--consecutive-hysteresis", dynamic.counts_consecutive_overflows,
                 "Only consecutive overflows count towards --hysteresis.");
  options.choice("--loss-scale-rule", dynamic.rule,
                 {{"megatron", LossScaleRule::kMegatron}, {"deepspeed", LossScaleRule::kDeepSpeed}},
                 "Whose dynamic loss scaling to follow. DeepSpeed's waits one more iteration after "
                 "an overflow before doubling, and ends the run on an overflow that would halve "
                 "the scale at --min-loss-scale.");
  options.alternatives({"--loss-scale", "--initial-loss-scale"});
}

ScheduledRun scheduled_run(const BatchFlags& flags, const Job& job) {
  const BatchSizes& sizes = job.batch_sizes;
  // A missing length has been reported. A long one lets the schedule's flags be checked too.
  const RunLength length = flags.iterations || flags.samples || flags.tokens
                               ? to_run_length(flags, sizes, job.data.seq_length)
                               : RunLength{1 << 30, (int64_t{1} << 30) * sizes.global};
  return {length.iterations, static_cast<double>(length.samples),
          flags.iterations ? std::optional(sizes.global) : std::nullopt};
}

WeightDecay to_weight_decay(const Options& options, const RecipeFlags& flags, double samples) {
  if (flags.weight_decay.style == WeightDecay::Style::kConstant) {
    options.report_ignored({"--start-weight-decay", "--end-weight-decay"},
                           "without a --weight-decay-incr-style");
    return flags.weight_decay;
  }
  if (!flags.start_weight_decay || !flags.end_weight_decay) {
    refuse("--weight-decay-incr-style needs --start-weight-decay and --end-weight-decay");
  }
  options.report_ignored({"--weight-decay"}, "with a --weight-decay-incr-style");
  return {flags.weight_decay.style, *flags.start_weight_decay, *flags.end_weight_decay, samples};
}

Recipe to_recipe(const Options& options, const RecipeFlags& flags, const ScheduledRun& run) {
  Recipe recipe;
  check_all(
      {[&] { recipe.optimizer = to_optimizer_settings(options, flags.optimizer); },
       [&] { recipe.schedule = to_schedule(options, flags.schedule, run); },
       [&] { recipe.deepspeed_schedule = to_deepspeed_schedule(options, flags.schedule, run); },
       [&] { recipe.weight_decay = to_weight_decay(options, flags, run.samples); },
       [&] { recipe.decoupled = to_decoupled_lr(options, flags.schedule); }});
  return recipe;
}

Json recipe_in(const Checkpoint& checkpoint) {
  return checkpoint.training().value("recipe", Json::object());
}

/// The schedule up to the cooldown is the checkpoint's, so its flags are not needed.
Recipe to_cooldown_recipe(const Options& options, const RecipeFlags& flags, RecipeSource source,
                          const Checkpoint& checkpoint, const Progress& progress) {
  std::vector<std::string_view> unused = {"--train-iters", "--train-samples", "--train-tokens"};
  for (const char* section : {kScheduleSection, kDeepSpeedScheduleSection})
    std::ranges::copy(options.names_in(section), std::back_inserter(unused));
  options.report_ignored(unused, "with --cooldown-iters");
  const std::string folder = checkpoint.folder().string();
  const Recipe before = stored_recipe({}, recipe_in(checkpoint), folder);
  Recipe recipe = before;
  recipe.optimizer = to_optimizer_settings(options, flags.optimizer);
  recipe.weight_decay = to_weight_decay(options, flags, before.weight_decay.samples);
  recipe = resume_recipe(recipe, recipe_in(checkpoint), source, folder);
  recipe.cooldown = to_cooldown(flags.cooldown, before, progress);
  return recipe;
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
  if (!is_fp16) options.report_ignored({"--loss-scale"}, "without --fp16");
  if (!is_fp16 || flags.fixed_loss_scale) {
    options.report_ignored({"--initial-loss-scale", "--min-loss-scale", "--loss-scale-window",
                            "--hysteresis", "--consecutive-hysteresis", "--loss-scale-rule"},
                           is_fp16 ? "with --loss-scale" : "without --fp16");
    return {.initial = is_fp16 ? *flags.fixed_loss_scale : 1};
  }
  const LossScaling& dynamic = flags.dynamic_loss_scale;
  if (dynamic.initial < dynamic.minimum) {
    refuse("--initial-loss-scale {} must not be below --min-loss-scale {}", dynamic.initial,
           dynamic.minimum);
  }
  return dynamic;
}

}  // namespace

void add_recipe_flags(Options& options, RecipeFlags& flags) {
  add_optimizer_flags(options, flags.optimizer);
  add_weight_decay_flags(options, flags);
  add_param_group_flag(options, flags.param_groups);
  add_resume_flags(options, flags);
  add_schedule_flags(options, flags.schedule);
  add_cooldown_flags(options, flags.cooldown);
  add_loss_scale_flags(options, flags);
}

void set_recipe(const Options& options, const RecipeFlags& flags, const BatchFlags& run,
                const std::optional<Checkpoint>& resumed, Job& job) {
  const RecipeSource source = to_recipe_source(flags);
  if (flags.cooldown.iterations) {
    if (!resumed)
      refuse(
          "--cooldown-iters continues a run; give --load, without --finetune or --no-load-optim");
    job.recipe = to_cooldown_recipe(options, flags, source, *resumed, job.start.progress);
  } else {
    options.report_ignored({"--cooldown-style", "--cooldown-min-lr"}, "without --cooldown-iters");
    job.recipe = to_recipe(options, flags, scheduled_run(run, job));
    if (resumed)
      job.recipe =
          resume_recipe(job.recipe, recipe_in(*resumed), source, resumed->folder().string());
  }
  job.loss_scaling = to_loss_scaling(options, flags, job.trainer.precision);
  if (!job.trainer.model) return;
  set_update_rules(flags.param_groups, job);
  const auto& frozen = job.start.progress.frozen_since;
  if (frozen.contains("embedding.words") &&
      (job.trainer.model->vocabulary.is_tied || frozen.contains("head.weight"))) {
    options.report_ignored({"--decoupled-lr", "--decoupled-min-lr"},
                           "while the embeddings and the head are frozen");
  }
}

void check_resumed_lr(const RecipeFlags& flags, const Checkpoint& resumed, const Job& job) {
  if (job.loop.is_over(job.start.progress) || job.recipe.sweep) return;
  const Recipe before = stored_recipe(job.recipe, recipe_in(resumed), resumed.folder().string());
  check_lr_jump(flags.cooldown, before, job.recipe, job.start.progress);
}

}  // namespace megalith
