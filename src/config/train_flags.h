// The whole command line of `train`, which `samples` takes too, and the job that it describes.
#pragma once

#include <span>
#include <string>

#include "config/batch_flags.h"
#include "config/data_flags.h"
#include "config/device_flags.h"
#include "config/layout_flags.h"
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
  BatchFlags batch;
  RecipeFlags recipe;
  LayoutFlags layout;
  RecomputeFlags recompute;
  OriginFlags origin;
  DeviceSettings device;
  std::string backend;
  PrecisionFlags precision;
  std::optional<int64_t> seq_length;
  int64_t seed = 1234;
  Timetable timetable;
  Retention retention;
  MonitorSettings monitor;
};

void add_train_flags(Options& options, TrainFlags& flags, bool needs_data = true);

DataSettings to_data_settings(const TrainFlags& flags, const Origin& origin);

/// Zero, unless the run is resumed.
Progress starting_progress(const Origin& origin);

Job to_job(World& world, const Options& options, const TrainFlags& flags, const Origin& origin);

}  // namespace megalith
