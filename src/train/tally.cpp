#include "train/tally.h"

#include <algorithm>
#include <vector>

namespace megalith {
namespace {

/// The losses have the same columns among the sums and among the weights.
enum Column { kTokens, kSentences, kLosses, kSquaredNorm = kLosses, kColumns };

double per(double sum, int64_t count) {
  return sum / static_cast<double>(std::max<int64_t>(count, 1));
}

}  // namespace

LossSums& LossSums::operator+=(const LossSums& more) {
  tokens += more.tokens;
  if (more.sentences) sentences = sentences.value_or(0) + *more.sentences;
  targets += more.targets;
  samples += more.samples;
  return *this;
}

LossRecord LossSums::means() const {
  LossRecord record{.lm = per(tokens, targets)};
  if (sentences) record.sop = per(*sentences, samples);
  return record;
}

Tally::Tally(Device& device, Mesh& mesh, const ModelSettings& model)
    : device_(device),
      mesh_(mesh),
      has_sentences_(model.has_sentence_head),
      sums_(device.empty(DType::kF64, {1, kColumns})),
      weights_(device.empty(DType::kF32, {1, kLosses})) {}

Losses Tally::start(const GlobalBatch& batch, std::optional<double> loss_scale) {
  device_.upload(std::vector<double>(sums_.size()).data(), sums_);
  const int64_t readers_of_each_sample = mesh_.all.size() / mesh_.data_size();
  targets_ = mesh_.world.sum(batch.targets) / readers_of_each_sample;
  samples_ = batch.samples;
  if (loss_scale) {
    const auto weight = [&](int64_t count) { return static_cast<float>(per(*loss_scale, count)); };
    const float weights[kLosses] = {weight(targets_), weight(samples_)};
    device_.upload(weights, weights_);
  }
  const auto term = [&](Column column) {
    return LossTerm{sums_.column_range(column, 1),
                    loss_scale ? weights_.column_range(column, 1) : Tensor()};
  };
  return {term(kTokens), term(kSentences)};
}

Tensor Tally::squared_norm() const { return sums_.column_range(kSquaredNorm, 1); }

void Tally::sum_over_ranks() { mesh_.all.all_reduce(sums_).wait(); }

Tally::Totals Tally::read() const {
  std::vector<double> sums(sums_.size());
  device_.download(sums_, sums.data());
  Totals totals{{.tokens = sums[kTokens], .targets = targets_, .samples = samples_},
                sums[kSquaredNorm]};
  if (has_sentences_) totals.losses.sentences = sums[kSentences];
  return totals;
}

}  // namespace megalith
