// The flags for the optimizer, the learning rate schedule, weight decay and loss scaling.
#pragma once

#include <optional>

#include "base/dtype.h"
#include "config/flags/batch.h"
#include "config/options/options.h"
#include "optim/optimizer_settings.h"
#include "optim/schedule.h"
#include "train/job.h"

namespace megalith {

/// Far above any practical value, but representable in fp32.
inline constexpr Range kNonNegativeFloat{.least = 0, .most = 1e30};
inline constexpr Range kPositiveFloat{.least = 1e-30, .most = 1e30};

struct OptimizerFlags {
  struct Choice {
    OptimizerKind kind = OptimizerKind::kAdam;
    bool is_intels = false;
    bool is_sophia = false;
    bool has_qk_clip = false;

    bool operator==(const Choice&) const = default;
  };

  Choice choice;
  OptimizerSettings settings;
  bool has_bf16_state = false;
  std::optional<double> epsilon;
  double sophia_beta1 = 0.9;
  double muon_momentum = 0.95;
  double muon_beta1 = 0.9;
  double muon_beta2 = 0.999;
  double muon_epsilon = 1e-12;
};

void add_optimizer_flags(Options& options, OptimizerFlags& flags);

OptimizerSettings to_optimizer_settings(const Options& options, const OptimizerFlags& flags);

/// The data type of the master weights and optimizer state.
DType to_master_type(const OptimizerFlags& flags, DType precision, bool is_offloaded);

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

struct CooldownFlags {
  std::optional<int64_t> iterations;
  DecayShape shape = DecayShape::kLinear;
  double min_lr = 0;
  bool allows_drop = false;
};

void add_cooldown_flags(Options& options, CooldownFlags& flags);
/// The checkpoint's own cooldown if the flags describe it, or else one that starts there.
Cooldown to_cooldown(const CooldownFlags& flags, const Recipe& before, const Progress& progress);
/// Warns of a jump, and refuses a drop that comes from another decay style alone.
void check_lr_jump(const CooldownFlags& flags, const Recipe& before, const Recipe& after,
                   const Progress& progress);

void add_param_group_flag(Options& options, std::vector<std::string>& groups);
/// Also records in the job's progress which tensors are frozen. The recipe must already be set.
void set_update_rules(const std::vector<std::string>& texts, Job& job);

struct RecipeFlags {
  OptimizerFlags optimizer;
  std::vector<std::string> param_groups;
  ScheduleFlags schedule;
  CooldownFlags cooldown;
  WeightDecay weight_decay;
  std::optional<double> start_weight_decay;
  std::optional<double> end_weight_decay;
  bool prefers_flags = false;
  bool prefers_checkpoint = false;
  std::optional<double> fixed_loss_scale;
  LossScaling dynamic_loss_scale{.is_dynamic = true, .initial = 0x1p32};
};

void add_recipe_flags(Options& options, RecipeFlags& flags);

/// Sets the recipe and loss scaling. The job's batch sizes, data and precision must already be set.
void set_recipe(const Options& options, const RecipeFlags& flags, const BatchFlags& run,
                const std::optional<Checkpoint>& resumed, Job& job);
/// Call it once the job's length is known.
void check_resumed_lr(const RecipeFlags& flags, const Checkpoint& resumed, const Job& job);

}  // namespace megalith
