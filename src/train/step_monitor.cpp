#include "train/step_monitor.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "train/layer_fault.h"
#include "train/rollback.h"

namespace megalith {
namespace {

constexpr size_t kSamplesNamed = 3;

// The usual value is the median of the last few. The usual change from one step to the next is
// taken over more, and keeps the noise of small batches from counting as spikes.
constexpr size_t kValuesInMedian = 5;
constexpr size_t kRecentValues = 20;
constexpr double kUsualChanges = 6;

/// Once a model has memorised its data, its loss and gradient norm vary by large factors near 0.
constexpr double kSmallestSpike = 0.1;

/// The usual norms are measured often while they still change quickly.
int64_t steps_to_next_reference(int64_t steps) { return std::clamp<int64_t>(steps / 4, 4, 100); }

}  // namespace

void StepMonitor::RecentValues::add(double value) {
  if (values_.size() == kRecentValues) values_.erase(values_.begin());
  values_.push_back(value);
}

double StepMonitor::RecentValues::usual() const { return median_of_last(values_, kValuesInMedian); }

double StepMonitor::RecentValues::limit() const {
  if (values_.size() < kValuesInMedian || usual() <= 0) return INFINITY;
  std::vector<double> changes;
  for (size_t i = 1; i < values_.size(); ++i)
    changes.push_back(std::abs(values_[i] - values_[i - 1]));
  const double noise = kUsualChanges * median_of_last(changes, changes.size());
  return std::max(factor_ * usual(), usual() + std::max(noise, kSmallestSpike));
}

StepResult StepMonitor::step(const GlobalBatch& batch, const Update& update,
                             const Progress& progress) {
  LayerProbe& probe = trainer_.probe();
  const int64_t iteration = progress.iteration + 1;
  const bool logs = is_due(iteration, job_.monitor.layer_norms_interval);
  const bool diagnoses = job_.monitor.diagnoses_steps && !job_.recipe.sweep;
  const bool is_reference = diagnoses && ++steps_ >= next_reference_;
  if (is_reference) next_reference_ += steps_to_next_reference(steps_);
  if (logs || is_reference) probe.begin({.weights = logs});

  std::optional<StepResult> first;
  const auto repeats = [&](const StepResult& result) {
    const bool is_new_fault = is_fault(result, progress) && !follows_fault_ && budget_ >= 1;
    if (!result.is_withheld && !is_new_fault) return false;
    first = result;
    probe.begin({.weights = true, .samples = true});
    return true;
  };
  const StepChecks checks = diagnoses ? StepChecks{limits_for(progress), repeats} : StepChecks();
  const StepResult result = trainer_.step(batch, update, checks);

  if (logs || is_reference || first) probe.end(update.loss_scale);
  if (logs || first) {
    const LayerNormsRecord norms{iteration, probe.read()};
    if (logs) layer_norms_ = norms;
    if (first) diagnose(batch, norms, *first, result, checks.limits, progress);
  }
  remember(result, progress);
  if (is_reference && !first && !result.skipped && !follows_spike_) {
    probe.keep();
    reference_iteration_ = iteration;
  }
  return result;
}

void StepMonitor::report(Reporter& reporter) {
  if (const auto norms = std::exchange(layer_norms_, {})) reporter.add(*norms);
  if (const auto diagnosis = std::exchange(diagnosis_, {})) reporter.add(*diagnosis);
}

/// A spike that causes a rollback is always diagnosed. Of others in a row, only the first is.
SpikeLimits StepMonitor::limits_for(const Progress& progress) const {
  const SpikeLimits rollback = progress.spike_detector.limits(job_.loop.spike_rule);
  if (follows_spike_ || budget_ < 1) return rollback;
  return {std::min(rollback.loss, losses_.limit()), std::min(rollback.norm, norms_.limit())};
}

/// An overflow is routine if a lower loss scale may cure it.
bool StepMonitor::is_fault(const StepResult& result, const Progress& progress) const {
  const bool can_decrease =
      progress.loss_scale && progress.loss_scale->can_decrease(job_.loss_scaling);
  return result.skipped && !(can_decrease && std::isfinite(result.losses.total()));
}

void StepMonitor::remember(const StepResult& result, const Progress& progress) {
  budget_ = std::min(budget_ + 1 / kStepsPerDiagnosis, kMaxBudget);
  follows_fault_ = is_fault(result, progress);
  if (result.skipped) return;
  follows_spike_ = result.losses.lm() > losses_.limit() || result.gradient_norm > norms_.limit();
  losses_.add(result.losses.lm());
  norms_.add(result.gradient_norm);
}

/// `first` is the step that went wrong, and `result` its repetition.
std::string StepMonitor::describe_problem(const StepResult& first, const StepResult& result,
                                          bool is_loss_spike, const Progress& progress) const {
  if (!first.is_withheld) {
    return fmt::format(
        "the {} is not finite{}", std::isfinite(first.losses.total()) ? "gradient" : "loss",
        result.skipped ? ""
                       : ", but it was when the step ran again, which suggests faulty hardware");
  }
  const RecentValues& recent = is_loss_spike ? losses_ : norms_;
  const SpikeDetector& stored = progress.spike_detector;
  const std::vector<double>& older = is_loss_spike ? stored.losses : stored.norms;
  return fmt::format("{} spiked to {:.3g}, from about {:.3g}",
                     is_loss_spike ? "lm_loss" : "grad_norm",
                     is_loss_spike ? result.losses.lm() : result.gradient_norm,
                     older.empty() ? recent.usual() : median_of_last(older, kValuesInMedian));
}

void StepMonitor::diagnose(const GlobalBatch& batch, const LayerNormsRecord& norms,
                           const StepResult& first, const StepResult& result,
                           const SpikeLimits& limits, const Progress& progress) {
  budget_ = std::max(budget_ - 1, 0.0);
  const double loss = result.losses.lm();
  const bool is_loss_spike = loss > limits.loss;
  const LayerProbe& probe = trainer_.probe();
  LayerNormsRecord usual{reference_iteration_};
  if (reference_iteration_ > 0) usual.layers = probe.read_kept();
  const auto [samples, non_finite] =
      probe.sample_losses().highest(trainer_.device(), mesh_, batch, kSamplesNamed);
  std::vector<int64_t> numbers(samples.size());
  std::ranges::transform(samples, numbers.begin(), &SampleLoss::sample);
  diagnosis_ = {.norms = norms,
                .problem = describe_problem(first, result, is_loss_spike, progress),
                .fault = find_layer_fault(norms.layers, usual, loss, is_loss_spike),
                .samples = samples,
                .non_finite_samples = non_finite,
                .command = samples.empty() ? "" : samples_command(job_, numbers, 1)};
}

}  // namespace megalith
