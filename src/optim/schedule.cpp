#include "optim/schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace megalith {
namespace {

/// From 1 at 0 to 0 at 1.
double half_cosine(double done) { return 0.5 * (std::cos(std::numbers::pi * done) + 1); }

/// The remaining fraction of a decay: also from 1 at 0 to 0 at 1.
double shape_left(DecayShape shape, double done) {
  done = std::clamp(done, 0.0, 1.0);
  if (shape == DecayShape::kExponential) return 2 * std::pow(0.5, done) - 1;
  if (shape == DecayShape::kCosine) return half_cosine(done);
  return 1 - (shape == DecayShape::kLinear ? done : std::sqrt(done));
}

/// The current position, the end of the warm-up and the end of the decay, in samples or tokens.
struct Clock {
  double now;
  double warmup;
  double decay;
};

double inverse_square_root(double max_lr, const Clock& clock) {
  return max_lr * std::sqrt(std::max(clock.warmup, 1.0)) / std::sqrt(std::max(clock.now, 1.0));
}

/// The remaining fraction of the descent from the maximum learning rate to the plateau.
double descent_left(const LrSchedule& schedule, double done) {
  if (schedule.style == DecayStyle::kInfiniteCosine) return half_cosine(done);
  const auto fall = [&](double x) { return 1 / std::sqrt(1 + schedule.plateau.timescale * x) - 1; };
  return 1 - fall(done) / fall(1);
}

double infinite_lr(const LrSchedule& schedule, const Clock& clock) {
  const Plateau& plateau = schedule.plateau;
  const double descent = plateau.descent_fraction * clock.decay;
  if (const double since = clock.now - clock.warmup; since < descent) {
    return plateau.lr + (schedule.max_lr - plateau.lr) * descent_left(schedule, since / descent);
  }
  const double plateau_end = clock.warmup + descent + plateau.fraction * clock.decay;
  if (clock.now <= plateau_end) return plateau.lr;
  const double done = (clock.now - plateau_end) / (clock.decay - plateau_end);
  return plateau.lr * std::pow(schedule.min_lr / plateau.lr, done);
}

/// The remaining fraction of the decay from the maximum learning rate to the minimum.
double decay_left(const LrSchedule& schedule, const Clock& clock) {
  if (schedule.style == DecayStyle::kConstant) {
    const double length = schedule.cooldown_fraction * clock.decay;
    return shape_left(DecayShape::kMinusSqrt, (clock.now - (clock.decay - length)) / length);
  }
  if (schedule.style == DecayStyle::kWsd) {
    const double since = clock.now - (clock.decay - schedule.wsd_samples);
    return since <= 0 ? 1 : shape_left(schedule.wsd_shape, since / schedule.wsd_samples);
  }
  const double done = (clock.now - clock.warmup) / (clock.decay - clock.warmup);
  return schedule.style == DecayStyle::kLinear ? 1 - done : half_cosine(done);
}

}  // namespace

double LrSchedule::learning_rate(const SchedulePosition& position) const {
  const Clock samples{static_cast<double>(position.samples), warmup_samples, decay_samples};
  const Clock tokens{
      static_cast<double>(position.tokens),
      warmup_tokens > 0 ? warmup_tokens : static_cast<double>(position.tokens_in_warmup),
      decay_tokens};
  const Clock& warming = warmup_tokens > 0 ? tokens : samples;
  const Clock& decaying = decay_tokens > 0 ? tokens : samples;
  if (warming.warmup > 0 && warming.now <= warming.warmup)
    return max_lr * warming.now / warming.warmup;
  if (!decays()) return max_lr;
  if (decaying.now > decaying.decay || decaying.warmup >= decaying.decay) return min_lr;
  if (style == DecayStyle::kInverseSquareRoot) {
    const bool counts_tokens = warmup_tokens > 0 || (decay_tokens > 0 && tokens.warmup > 0);
    return std::max(min_lr, inverse_square_root(max_lr, counts_tokens ? tokens : samples));
  }
  if (has_plateau()) return infinite_lr(*this, decaying);
  return min_lr + decay_left(*this, decaying) * (max_lr - min_lr);
}

double DeepSpeedSchedule::learning_rate(const SchedulePosition& position) const {
  // DeepSpeed's counter starts at -1, so its first two updates have the same learning rate.
  const auto step = static_cast<double>(std::max<int64_t>(position.iterations - 1, 0));
  const auto warmup = static_cast<double>(std::max<int64_t>(warmup_steps, 2));
  if (step < warmup) {
    const double done =
        warmup_type == WarmupType::kLinear ? step / warmup : std::log(step + 1) / std::log(warmup);
    return start + (max_lr - start) * done;
  }
  if (kind == Kind::kWarmup) return max_lr;
  const auto total = static_cast<double>(total_steps);
  const double length = std::max(total - warmup, 1.0);
  const double left = kind == Kind::kWarmupDecay
                          ? std::max((total - step) / length, 0.0)
                          : half_cosine(std::min((step - warmup + 1) / length, 1.0));
  return end + (max_lr - end) * left;
}

double Cooldown::factor(const SchedulePosition& position) const {
  const double end = start_lr > 0 ? min_lr / start_lr : 0;
  const auto since = static_cast<double>(position.iterations - first);
  return end + (1 - end) * shape_left(shape, since / static_cast<double>(iterations));
}

double LrSweep::learning_rate(const SchedulePosition& position) const {
  const auto since = static_cast<double>(position.iterations - first);
  return kFirstLr * std::pow(kLastLr / kFirstLr, since / static_cast<double>(iterations));
}

double WeightDecay::at(const SchedulePosition& position) const {
  const auto now = static_cast<double>(position.samples);
  if (style == Style::kConstant || now >= samples) return end;
  const double done = now / samples;
  return start + (style == Style::kLinear ? done : half_cosine(1 - done)) * (end - start);
}

}  // namespace megalith
