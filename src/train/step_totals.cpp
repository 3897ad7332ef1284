#include "train/step_totals.h"

#include <algorithm>
#include <numeric>

#include "kernels/copy.h"
#include "kernels/mark_spike.h"

namespace megalith {
namespace {

void add_each(std::vector<double>& sums, const std::vector<double>& more) {
  sums.resize(more.size());
  std::ranges::transform(sums, more, sums.begin(), std::plus());
}

}  // namespace

LossSums& LossSums::operator+=(const LossSums& more) {
  add_each(terms, more.terms);
  add_each(expert_loads, more.expert_loads);
  targets += more.targets;
  samples += more.samples;
  return *this;
}

int64_t LossSums::count_of(const LossSpec& loss) const {
  return std::max<int64_t>(loss.mean_over == LossSpec::MeanOver::kTargets ? targets : samples, 1);
}

LossRecord LossSums::means(const Model& model) const {
  LossRecord record;
  for (auto sum = terms.begin(); const LossSpec& loss : model.losses)
    record.terms.push_back({loss.name, loss.weight * *sum++ / static_cast<double>(count_of(loss))});
  for (auto load = expert_loads.begin(); const int64_t experts : model.expert_counts) {
    record.expert_loads.emplace_back(load, load + experts);
    load += experts;
  }
  return record;
}

StepTotals::StepTotals(Device& device, Mesh& mesh, const Model& model, bool is_reproducible)
    : device_(device),
      mesh_(mesh),
      model_(model),
      sums_(device.empty(DType::kF64,
                         {1, std::reduce(model.expert_counts.begin(), model.expert_counts.end(),
                                         1 + std::ssize(model.losses))})),
      weights_(device.empty(DType::kF32, {1, std::ssize(model.losses)})) {
  if (is_reproducible) exact_ = exact_sum::zeros(device, 2 + weights_.size());
}

Losses StepTotals::start(const GlobalBatch& batch, std::optional<double> loss_scale) {
  device_.upload(std::vector<double>(sums_.size()).data(), sums_);
  if (exact_) launch(device_, Fill{.out = exact_});
  const int64_t readers_of_each_sample = mesh_.all.size() / mesh_.data_size();
  counts_.targets = mesh_.world.sum(batch.targets) / readers_of_each_sample;
  counts_.samples = batch.samples;

  const int64_t first_load = 1 + weights_.size();
  Losses losses{.expert_loads = sums_.column_range(first_load, sums_.size() - first_load)};
  std::vector<float> weights;
  for (const LossSpec& loss : model_.losses) {
    const int64_t column = std::ssize(weights);
    losses.terms[loss.name] = {total(1 + column),
                               loss_scale ? weights_.column_range(column, 1) : Tensor()};
    weights.push_back(static_cast<float>(loss.weight * loss_scale.value_or(0) /
                                         static_cast<double>(counts_.count_of(loss))));
  }
  if (loss_scale) device_.upload(weights.data(), weights_);
  return losses;
}

// The experts' loads are whole numbers, whose fp64 sums are exact already.
void StepTotals::sum_over_ranks() {
  mesh_.all.all_reduce(sums_).wait();
  if (!exact_) return;
  mesh_.all.all_reduce(exact_).wait();
  const int64_t count = exact_.rows() - 1;
  launch(device_, RoundExactSums{exact_.row_range(0, count), sums_.column_range(0, count)});
}

void StepTotals::mark_spike(const SpikeLimits& limits, double loss_scale) {
  if (std::isinf(limits.loss) && std::isinf(limits.norm)) return;
  const LossSpec& lm = model_.losses.front();
  const double loss = limits.loss * static_cast<double>(counts_.count_of(lm)) / lm.weight;
  launch(device_,
         MarkSpike{sums_.column_range(0, 2), {std::pow(limits.norm * loss_scale, 2), loss}});
}

bool StepTotals::needs_wider_range() const {
  const auto is_raised = [&](const Tensor& flag) {
    int64_t count = 0;
    device_.download(flag, &count);
    return count > 0;
  };
  return exact_ && is_raised(overflow()) && !is_raised(non_finite());
}

StepTotals::Totals StepTotals::read() const {
  std::vector<double> sums(sums_.size());
  device_.download(sums_, sums.data());
  const auto loads = sums.begin() + 1 + weights_.size();
  return {{{sums.begin() + 1, loads}, {loads, sums.end()}, counts_.targets, counts_.samples},
          sums[0]};
}

}  // namespace megalith
