#include "config/flags/monitor.h"

#include <strings.h>
#include <algorithm>
#include <array>
#include <map>

#include "base/environment.h"
#include "base/error.h"
#include "config/flags/files.h"
#include "monitor/monitor_settings.h"
#include "monitor/sink.h"

namespace megalith {
namespace {

void add_log_flags(Options& options, MonitorSettings& flags) {
  using enum FlopsFormula;
  using enum TimerSettings::Report;
  options.section("Logs", OnResume::kPerJob);
  options.add("--log-interval", flags.log_interval, kPositive, "Iterations between log lines.");
  options.add("--metrics-file", flags.metrics_file,
              "JSON Lines, one for each iteration. Default: metrics.jsonl in the --save folder.");
  add_overwrite_flag(options, flags.overwrites);
  options.toggle("--log-params-norm", flags.has_weight_norm, "Logs the norm of the weights.");
  options.toggle("--log-num-zeros-in-grad", flags.has_zero_count,
                 "Logs how many elements of the gradient are zero.");
  options.choice("--tflops-formula", flags.flops_formula,
                 {{"gqa-fixed", kGqaFixed}, {"old", kOld}, {"lm", kLm}},
                 "The count behind TFLOPs: Megatron-DeepSpeed's, its older one, or ALCF's.");
  options.add("--timing-log-level", flags.timers.level, {.least = 0, .most = 2},
              "1 times the parts of an iteration, 2 also those of each micro-batch.");
  options.choice("--timing-log-option", flags.timers.report,
                 {{"max", kMax}, {"minmax", kMinMax}, {"all", kAll}},
                 "Which ranks' times the timers print.");
}

void add_profile_flags(Options& options, ProfileSettings& flags) {
  options.toggle("--profile", flags.is_on,
                 "Prints the first rank's time by kernel and collective, and marks each with an "
                 "NVTX range. A value, such as Megatron-DeepSpeed's pt, is ignored.");
  options.ignore_value("--profile");
  options.add("--profile_steps", flags.window,
              "FIRST,LAST of this job's updates to profile. Default: all but the first.");
  options.add("--profile-file", flags.file, "Also gets the profile, as JSON.");
}

ProfileSettings to_profile_settings(const Options& options, ProfileSettings flags) {
  if (!flags.is_on) options.report_idle({"--profile_steps", "--profile-file"}, "without --profile");
  if (!flags.is_on || flags.window.empty()) return flags;
  const std::string_view window = flags.window;
  const size_t comma = window.find(',');
  if (comma == std::string_view::npos)
    refuse("--profile_steps takes FIRST,LAST, such as 2,3, not '{}'", window);
  // Upstream's scripts may start at 0.
  flags.first = std::max<int64_t>(
      1, parse_number<int64_t>("--profile_steps", window.substr(0, comma), kNotNegative));
  flags.last = parse_number<int64_t>("the LAST of --profile_steps", window.substr(comma + 1),
                                     {.least = static_cast<double>(flags.first)});
  return flags;
}

void add_tensorboard_flags(Options& options, TensorBoardSettings& flags) {
  options.section("TensorBoard", OnResume::kPerJob);
  options.add("--tensorboard-dir", flags.folder, "Gets event files with Megatron's tags.");
  options.add("--tensorboard-log-interval", flags.interval, kPositive,
              "Iterations between points, also for Weights & Biases.");
  options.no_effect("--tensorboard-queue-size", true, "events are written as they happen.");
  options.toggle("--log-timers-to-tensorboard", flags.has_timers,
                 "Adds the timers and the time per iteration.");
  options.toggle("--log-batch-size-to-tensorboard", flags.has_batch_size, "Adds the batch size.");
  options.toggle("--log-world-size-to-tensorboard", flags.has_world_size,
                 "Adds the number of ranks.");
  options.toggle("--log-memory-to-tensorboard", flags.has_memory, "Adds the device's memory.");
  options.toggle("--log-validation-ppl-to-tensorboard", flags.has_perplexity,
                 "Adds the perplexity of each evaluation.");
  options.toggle("--log-optimizer-states-to-tensorboard", flags.has_optimizer_states,
                 "Adds norms of the weights and of the optimizer's moments.");
  options.toggle("--no-log-loss-scale-to-tensorboard", flags.has_loss_scale,
                 "Leaves out the loss scale.", false);
  options.toggle("--no-log-learnig-rate-to-tensorboard", flags.has_learning_rate,
                 "Leaves out the learning rate. The spelling is Megatron's.", false);
}

void add_wandb_flags(Options& options, WandbSettings& flags) {
  options.section("Weights & Biases", OnResume::kPerJob);
  options.add("--wandb-project", flags.project,
              "Sends the run to this project, through Python's wandb. Default: $WANDB_PROJECT.");
  options.add("--wandb-exp-name", flags.name, "The run's name.");
  options.add("--wandb-group", flags.group, "The run's group.");
  options.add("--wandb-team", flags.team, "The team or user that owns the project.");
  options.add("--wandb-save-dir", flags.folder,
              "Gets the client's wandb folder. Default: $WANDB_DIR, or the --save folder.");
  options.add("--wandb-wait-seconds", flags.timeout_seconds, {.least = 0, .most = 86400},
              "How long the end of a job waits for the client.");
}

void add_deepspeed_flags(Options& options, DeepSpeedReports& flags) {
  options.section("DeepSpeed's reports", OnResume::kPerJob);
  options.add("--ds-tensorboard-dir", flags.tensorboard_folder,
              "Gets event files with DeepSpeed's tags.");
  options.add("--ds-csv-dir", flags.csv_folder, "Gets a CSV file for each of those tags.");
  options.add("--steps-per-print", flags.print_interval, kPositive,
              "Iterations between DeepSpeed's progress lines.");
  options.toggle("--wall-clock-breakdown", flags.has_breakdown,
                 "Prints the times of the forward pass, the backward pass and the update.");
  options.add("--flops-profile-step", flags.profile_step, kPositive,
              "Reports the parameters, FLOPs and times of this iteration of the job.");
  options.add("--flops-profile-file", flags.profile_file,
              "Gets that report, in place of standard output.");
  options.toggle("--log-communication", flags.has_communication,
                 "Ends with a table of the first rank's collectives.");
  options.toggle("--log-communication-verbose", flags.has_communication_often,
                 "Also prints that table with each log line.");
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
    options.report_idle(names, "with WANDB_DISABLED or WANDB_MODE=disabled");
    return {};
  }
  if (flags.project.empty()) flags.project = env_string("WANDB_PROJECT");
  if (flags.project.empty()) options.report_idle(names, "without a project");
  if (flags.project.empty() && (options.given("--wandb-project") || has_env("WANDB_PROJECT"))) {
    note("warning: nothing goes to Weights & Biases, because {} is empty; name a project",
         options.given("--wandb-project") ? "--wandb-project" : "WANDB_PROJECT");
  }
  if (flags.folder.empty()) flags.folder = env_string("WANDB_DIR");
  if (flags.folder.empty()) flags.folder = save_folder;
  return flags;
}

void report_idle_flags(const Options& options, const MonitorSettings& settings) {
  if (!settings.has_charts()) {
    options.report_idle(
        {"--tensorboard-log-interval", "--log-timers-to-tensorboard",
         "--log-batch-size-to-tensorboard", "--log-world-size-to-tensorboard",
         "--log-memory-to-tensorboard", "--log-validation-ppl-to-tensorboard",
         "--log-optimizer-states-to-tensorboard", "--no-log-loss-scale-to-tensorboard",
         "--no-log-learnig-rate-to-tensorboard"},
        "without --tensorboard-dir or Weights & Biases");
  }
  if (settings.timers.level == 0)
    options.report_idle({"--timing-log-option"}, "with --timing-log-level 0");
  if (!settings.deepspeed.profile_step)
    options.report_idle({"--flops-profile-file"}, "without --flops-profile-step");
  if (!settings.deepspeed.has_communication)
    options.report_idle({"--log-communication-verbose"}, "without --log-communication");
}

/// Claims the files of one run, no two of which may be the same.
class RunOutputs {
 public:
  explicit RunOutputs(bool overwrites) : overwrites_(overwrites) {}

  /// A stream or a folder is left to the writer, which uses it or says why it cannot.
  Path claim(std::string_view flag, const Path& path, const FileKind& kind) {
    std::error_code ignored;
    if (!path.has_filename() || is_stream(path) || std::filesystem::is_directory(path, ignored))
      return path;
    const Path absolute = std::filesystem::absolute(path);
    const Path place = std::filesystem::weakly_canonical(absolute, ignored);
    if (const auto [other, is_new] = flags_.emplace(place.empty() ? absolute : place, flag);
        !is_new) {
      refuse("{} and {} both name {}; give each a file of its own", other->second, flag,
             path.string());
    }
    // A link to a log that is yet to be written is no loss.
    if (!std::filesystem::exists(path, ignored)) return path;
    return claim_output({flag, path, overwrites_}, kind);
  }

  /// Whether --overwrite gave it a file of another kind, which must be emptied before it grows.
  bool claim_log(std::string_view flag, const Path& path, const FileKind& kind) {
    claim(flag, path, kind);
    std::error_code ignored;
    return overwrites_ && !is_stream(path) && std::filesystem::is_regular_file(path, ignored) &&
           !kind.matches(MappedFile(path).bytes());
  }

 private:
  bool overwrites_;
  std::map<Path, std::string_view> flags_;
};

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
  report_idle_flags(options, flags);
  return flags;
}

void claim_run_outputs(MonitorSettings& settings) {
  RunOutputs outputs(settings.overwrites);
  const bool empties_metrics =
      outputs.claim_log("--metrics-file", settings.metrics_file, kMetricsFileKind);
  if (ProfileSettings& profile = settings.profile; profile.is_on)
    profile.file = outputs.claim("--profile-file", profile.file, kProfileKind);
  DeepSpeedReports& reports = settings.deepspeed;
  if (reports.profile_step) {
    reports.profile_file =
        outputs.claim("--flops-profile-file", reports.profile_file, kFlopsProfileKind);
  }
  std::error_code ignored;
  std::vector<Path> foreign_tables;
  for (const Path& file : std::filesystem::directory_iterator(reports.csv_folder, ignored)) {
    if (file.filename().string().starts_with("Train_Samples_") && file.extension() == ".csv" &&
        outputs.claim_log("--ds-csv-dir", file, kCsvLogKind))
      foreign_tables.push_back(file);
  }
  // Only now, so that a refusal changes nothing. The user named no table, so their rows are kept.
  if (empties_metrics) std::filesystem::resize_file(settings.metrics_file, 0);
  for (const Path& file : foreign_tables) truncate_with_backup(file, 0);
}

}  // namespace megalith
