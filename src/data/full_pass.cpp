#include "data/full_pass.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "data/objectives/conversations.h"
#include "data/objectives/objective.h"

namespace megalith {

FullPass::FullPass(const Dataset& dataset, int64_t micro_batch_size, int64_t data_ranks,
                   int64_t data_rank)
    : dataset_(&dataset),
      micro_batch_size_(micro_batch_size),
      data_ranks_(data_ranks),
      data_rank_(data_rank),
      targets_(count_targets()) {
  if (targets_ == 0) {
    refuse("{} has fewer than two tokens, so there is nothing to score",
           dataset.corpora().front().prefix.string());
  }
}

bool FullPass::next(HostBatch& batch) {
  batch.clear();
  if (!find_sample()) return false;
  for (int64_t i = 0; i < micro_batch_size_ * data_ranks_ && find_sample(); ++i) {
    take_sample(i / micro_batch_size_ == data_rank_ ? &batch : nullptr);
  }
  if (batch.samples == 0) batch = idle_micro_batch(dataset_->settings());
  return true;
}

int64_t FullPass::count_targets() {
  const DataSettings& settings = dataset_->settings();
  int64_t targets = 0;
  for (const Corpus& corpus : dataset_->corpora()) {
    if (corpus.tokens == 0) continue;
    targets += corpus.tokens - 1;
    if (packs_documents(settings.objective) && !corpus.has_conversations) continue;
    if (const auto reason = why_unusable(*dataset_->open(corpus), {0, corpus.sequences}, settings))
      refuse("{} has {}", corpus.prefix.string(), *reason);
  }
  if (packs_documents(settings.objective) && !dataset_->has_conversations()) return targets;
  // The number of targets depends on the noise or the loss mask. Making the samples is cheap
  // compared with scoring them.
  targets = 0;
  for (HostBatch sample; find_sample(); sample.clear()) {
    take_sample(&sample);
    targets += sample.targets;
  }
  place_ = {};
  return targets;
}

/// Makes sure that a sample is waiting, unless the pass has ended.
bool FullPass::find_sample() {
  const bool is_packed = packs_documents(dataset_->settings().objective);
  for (; place_.corpus < dataset_->corpora().size(); ++place_.corpus, place_.next = 0) {
    const Corpus& corpus = dataset_->corpora()[place_.corpus];
    if (corpus.has_conversations) {
      if (place_.conversations.empty()) gather_conversations(*dataset_->open(corpus));
      if (place_.conversations.empty()) continue;
      return true;
    }
    const int64_t end = is_packed ? corpus.tokens - 1 : dataset_->open(corpus)->document_count();
    while (place_.waiting.empty() && place_.next < end) cut_more(corpus);
    if (!place_.waiting.empty()) return true;
  }
  return false;
}

void FullPass::cut_more(const Corpus& corpus) {
  const DataSettings& settings = dataset_->settings();
  if (packs_documents(settings.objective)) {
    const int64_t end = std::min(place_.next + settings.seq_length + 1, corpus.tokens);
    place_.waiting.push_back({Extent::between(place_.next, end)});
    place_.next = end - 1;
    return;
  }
  const auto file = dataset_->open(corpus);
  passages_of(*file).cut(file->sequences_of(place_.next++), max_text_length(settings),
                         place_.waiting);
  std::ranges::reverse(place_.waiting);
}

void FullPass::gather_conversations(const TokenFile& file) {
  const DataSettings& settings = dataset_->settings();
  for (int64_t room = settings.seq_length; place_.next < file.sequence_count(); ++place_.next) {
    const Extent tokens = file.tokens_of({place_.next, 1});
    if (!fits_a_sample(tokens, settings)) continue;
    if (tokens.count > room) return;
    room -= tokens.count;
    place_.conversations.push_back(tokens);
  }
}

void FullPass::take_conversations(HostBatch* batch) {
  const std::vector<Extent> conversations = std::exchange(place_.conversations, {});
  const int64_t number = place_.samples++;
  if (batch == nullptr) return;
  append_conversations(*dataset_->open(dataset_->corpora()[place_.corpus]), conversations,
                       dataset_->settings(), number, *batch);
}

/// Appends the waiting sample to `batch`, or skips it if that is null.
void FullPass::take_sample(HostBatch* batch) {
  if (dataset_->corpora()[place_.corpus].has_conversations) return take_conversations(batch);
  const Passage passage = place_.waiting.back();
  place_.waiting.pop_back();
  const int64_t number = place_.samples++;
  if (batch == nullptr) return;
  const DataSettings& settings = dataset_->settings();
  const auto file = dataset_->open(dataset_->corpora()[place_.corpus]);
  if (!packs_documents(settings.objective)) {
    return passages_of(*file).append_sample(passage, 0, number, *batch);
  }
  EodRules rules = settings.eod_rules;
  rules.mask_loss = false;
  batch->append(file->ids_of(passage.tokens, settings.vocabulary_size), number, settings.eod,
                rules);
  file->check_unchanged();
}

Passages FullPass::passages_of(const TokenFile& file) const {
  return {file, {0, file.sequence_count()}, dataset_->settings(), dataset_->settings().seed};
}

}  // namespace megalith
