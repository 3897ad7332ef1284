// Learning-rate and weight-decay schedules, as functions of the run's progress.
#pragma once

#include <cstdint>

namespace megalith {

/// The counters at the start of an update. An iteration that overflowed is not counted.
struct SchedulePosition {
  int64_t iterations = 0;
  int64_t samples = 0;
  int64_t tokens = 0;            ///< Lags by one iteration, as in Megatron.
  int64_t tokens_in_warmup = 0;  ///< `tokens` at the end of a warm-up given in samples.
};

enum class DecayStyle {
  kConstant,
  kLinear,
  kCosine,
  kInverseSquareRoot,
  kWsd,
  kInfiniteCosine,
  kInfiniteInverseSquareRoot
};

/// How a learning rate falls at the end of a WSD schedule, and in a cooldown.
enum class DecayShape { kExponential, kLinear, kCosine, kMinusSqrt };

/// The infinite styles descend from the maximum learning rate to a plateau, stay there, and then
/// decay exponentially to the minimum. The fractions are of the whole decay's length.
struct Plateau {
  double lr = 1.1e-4;
  double descent_fraction = 0.65;
  double fraction = 0.001;
  double timescale = 10;  ///< How steeply the inverse square root starts.
};

/// Megatron's formulas, in its order of operations: the digits equal those in its logs.
struct LrSchedule {
  DecayStyle style = DecayStyle::kLinear;
  double max_lr = 0;
  double min_lr = 0;
  double warmup_samples = 0;  ///< Not a whole number if it was given as a fraction.
  double decay_samples = 0;   ///< From the start, so the warm-up is part of it.
  double warmup_tokens = 0;   ///< If not 0, these two replace the lengths in samples.
  double decay_tokens = 0;
  double cooldown_fraction = 0;  ///< At the end of the constant style.
  Plateau plateau;
  double wsd_samples = 0;  ///< The length of WSD's decay.
  DecayShape wsd_shape = DecayShape::kExponential;

  bool has_plateau() const { return style >= DecayStyle::kInfiniteCosine; }
  bool decays() const { return style != DecayStyle::kConstant || cooldown_fraction > 0; }
  double learning_rate(const SchedulePosition& position) const;
};

/// DeepSpeed's WarmupLR, WarmupDecayLR and WarmupCosineLR, which count iterations.
struct DeepSpeedSchedule {
  enum class Kind { kNone, kWarmup, kWarmupDecay, kWarmupCosine };
  enum class WarmupType { kLogarithmic, kLinear };

  Kind kind = Kind::kNone;
  WarmupType warmup_type = WarmupType::kLogarithmic;
  double start = 0;  ///< The learning rates at the start, after the warm-up, and at the end.
  double max_lr = 0;
  double end = 0;
  int64_t warmup_steps = 1000;
  int64_t total_steps = 0;

  double learning_rate(const SchedulePosition& position) const;
};

/// Takes over from another schedule, at the learning rates that it had reached.
struct Cooldown {
  int64_t first = 0;  ///< In SchedulePosition::iterations.
  int64_t iterations = 1;
  int64_t last_iteration = 0;  ///< Of the run, which also counts overflows.
  DecayShape shape = DecayShape::kLinear;
  double start_lr = 0;
  double start_decoupled_lr = 0;
  double min_lr = 0;

  /// The factor on both starting rates.
  double factor(const SchedulePosition& position) const;
};

/// The learning rate finder's exponential increase.
struct LrSweep {
  static constexpr double kFirstLr = 1e-6;
  static constexpr double kLastLr = 1;

  int64_t first = 0;  ///< In SchedulePosition::iterations.
  int64_t iterations = 1;

  double learning_rate(const SchedulePosition& position) const;
};

struct WeightDecay {
  enum class Style { kConstant, kLinear, kCosine };

  Style style = Style::kConstant;
  double start = 0;  ///< Of a ramp.
  double end = 0.01;
  double samples = 0;  ///< The length of a ramp.

  double at(const SchedulePosition& position) const;
};

}  // namespace megalith
