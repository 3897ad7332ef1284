// What a run reports, and where. An empty path or name turns its sink off.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/files.h"
#include "base/output.h"

namespace megalith {

/// In the --save folder, unless --metrics-file names another.
inline constexpr const char* kMetricsFileName = "metrics.jsonl";

/// Which of Megatron-DeepSpeed's three FLOP formulas the log line's TFLOPs use.
enum class FlopsFormula { kGqaFixed, kOld, kLm };

struct TimerSettings {
  enum class Report { kMax, kMinMax, kAll };

  int64_t level = 0;
  Report report = Report::kMinMax;
};

/// Time by kernel and collective.
struct ProfileSettings {
  bool is_on = false;
  std::string window;  ///< As it was typed: "FIRST,LAST".
  /// Counted from 1 within this job. Step 1 is left out by default, since libraries build their
  /// plans in it.
  int64_t first = 2;
  int64_t last = INT64_MAX;
  Path file;
};

/// Megatron's tags.
struct TensorBoardSettings {
  Path folder;
  int64_t interval = 1;
  bool has_learning_rate = true;
  bool has_loss_scale = true;
  bool has_timers = false;
  bool has_batch_size = false;
  bool has_world_size = false;
  bool has_memory = false;
  bool has_perplexity = false;
  bool has_optimizer_states = false;
};

struct WandbSettings {
  std::string project;
  std::string name;
  std::string group;
  std::string team;
  Path folder;
  double timeout_seconds = 30;  ///< How long to wait for the upload when the run ends.
};

/// What DeepSpeed reports beside Megatron.
struct DeepSpeedReports {
  Path tensorboard_folder;
  Path csv_folder;
  std::optional<int64_t> print_interval;
  bool has_breakdown = false;
  std::optional<int64_t> profile_step;  ///< Among this job's iterations, from 1.
  Path profile_file;                    ///< Empty for standard output.
  bool has_communication = false;
  bool has_communication_often = false;  ///< With each log line.
};

struct MonitorSettings {
  int64_t log_interval = 100;
  FlopsFormula flops_formula = FlopsFormula::kGqaFixed;
  bool has_weight_norm = false;
  bool has_zero_count = false;
  std::optional<int64_t> layer_norms_interval;
  bool diagnoses_steps = true;
  Path metrics_file;
  bool overwrites = false;  ///< Whether its files may replace those of another kind.
  TimerSettings timers;
  ProfileSettings profile;
  TensorBoardSettings tensorboard;
  WandbSettings wandb;
  DeepSpeedReports deepspeed;

  bool has_charts() const { return !tensorboard.folder.empty() || !wandb.project.empty(); }

  /// Whether that iteration gets a log line, and points in Megatron's charts.
  bool logs(int64_t iteration) const { return iteration % log_interval == 0; }
  bool charts(int64_t iteration) const {
    return has_charts() && iteration % tensorboard.interval == 0;
  }
};

extern const FileKind kMetricsFileKind;
extern const FileKind kCsvLogKind;
extern const FileKind kProfileKind;
extern const FileKind kFlopsProfileKind;

}  // namespace megalith
