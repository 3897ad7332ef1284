#include "text/corpus/preprocess.h"

#include <algorithm>
#include <deque>
#include <numeric>

#include "base/error.h"
#include "data/files/token_file_writer.h"
#include "data/files/token_outputs.h"

namespace megalith {
namespace {

struct Output {
  Output(const Path& prefix, const Tokenizer& tokenizer) : writer(prefix, tokenizer.stamp()) {}

  TokenFileWriter writer;
  int64_t unknown_tokens = 0;
  int64_t special_tokens = 0;
};

/// The documents of one key in one batch.
struct TokenBatch {
  std::vector<int32_t> ids;
  std::vector<size_t> sequence_ends;    // In ids.
  std::vector<size_t> document_ends;    // In sequences.
  std::vector<int64_t> special_tokens;  // Of each document.

  /// Forgets everything after the first `documents`.
  void keep(size_t documents) {
    document_ends.resize(documents);
    special_tokens.resize(documents);
    sequence_ends.resize(document_ends.empty() ? 0 : document_ends.back());
    ids.resize(sequence_ends.empty() ? 0 : sequence_ends.back());
  }

  void write_to(TokenFileWriter& writer) const {
    size_t sequence = 0;
    size_t start = 0;
    for (const size_t document_end : document_ends) {
      for (; sequence < document_end; start = sequence_ends[sequence++]) {
        writer.append(std::span(ids).subspan(start, sequence_ends[sequence] - start));
        writer.end_sequence();
      }
      writer.end_document();
    }
  }
};

class TokenSink : public DocumentSink {
 public:
  TokenSink(const PreprocessSettings& settings, const Tokenizer& tokenizer,
            std::deque<Output>& outputs)
      : settings_(settings),
        outputs_(outputs),
        unknown_(tokenizer.unknown()),
        encoder_(settings.special_names_are_text ? tokenizer.make_plain_encoder()
                                                 : tokenizer.make_encoder()),
        prefix_(tokenizer.prefix_ids()),
        suffix_(tokenizer.suffix_ids().begin(), tokenizer.suffix_ids().end()),
        batches_(outputs.size()) {
    if (settings.append_eod && (suffix_.empty() || suffix_.back() != tokenizer.eod())) {
      suffix_.push_back(*tokenizer.eod());
    }
  }

  void add(const Document& document) override {
    const size_t earlier_documents = batches_[0].document_ends.size();
    try {
      for (size_t key = 0; key < batches_.size(); ++key) add_texts(document[key], batches_[key]);
    } catch (const InputError&) {
      for (TokenBatch& batch : batches_) batch.keep(earlier_documents);
      throw;
    }
  }

  void flush() override {
    const TokenFileWriter& first = outputs_[0].writer;
    const int64_t earlier_intervals = first.document_count() / settings_.log_interval;
    for (size_t key = 0; key < batches_.size(); ++key) {
      batches_[key].write_to(outputs_[key].writer);
      if (unknown_)
        outputs_[key].unknown_tokens += std::ranges::count(batches_[key].ids, *unknown_);
      const std::vector<int64_t>& specials = batches_[key].special_tokens;
      outputs_[key].special_tokens += std::reduce(specials.begin(), specials.end());
      batches_[key].keep(0);
    }
    if (first.document_count() / settings_.log_interval > earlier_intervals) {
      note("so far: {} documents, {} tokens", first.document_count(), first.token_count());
    }
  }

 private:
  void add_texts(const std::vector<std::string_view>& texts, TokenBatch& batch) {
    const size_t earlier_sequences = batch.sequence_ends.size();
    const int64_t earlier_specials = encoder_->special_count();
    batch.ids.insert(batch.ids.end(), prefix_.begin(), prefix_.end());
    for (const std::string_view text : texts) {
      if (!settings_.split_sentences) {
        add_sequence(text, batch);
        continue;
      }
      for (const std::string_view sentence : split_sentences(text, settings_.keep_newlines)) {
        add_sequence(sentence, batch);
      }
    }
    if (batch.sequence_ends.size() == earlier_sequences) {
      batch.ids.resize(batch.ids.size() - prefix_.size());
    } else {
      batch.ids.insert(batch.ids.end(), suffix_.begin(), suffix_.end());
      batch.sequence_ends.back() = batch.ids.size();
    }
    batch.document_ends.push_back(batch.sequence_ends.size());
    batch.special_tokens.push_back(encoder_->special_count() - earlier_specials);
  }

  void add_sequence(std::string_view text, TokenBatch& batch) {
    const size_t start = batch.ids.size();
    encoder_->append_ids(text, batch.ids);
    if (batch.ids.size() > start) batch.sequence_ends.push_back(batch.ids.size());
  }

  const PreprocessSettings& settings_;
  std::deque<Output>& outputs_;
  std::optional<int32_t> unknown_;
  std::unique_ptr<TextEncoder> encoder_;
  std::span<const int32_t> prefix_;
  std::vector<int32_t> suffix_;
  std::vector<TokenBatch> batches_;
};

}  // namespace

Path token_prefix(const PreprocessSettings& settings, const std::string& key) {
  return fmt::format("{}_{}_{}", settings.output_prefix.string(), key,
                     settings.split_sentences ? "sentence" : "document");
}

PreprocessCounts preprocess(const PreprocessSettings& settings, const Tokenizer& tokenizer) {
  if (settings.corpus.is_chat) return preprocess_chats(settings, tokenizer);
  expect(!settings.append_eod || tokenizer.eod(), "there is an end token to append");
  make_folder(settings.output_prefix.parent_path());
  std::deque<Output> outputs;
  for (const std::string& key : settings.corpus.json_keys) {
    if (!settings.overwrites) check_token_files_replaceable(token_prefix(settings, key));
    outputs.emplace_back(token_prefix(settings, key), tokenizer);
  }
  PreprocessCounts counts{.input = read_corpus(settings.corpus, settings.workers, [&] {
                            return std::make_unique<TokenSink>(settings, tokenizer, outputs);
                          })};
  for (const auto& [writer, unknown_tokens, special_tokens] : outputs) {
    counts.outputs.push_back({writer.document_count(), writer.sequence_count(),
                              writer.token_count(), unknown_tokens, special_tokens});
  }
  if (!counts.has_tokens() && !settings.allows_no_text) {
    refuse_empty_corpus(settings.corpus, counts.input.skipped_lines);
  }
  for (Output& output : outputs) output.writer.commit();
  return counts;
}

}  // namespace megalith
