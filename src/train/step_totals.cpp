#include "train/step_totals.h"

#include <algorithm>
#include <functional>
#include <vector>

namespace megalith {
namespace {

/// The losses have the same columns among the sums and among the weights.
enum Column { kTokens, kSentences, kBalance, kLosses, kSquaredNorm = kLosses, kColumns };

double per(double sum, int64_t count) {
  return sum / static_cast<double>(std::max<int64_t>(count, 1));
}

}  // namespace

LossSums& LossSums::operator+=(const LossSums& more) {
  tokens += more.tokens;
  if (more.sentences) sentences = sentences.value_or(0) + *more.sentences;
  if (more.balance) balance = balance.value_or(0) + *more.balance;
  expert_loads.resize(std::max(expert_loads.size(), more.expert_loads.size()));
  for (size_t block = 0; block < more.expert_loads.size(); ++block) {
    std::vector<int64_t>& loads = expert_loads[block];
    loads.resize(more.expert_loads[block].size());
    std::ranges::transform(loads, more.expert_loads[block], loads.begin(), std::plus());
  }
  targets += more.targets;
  samples += more.samples;
  return *this;
}

LossRecord LossSums::means() const {
  LossRecord record{.lm = per(tokens, targets), .expert_loads = expert_loads};
  if (sentences) record.sop = per(*sentences, samples);
  if (balance) record.moe = per(*balance, samples);
  return record;
}

StepTotals::StepTotals(Device& device, Mesh& mesh, const ModelSettings& model)
    : device_(device),
      mesh_(mesh),
      has_sentences_(model.has_sentence_head),
      mixtures_(model.experts.mixtures()),
      sums_(device.empty(DType::kF64, {1, kColumns + model.experts.count_before(model.blocks())})),
      weights_(device.empty(DType::kF32, {1, kLosses})) {}

Losses StepTotals::start(const GlobalBatch& batch, std::optional<double> loss_scale) {
  device_.upload(std::vector<double>(sums_.size()).data(), sums_);
  const int64_t readers_of_each_sample = mesh_.all.size() / mesh_.data_size();
  targets_ = mesh_.world.sum(batch.targets) / readers_of_each_sample;
  samples_ = batch.samples;
  if (loss_scale) {
    const auto weight = [&](int64_t count) { return static_cast<float>(per(*loss_scale, count)); };
    const float weights[kLosses] = {weight(targets_), weight(samples_), weight(samples_)};
    device_.upload(weights, weights_);
  }
  const auto term = [&](Column column) {
    return LossTerm{sums_.column_range(column, 1),
                    loss_scale ? weights_.column_range(column, 1) : Tensor()};
  };
  return {term(kTokens), term(kSentences), term(kBalance),
          sums_.column_range(kColumns, sums_.size() - kColumns)};
}

Tensor StepTotals::squared_norm() const { return sums_.column_range(kSquaredNorm, 1); }

void StepTotals::sum_over_ranks() { mesh_.all.all_reduce(sums_).wait(); }

StepTotals::Totals StepTotals::read() const {
  std::vector<double> sums(sums_.size());
  device_.download(sums_, sums.data());
  Totals totals{{.tokens = sums[kTokens], .targets = targets_, .samples = samples_},
                sums[kSquaredNorm]};
  if (has_sentences_) totals.losses.sentences = sums[kSentences];
  if (!mixtures_.empty()) totals.losses.balance = sums[kBalance];
  auto load = sums.begin() + kColumns;
  for (const int64_t experts : mixtures_) {
    totals.losses.expert_loads.emplace_back(load, load + experts);
    load += experts;
  }
  return totals;
}

}  // namespace megalith
