// The whole command line of `train`, which `samples` takes too, and the job that it describes.
#pragma once

#include <span>
#include <string>

#include "config/data_flags.h"
#include "config/device_flags.h"
#include "config/model_flags.h"
#include "config/origin.h"
#include "config/recipe_flags.h"
#include "config/recompute_flags.h"
#include "config/world_flags.h"
#include "train/job.h"

namespace megalith {

/// The flags' values as they were typed.
struct TrainFlags {
  ModelFlags model;
  DataFlags data;
  RecipeFlags recipe;
  RecomputeFlags recompute;
  OriginFlags origin;
  DeviceSettings device;
  std::string backend;
  PrecisionFlags precision;
  std::optional<int64_t> seq_length;
  std::optional<int64_t> micro_batch_size;
  std::optional<int64_t> global_batch_size;
  std::optional<int64_t> iterations;
  int64_t seed = 1234;
  Timetable timetable;
  Retention retention;
  MonitorSettings monitor;
};

void add_train_flags(Options& options, TrainFlags& flags);

DataSettings to_data_settings(const TrainFlags& flags, const Origin& origin);

/// Zero, unless the run is resumed.
Progress starting_progress(const Origin& origin);

Job to_job(const Options& options, const TrainFlags& flags, const Origin& origin);

}  // namespace megalith
