#include "train/step_totals.h"

#include <algorithm>
#include <numeric>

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

StepTotals::StepTotals(Device& device, Mesh& mesh, const Model& model)
    : device_(device),
      mesh_(mesh),
      model_(model),
      sums_(device.empty(DType::kF64,
                         {1, std::reduce(model.expert_counts.begin(), model.expert_counts.end(),
                                         1 + std::ssize(model.losses))})),
      weights_(device.empty(DType::kF32, {1, std::ssize(model.losses)})) {}

Losses StepTotals::start(const GlobalBatch& batch, std::optional<double> loss_scale) {
  device_.upload(std::vector<double>(sums_.size()).data(), sums_);
  const int64_t readers_of_each_sample = mesh_.all.size() / mesh_.data_size();
  counts_.targets = mesh_.world.sum(batch.targets) / readers_of_each_sample;
  counts_.samples = batch.samples;

  const int64_t first_load = 1 + weights_.size();
  Losses losses{.expert_loads = sums_.column_range(first_load, sums_.size() - first_load)};
  std::vector<float> weights;
  for (const LossSpec& loss : model_.losses) {
    const int64_t column = std::ssize(weights);
    losses.terms[loss.name] = {sums_.column_range(1 + column, 1),
                               loss_scale ? weights_.column_range(column, 1) : Tensor()};
    weights.push_back(static_cast<float>(loss.weight * loss_scale.value_or(0) /
                                         static_cast<double>(counts_.count_of(loss))));
  }
  if (loss_scale) device_.upload(weights.data(), weights_);
  return losses;
}

StepTotals::Totals StepTotals::read() const {
  std::vector<double> sums(sums_.size());
  device_.download(sums_, sums.data());
  const auto loads = sums.begin() + 1 + weights_.size();
  return {{{sums.begin() + 1, loads}, {loads, sums.end()}, counts_.targets, counts_.samples},
          sums[0]};
}

}  // namespace megalith
