#include "data/sample_stream.h"

#include "base/error.h"
#include "base/hash.h"
#include "data/resume.h"

namespace megalith {
namespace {

void check_training_size(const Dataset& dataset) {
  for (const Corpus& corpus : dataset.corpora()) {
    if (dataset.token_count(corpus, Split::kTrain) > 0) continue;
    refuse("{} has no training data: it holds {} tokens in {} sequences, and --split leaves none",
           corpus.file.prefix().string(), corpus.file.token_count(), corpus.file.sequence_count());
  }
  const int64_t tokens = dataset.token_count(Split::kTrain);
  const int64_t seq_length = dataset.settings().seq_length;
  if (tokens > seq_length) return;
  refuse(
      "the training split of {}{} has {} tokens, too few for one sample of --seq-length {} and "
      "its last label; use more text, a shorter --seq-length or another --split",
      dataset.corpora().front().file.prefix().string(),
      dataset.corpora().size() > 1 ? " and the other files" : "", tokens, seq_length);
}

/// The corpora that have some of the split.
std::vector<const Corpus*> members_of(const Dataset& dataset, Split split) {
  std::vector<const Corpus*> members;
  for (const Corpus& corpus : dataset.corpora()) {
    if (dataset.token_count(corpus, split) > 0) members.push_back(&corpus);
  }
  return members;
}

DataPosition start_of(const Dataset& dataset, Split split) {
  DataPosition start{.seed = dataset.settings().seed};
  double total = 0;
  for (const Corpus* corpus : members_of(dataset, split)) {
    const double weight = corpus->weight.value_or(dataset.token_count(*corpus, split));
    start.corpora.push_back(
        {.fingerprint = to_hex(corpus->file.fingerprint()),
         .path = std::filesystem::absolute(corpus->file.prefix()).lexically_normal(),
         .sequences = dataset.sequences_of(*corpus, split),
         .share = weight});
    total += weight;
  }
  for (CorpusPosition& corpus : start.corpora) corpus.share /= total;
  return start;
}

}  // namespace

SampleStream::SampleStream(const Dataset& dataset, Split split, const DataPosition& position)
    : dataset_(&dataset), position_(start_of(dataset, split)) {
  if (split == Split::kTrain) check_training_size(dataset);
  expect(dataset.has(split), "a split that is read exists");
  changes_ = resume(position_, position, split);

  std::vector<double> shares;
  std::vector<int64_t> draws;
  for (const Corpus* member : members_of(dataset, split)) {
    const CorpusPosition& corpus = position_.corpora[streams_.size()];
    streams_.emplace_back(member->file, corpus.sequences, dataset.settings(), position_.seed,
                          corpus.cursor);
    shares.push_back(corpus.share);
    draws.push_back(corpus.draws);
  }
  blend_ = Blend(shares, std::move(draws));
  text_.resize(dataset.settings().seq_length + 1);
}

void SampleStream::append_next(HostBatch& batch) {
  streams_[blend_.next()].read(text_);
  const DataSettings& settings = dataset_->settings();
  batch.append(text_, position_.samples++, settings.eod, settings.eod_rules);
}

void SampleStream::skip(int64_t samples) {
  const int64_t most = kLargestPosition / dataset_->settings().seq_length - position_.samples;
  if (samples < 0 || samples > most) {
    refuse("cannot skip {} samples: the data order counts up to {} more", samples, most);
  }
  const std::vector<int64_t> before = blend_.draws();
  blend_.skip(samples);
  for (size_t i = 0; i < streams_.size(); ++i) streams_[i].skip(blend_.draws()[i] - before[i]);
  position_.samples += samples;
}

DataPosition SampleStream::position() const {
  DataPosition position = position_;
  for (size_t i = 0; i < streams_.size(); ++i) {
    position.corpora[i].draws = blend_.draws()[i];
    position.corpora[i].cursor = streams_[i].cursor();
  }
  return position;
}

}  // namespace megalith
