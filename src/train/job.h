// Everything that a training run is given, checked and with nothing left to decide.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/json.h"
#include "base/setting.h"
#include "checkpoint/save_folder.h"
#include "checkpoint/tensor_source.h"
#include "data/data_settings.h"
#include "data/order/batch_sizes.h"
#include "monitor/monitor_settings.h"
#include "text/tokenizers/tokenizer.h"
#include "train/progress.h"
#include "train/recipe.h"
#include "train/timetable.h"
#include "train/trainer.h"

namespace megalith {

/// What a run starts from. Without weights it starts from random ones.
struct Start {
  Path folder;
  std::optional<TensorSource> weights;
  std::optional<TensorSource> optimizer_state;  ///< Only a resumed run has it.
  Progress progress;
  std::vector<Damage> damage;      ///< What was passed over on the way to the folder.
  std::optional<Lineage> lineage;  ///< The checkpoint's, if its run goes on.
};

struct Job {
  EngineSettings trainer;
  Recipe recipe;
  LossScaling loss_scaling;
  DataSettings data;
  BatchSizes batch_sizes;
  Timetable timetable;
  Path save_folder;  ///< Empty for none.
  Retention retention;
  bool saves_optimizer = true;
  bool saves_in_background = true;
  bool tunes_gemms = false;
  bool leaves_run_paused = false;  ///< It only evaluates, and the run has training left.
  MonitorSettings monitor;
  std::shared_ptr<const Tokenizer> tokenizer;  ///< Optional.
  /// What came with a Hugging Face model, if the run began with one. Checkpoints pass it on.
  std::shared_ptr<const Json> generation_config;
  Start start;
  std::vector<std::string> arguments;  ///< As they were typed; checkpoints keep them.
  std::vector<Setting> settings;       ///< For checkpoints, TensorBoard and Weights & Biases.
};

}  // namespace megalith
