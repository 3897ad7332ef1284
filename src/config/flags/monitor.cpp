#include "config/flags/monitor.h"

#include <strings.h>
#include <algorithm>
#include <array>

#include "base/environment.h"
#include "base/error.h"
#include "config/flags/files.h"

namespace megalith {
namespace {

void add_log_flags(Options& options, MonitorSettings& flags) {
  using enum FlopsFormula;
  using enum TimerSettings::Report;
  options.section("Logs", OnResume::kPerJob);
  options.add(
      "--log-interval", flags.log_interval, kPositive,
      "Iterations between log lines. A run that is shorter than the default logs ten times.");
  options.add("--metrics-file", flags.metrics_file,
              "A JSON Lines file with one line of metrics per iteration. Default: metrics.jsonl in "
              "the --save folder.");
  add_overwrite_flag(options, flags.overwrites);
  options.toggle("--log-params-norm", flags.has_weight_norm, "Logs the norm of the weights.");
  options.toggle("--log-num-zeros-in-grad", flags.has_zero_count,
                 "Logs how many elements of the gradient are zero.");
  options.add("--log-layer-norms-interval", flags.layer_norms_interval, kPositive,
              "Iterations between measurements of each layer's weight, gradient, update and "
              "activation norms, for the metrics file, the dashboards and the report.");
  options.toggle_off(
      "--no-step-diagnosis", flags.diagnoses_steps,
      "Does not run a spike or a non-finite step again to name its first faulty layer "
      "and its samples with the highest loss.");
  options.choice("--tflops-formula", flags.flops_formula,
                 {{"gqa-fixed", kGqaFixed}, {"old", kOld}, {"lm", kLm}},
                 "The formula for the logged TFLOPs: Megatron-DeepSpeed's current one, its older "
                 "one, or ALCF's.");
  options.add("--timing-log-level", flags.timers.level, {.least = 0, .most = 2},
              "1 times the phases of each iteration, and 2 also those of each micro-batch.");
  options.choice("--timing-log-option", flags.timers.report,
                 {{"max", kMax}, {"minmax", kMinMax}, {"all", kAll}},
                 "How the timers are summarised across ranks.");
}

void add_profile_flags(Options& options, ProfileSettings& flags) {
  options.toggle("--profile", flags.is_on,
                 "Prints rank 0's time per kernel and collective, and marks each with an NVTX "
                 "range. A value, such as Megatron-DeepSpeed's pt, is ignored.");
  options.ignore_value("--profile");
  options.add("--profile_steps", flags.window,
              "FIRST,LAST: the steps to profile, counted from the start of this job. Default: all "
              "but the first.");
  options.add("--profile-file", flags.file, "Also writes the profile to this file, as JSON.");
}

ProfileSettings to_profile_settings(const Options& options, ProfileSettings flags) {
  if (!flags.is_on)
    options.report_ignored({"--profile_steps", "--profile-file"}, "without --profile");
  if (!flags.is_on || flags.window.empty()) return flags;
  const std::string_view window = flags.window;
  const size_t comma = window.find(',');
  if (comma == std::string_view::npos)
    refuse("--profile_steps takes FIRST,LAST, such as 2,3, not '{}'", window);
  // Megatron-DeepSpeed scripts may start at 0.
  flags.first = std::max<int64_t>(
      1, parse_number<int64_t>("--profile_steps", window.substr(0, comma), kNotNegative));
  flags.last = parse_number<int64_t>("the LAST of --profile_steps", window.substr(comma + 1),
                                     {.least = static_cast<double>(flags.first)});
  return flags;
}

void add_tensorboard_flags(Options& options, TensorBoardSettings& flags) {
  options.section("TensorBoard", OnResume::kPerJob);
  options.add("--tensorboard-dir", flags.folder,
              "Writes TensorBoard event files with Megatron's tags to this folder.");
  options.add("--tensorboard-log-interval", flags.interval, kPositive,
              "Iterations between data points, also for Weights & Biases.");
  options.no_effect("--tensorboard-queue-size", Arity::kOne, "events are written as they happen.");
  options.toggle("--log-timers-to-tensorboard", flags.has_timers,
                 "Adds the timers and the time per iteration.");
  options.toggle("--log-batch-size-to-tensorboard", flags.has_batch_size, "Adds the batch size.");
  options.toggle("--log-world-size-to-tensorboard", flags.has_world_size,
                 "Adds the number of ranks.");
  options.toggle("--log-memory-to-tensorboard", flags.has_memory, "Adds device memory usage.");
  options.toggle("--log-validation-ppl-to-tensorboard", flags.has_perplexity,
                 "Adds the perplexity of each evaluation.");
  options.toggle("--log-optimizer-states-to-tensorboard", flags.has_optimizer_states,
                 "Adds norms of the weights and of the optimizer's moments.");
  options.toggle_off("--no-log-loss-scale-to-tensorboard", flags.has_loss_scale,
                     "Leaves out the loss scale.");
  options.toggle_off("--no-log-learnig-rate-to-tensorboard", flags.has_learning_rate,
                     "Leaves out the learning rate. The spelling is Megatron's.");
}

void add_wandb_flags(Options& options, WandbSettings& flags) {
  options.section("Weights & Biases", OnResume::kPerJob);
  options.add(
      "--wandb-project", flags.project,
      "Logs the run to this project, using the wandb Python package. Default: $WANDB_PROJECT.");
  options.add("--wandb-exp-name", flags.name, "The run's name.");
  options.add("--wandb-group", flags.group, "The run's group.");
  options.add("--wandb-team", flags.team, "The team or user that owns the project.");
  options.add(
      "--wandb-save-dir", flags.folder,
      "Where the client creates its wandb folder. Default: $WANDB_DIR, or the --save folder.");
  options.add("--wandb-wait-seconds", flags.timeout_seconds, {.least = 0, .most = 86400},
              "How long to wait for the wandb client when the job ends.");
}

void add_deepspeed_flags(Options& options, DeepSpeedReports& flags) {
  options.section("DeepSpeed's reports", OnResume::kPerJob);
  options.add("--ds-tensorboard-dir", flags.tensorboard_folder,
              "Writes TensorBoard event files with DeepSpeed's tags to this folder.");
  options.add("--ds-csv-dir", flags.csv_folder,
              "Writes a CSV file for each of DeepSpeed's tags to this folder.");
  options.add("--steps-per-print", flags.print_interval, kPositive,
              "Iterations between DeepSpeed's progress lines.");
  options.toggle("--wall-clock-breakdown", flags.has_breakdown,
                 "Prints the times of the forward pass, the backward pass and the optimizer step.");
  options.add("--flops-profile-step", flags.profile_step, kPositive,
              "Reports the parameters, FLOPs and times of this iteration of the job.");
  options.add("--flops-profile-file", flags.profile_file,
              "Writes the FLOPs profile to this file instead of standard output.");
  options.toggle("--log-communication", flags.has_communication,
                 "Prints a summary of rank 0's collectives when the job ends.");
  options.toggle("--log-communication-verbose", flags.has_communication_often,
                 "Also prints that summary with each log line.");
}

bool is_wandb_disabled() {
  const std::string word(env_string("WANDB_DISABLED"));
  const bool says_no =
      std::ranges::any_of(std::array{"", "0", "false", "no", "off"},
                          [&](const char* no) { return strcasecmp(word.c_str(), no) == 0; });
  return !says_no || env_string("WANDB_MODE") == "disabled";
}

WandbSettings to_wandb_settings(const Options& options, WandbSettings flags,
                                const Path& save_folder) {
  const std::initializer_list<std::string_view> names = {
      "--wandb-project", "--wandb-exp-name", "--wandb-group",
      "--wandb-team",    "--wandb-save-dir", "--wandb-wait-seconds"};
  if (is_wandb_disabled()) {
    options.report_ignored(names, "with WANDB_DISABLED or WANDB_MODE=disabled");
    return {};
  }
  if (flags.project.empty()) flags.project = env_string("WANDB_PROJECT");
  if (flags.project.empty()) options.report_ignored(names, "without a project");
  if (flags.project.empty() && (options.given("--wandb-project") || has_env("WANDB_PROJECT"))) {
    note("warning: nothing goes to Weights & Biases, because {} is empty; name a project",
         options.given("--wandb-project") ? "--wandb-project" : "WANDB_PROJECT");
  }
  if (flags.folder.empty()) flags.folder = env_string("WANDB_DIR");
  if (flags.folder.empty()) flags.folder = save_folder;
  return flags;
}

void report_ignored_flags(const Options& options, const MonitorSettings& settings) {
  if (!settings.has_charts()) {
    options.report_ignored(
        {"--tensorboard-log-interval", "--log-timers-to-tensorboard",
         "--log-batch-size-to-tensorboard", "--log-world-size-to-tensorboard",
         "--log-memory-to-tensorboard", "--log-validation-ppl-to-tensorboard",
         "--log-optimizer-states-to-tensorboard", "--no-log-loss-scale-to-tensorboard",
         "--no-log-learnig-rate-to-tensorboard"},
        "without --tensorboard-dir or Weights & Biases");
  }
  if (!settings.has_charts() && settings.metrics_file.empty()) {
    options.report_ignored({"--log-layer-norms-interval"},
                           "without a metrics file, --tensorboard-dir or Weights & Biases");
  }
  if (settings.timers.level == 0)
    options.report_ignored({"--timing-log-option"}, "with --timing-log-level 0");
  if (!settings.deepspeed.profile_step)
    options.report_ignored({"--flops-profile-file"}, "without --flops-profile-step");
  if (!settings.deepspeed.has_communication)
    options.report_ignored({"--log-communication-verbose"}, "without --log-communication");
}

}  // namespace

void add_monitor_flags(Options& options, MonitorSettings& flags) {
  add_log_flags(options, flags);
  add_profile_flags(options, flags.profile);
  add_tensorboard_flags(options, flags.tensorboard);
  add_wandb_flags(options, flags.wandb);
  add_deepspeed_flags(options, flags.deepspeed);
}

MonitorSettings to_monitor_settings(const Options& options, MonitorSettings flags,
                                    const Path& save_folder) {
  if (flags.metrics_file.empty() && !save_folder.empty())
    flags.metrics_file = save_folder / kMetricsFileName;
  flags.wandb = to_wandb_settings(options, flags.wandb, save_folder);
  flags.profile = to_profile_settings(options, flags.profile);
  report_ignored_flags(options, flags);
  return flags;
}

}  // namespace megalith
