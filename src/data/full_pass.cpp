#include "data/full_pass.h"

#include <algorithm>

#include "base/error.h"

namespace megalith {

FullPass::FullPass(const Dataset& dataset, int64_t micro_batch_size, int64_t data_ranks,
                   int64_t data_rank)
    : dataset_(&dataset),
      micro_batch_size_(micro_batch_size),
      data_ranks_(data_ranks),
      data_rank_(data_rank) {
  for (const Corpus& corpus : dataset.corpora()) {
    targets_ += std::max<int64_t>(corpus.file.token_count() - 1, 0);
  }
  if (targets_ == 0) {
    refuse("{} has fewer than two tokens, so there is nothing to score",
           dataset.corpora().front().file.prefix().string());
  }
}

bool FullPass::next(HostBatch& batch) {
  batch.clear();
  if (find_sample() == 0) return false;
  for (int64_t i = 0; i < micro_batch_size_ * data_ranks_; ++i) {
    const int64_t length = find_sample();
    if (length == 0) break;
    if (i / micro_batch_size_ == data_rank_) append_sample(length, batch);
    token_ += length;
    ++samples_;
  }
  if (batch.tokens.empty()) {
    batch.add_segment(std::vector<int64_t>{0}, 0);
    batch.labels = {kNoLabel};
  }
  return true;
}

int64_t FullPass::find_sample() {
  for (; corpus_ < dataset_->corpora().size(); ++corpus_, token_ = 0) {
    const int64_t left = dataset_->corpora()[corpus_].file.token_count() - 1 - token_;
    if (left > 0) return std::min(dataset_->settings().seq_length, left);
  }
  return 0;
}

void FullPass::append_sample(int64_t length, HostBatch& batch) {
  const DataSettings& settings = dataset_->settings();
  EodRules rules = settings.eod_rules;
  rules.mask_loss = false;
  text_.resize(length + 1);
  dataset_->corpora()[corpus_].file.read(token_, text_, settings.vocabulary_size);
  batch.append(text_, samples_, settings.eod, rules);
}

}  // namespace megalith
