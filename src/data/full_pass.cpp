#include "data/full_pass.h"

#include <algorithm>

#include "base/error.h"

namespace megalith {

FullPass::FullPass(const Dataset& dataset, int64_t micro_batch_size)
    : dataset_(&dataset), micro_batch_size_(micro_batch_size) {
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
  int64_t samples = 0;
  while (samples < micro_batch_size_ && append_next(batch)) ++samples;
  return samples > 0;
}

bool FullPass::append_next(HostBatch& batch) {
  const DataSettings& settings = dataset_->settings();
  EodRules rules = settings.eod_rules;
  rules.mask_loss = false;
  for (; corpus_ < dataset_->corpora().size(); ++corpus_, token_ = 0) {
    const TokenFile& file = dataset_->corpora()[corpus_].file;
    const int64_t length = std::min(settings.seq_length, file.token_count() - 1 - token_);
    if (length <= 0) continue;
    text_.resize(length + 1);
    file.read(token_, text_, settings.vocabulary_size);
    batch.append(text_, samples_++, settings.eod, rules);
    token_ += length;
    return true;
  }
  return false;
}

}  // namespace megalith
