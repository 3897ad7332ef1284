// The flags of the learning-rate schedule: Megatron's, ALCF's and DeepSpeed's.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "config/options/options.h"
#include "optim/schedule.h"
#include "train/recipe.h"

namespace megalith {

struct ScheduleFlags {
  /// A length in each of the units in which it can be given.
  struct Length {
    std::optional<int64_t> iterations;
    std::optional<int64_t> samples;
    std::optional<int64_t> tokens;
  };

  DecayStyle style = DecayStyle::kLinear;
  std::optional<double> peak;
  double floor = 0;
  Length decay;
  Length warmup;
  std::optional<double> warmup_fraction;
  bool cools_down = false;
  double cooldown_fraction = 0.05;
  Plateau plateau;
  Length wsd;
  DecayShape wsd_shape = DecayShape::kExponential;
  std::optional<double> decoupled_peak;
  std::optional<double> decoupled_floor;

  DeepSpeedSchedule deepspeed;
  std::optional<double> deepspeed_peak;
  std::optional<int64_t> warmup_steps;
  std::optional<int64_t> total_steps;
  double start_ratio = 0;
  double end_ratio = 1e-4;
};

/// The length of a run, and the unit in which its schedule's lengths must be given.
struct ScheduledRun {
  int64_t iterations = 0;
  double samples = 0;
  std::optional<int64_t> samples_per_iteration;  ///< Set if that unit is iterations.
};

inline constexpr const char* kScheduleSection = "Learning rate";
inline constexpr const char* kDeepSpeedScheduleSection = "DeepSpeed's learning rate schedulers";

void add_schedule_flags(Options& options, ScheduleFlags& flags);

/// Each returns an empty schedule if the flags select the other.
LrSchedule to_schedule(const Options& options, const ScheduleFlags& flags, const ScheduledRun& run);
DeepSpeedSchedule to_deepspeed_schedule(const Options& options, const ScheduleFlags& flags,
                                        const ScheduledRun& run);

std::optional<DecoupledLr> to_decoupled_lr(const Options& options, const ScheduleFlags& flags);

/// The words for each shape, as Megatron-LM spells them.
std::vector<std::pair<std::string, DecayShape>> decay_shapes();

}  // namespace megalith
