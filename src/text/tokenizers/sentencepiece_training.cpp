#include "text/tokenizers/sentencepiece_training.h"

#include <sentencepiece_trainer.h>

#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/hash.h"
#include "text/tokenizers/sentencepiece_model.h"
#include "text/utf8.h"

namespace megalith {
namespace {

/// SentencePiece ignores a text of more than 4192 bytes.
constexpr size_t kPassageBytes = 4096;

/// A uniform sample of the corpus: the passages whose positions have the lowest hashes.
class Sample {
 public:
  explicit Sample(int64_t max_bytes) : max_bytes_(max_bytes) {}

  void add(std::string_view passage) {
    const uint64_t rank = hash_bytes({}, offered_++);
    offered_bytes_ += std::ssize(passage);
    if (rank >= lowest_dropped_rank_) return;
    passages_.emplace(rank, passage);
    bytes_ += std::ssize(passage);
    while (bytes_ > max_bytes_ || std::ssize(passages_) > max_bytes_ / kBytesPerPassage) {
      const auto dropped = passages_.extract(std::prev(passages_.end()));
      lowest_dropped_rank_ = dropped.key();
      bytes_ -= std::ssize(dropped.mapped());
    }
  }

  const std::map<uint64_t, std::string>& passages() const { return passages_; }
  int64_t bytes() const { return bytes_; }
  int64_t offered_bytes() const { return offered_bytes_; }

 private:
  // Even a short passage takes memory, so their number has a bound as well.
  static constexpr int64_t kBytesPerPassage = 32;

  int64_t max_bytes_;
  std::map<uint64_t, std::string> passages_;
  uint64_t lowest_dropped_rank_ = UINT64_MAX;
  int64_t bytes_ = 0;
  int64_t offered_ = 0;
  int64_t offered_bytes_ = 0;
};

/// For one thread only.
class SampleSink : public DocumentSink {
 public:
  explicit SampleSink(Sample& sample) : sample_(sample) {}

  void add(const Document& document) override {
    for (const auto& texts : document) {
      for (const std::string_view text : texts) add_text(text);
    }
  }

  void flush() override {}

 private:
  void add_text(std::string_view text) {
    while (!text.empty()) {
      const std::string_view passage = truncate_at_word(text, kPassageBytes);
      // SentencePiece keeps U+2585 for itself, and drops a passage that holds it.
      sample_.add(replace_all(passage, "\u2585", " "));
      text.remove_prefix(passage.size());
    }
  }

  Sample& sample_;
};

class PassageIterator : public sentencepiece::SentenceIterator {
 public:
  explicit PassageIterator(const Sample& sample)
      : next_(sample.passages().begin()), end_(sample.passages().end()) {}

  bool done() const override { return next_ == end_; }
  void Next() override { ++next_; }
  const std::string& value() const override { return next_->second; }
  sentencepiece::util::Status status() const override { return {}; }

 private:
  std::map<uint64_t, std::string>::const_iterator next_;
  std::map<uint64_t, std::string>::const_iterator end_;
};

std::string train(const Sample& sample, int64_t vocab_size) {
  const std::unordered_map<std::string, std::string> options = {
      {"model_type", "bpe"},
      {"vocab_size", std::to_string(vocab_size)},
      {"hard_vocab_limit", "false"},
      {"byte_fallback", "true"},
      {"split_digits", "true"},
      {"normalization_rule_name", "identity"},
      {"remove_extra_whitespaces", "false"},
      {"allow_whitespace_only_pieces", "true"},
      {"num_threads", "1"},
      {"minloglevel", "2"}};
  PassageIterator passages(sample);
  std::string model;
  const auto status = sentencepiece::SentencePieceTrainer::Train(options, &passages, &model);
  if (status.ok()) return model;

  // "Vocabulary size is smaller than required_chars. 300 vs 352. Increase ..."
  const std::string_view reason = status.message();
  if (const size_t versus = reason.find(" vs "); versus != std::string_view::npos) {
    refuse(
        "--vocab-size {} is too small: the bytes, special tokens and common characters of this "
        "text need at least {}",
        vocab_size, std::stoll(std::string(reason.substr(versus + 4))));
  }
  refuse("SentencePiece cannot train on --input with --vocab-size {}: {}", vocab_size, reason);
}

}  // namespace

std::string train_tokenizer(const TokenizerTrainingSettings& settings) {
  make_folder(settings.output.parent_path());
  AtomicFile output(settings.output);
  Sample sample(settings.sample_bytes);
  const CorpusCounts counts =
      read_corpus(settings.corpus, 1, [&] { return std::make_unique<SampleSink>(sample); });
  const auto is_blank = [](const auto& passage) { return trim_start(passage.second).empty(); };
  if (std::ranges::all_of(sample.passages(), is_blank))
    refuse_empty_corpus(settings.corpus, counts.skipped_lines);

  const std::string model = train(sample, settings.vocab_size);
  const int64_t size = SentencePieceModel(model).tokens.size();
  if (size < settings.vocab_size && !settings.allow_fewer) {
    refuse(
        "--vocab-size {} is too large: this text gives at most {} tokens; ask for that, add "
        "text, or pass --allow-fewer",
        settings.vocab_size, size);
  }
  output.write(model);
  output.commit();
  return fmt::format("{}wrote {}: {} tokens, learned from {} of {} bytes of text\n",
                     counts.summary(), settings.output.string(), size, sample.bytes(),
                     sample.offered_bytes());
}

}  // namespace megalith
