#include "data/corpus_stream.h"

#include <algorithm>
#include <ranges>

#include "base/error.h"
#include "base/hash.h"
#include "base/integers.h"
#include "data/permutation.h"

namespace megalith {
namespace {

// A change to either of these changes the order, and so breaks the resuming of saved runs.
constexpr int64_t kWindowDocuments = 1024;
constexpr int64_t kSamplesOfLongDocument = 32;

/// The documents that have a part in `sequences`.
Interval documents_of(const TokenFile& file, Interval sequences) {
  const auto count_while = [&](auto holds) {
    const auto all = std::views::iota(int64_t{0}, file.document_count());
    return std::ranges::partition_point(all, holds) - all.begin();
  };
  const auto ends_before = [&](int64_t i) { return file.sequences_of(i).end <= sequences.begin; };
  const auto starts_in_time = [&](int64_t i) { return file.sequences_of(i).begin < sequences.end; };
  return {static_cast<int64_t>(count_while(ends_before)),
          static_cast<int64_t>(count_while(starts_in_time))};
}

}  // namespace

CorpusStream::CorpusStream(const TokenFile& file, Interval sequences, const DataSettings& settings,
                           uint64_t seed, CorpusCursor cursor)
    : file_(&file),
      sequences_(sequences),
      documents_(documents_of(file, sequences)),
      epoch_tokens_(file.tokens_of(sequences).size()),
      epoch_windows_(divide_up(documents_.size(), kWindowDocuments)),
      seq_length_(settings.seq_length),
      vocabulary_size_(settings.vocabulary_size),
      document_order_(random_stream(seed, "document order")),
      cell_order_(random_stream(seed, "cell order")),
      cursor_(cursor) {
  const int64_t epoch = cursor_.token / epoch_tokens_;
  if (cursor_.window / epoch_windows_ != epoch || cursor_.window_start / epoch_tokens_ != epoch) {
    refuse("the saved data position does not fit {}", file.prefix().string());
  }
  if (cursor_.token == cursor_.cell_start) cursor_.cell_length = seq_length_;
}

void CorpusStream::read(std::span<int64_t> text) {
  move_to(cursor_.token, cursor_.token);
  const int64_t end = cursor_.token + seq_length_;
  int64_t following = 0;
  while (cursor_.token < end) {
    const Interval run = text_at_cursor();
    const int64_t count = std::min(run.size(), end - cursor_.token);
    copy(run.begin, text.first(count));
    text = text.subspan(count);
    following = run.begin + count;
    move_to(cursor_.token + count, end);
  }
  copy(following, text);
}

void CorpusStream::skip(int64_t samples) {
  if (samples <= 0) return;
  const int64_t token = cursor_.token + samples * seq_length_;
  move_to(token, token);
}

void CorpusStream::load_window() {
  const Permutation order(documents_.size(), document_order_, cursor_.window / epoch_windows_);
  const int64_t first = cursor_.window % epoch_windows_ * kWindowDocuments;
  const int64_t count = std::min(kWindowDocuments, documents_.size() - first);

  // Nearly every look-up in a large index misses the cache. In loops of their own, they overlap.
  std::vector<int64_t> documents(count);
  for (int64_t i = 0; i < count; ++i) documents[i] = documents_.begin + order[first + i];
  std::vector<Interval> sequences(count);
  for (int64_t i = 0; i < count; ++i) sequences[i] = file_->sequences_of(documents[i]);

  window_.clear();
  longest_document_ = 0;
  int64_t end = cursor_.window_start;
  for (const Interval whole : sequences) {
    const Interval tokens =
        file_->tokens_of({std::clamp(whole.begin, sequences_.begin, sequences_.end),
                          std::clamp(whole.end, sequences_.begin, sequences_.end)});
    end += tokens.size();
    window_.push_back({end, tokens.end});
    longest_document_ = std::max(longest_document_, tokens.size());
  }
}

/// Cells line up with the samples, of which one starts at `sample_start`.
void CorpusStream::move_to(int64_t token, int64_t sample_start) {
  cursor_.token = token;
  if (window_.empty()) load_window();
  if (token < window_end()) return;
  if (const int64_t epoch = token / epoch_tokens_; epoch > cursor_.window / epoch_windows_) {
    cursor_.window = epoch * epoch_windows_;
    cursor_.window_start = epoch * epoch_tokens_;
    load_window();
  }
  while (token >= window_end()) {
    ++cursor_.window;
    cursor_.window_start = window_end();
    load_window();
  }
  cursor_.cell_length = seq_length_;
  cursor_.cell_start = cursor_.window_start + (sample_start - cursor_.window_start) % seq_length_;
}

/// The unbroken text that is read from the cursor on. Text before the first cell and after the last
/// stays in place, so a sample that reaches into the next epoch is the last of its own.
Interval CorpusStream::text_at_cursor() const {
  const auto [token, window, window_start, cell_start, cell_length] = cursor_;
  if (token < cell_start) return {token, std::min(cell_start, window_end())};
  // The token after a cell is its last label, and must lie in the window too.
  const int64_t cells = (window_end() - 1 - cell_start) / cell_length;
  const int64_t cell = (token - cell_start) / cell_length;
  const bool is_shuffled = longest_document_ / cell_length >= kSamplesOfLongDocument;
  if (!is_shuffled || cell >= cells) return {token, window_end()};
  const int64_t start = cell_start + Permutation(cells, cell_order_, window)[cell] * cell_length;
  return {start + (token - cell_start) % cell_length, start + cell_length};
}

void CorpusStream::copy(int64_t token, std::span<int64_t> ids) const {
  auto document = std::ranges::upper_bound(window_, token, {}, &Document::end);
  for (; !ids.empty(); ++document) {
    const int64_t left = document->end - token;
    const int64_t count = std::min(left, std::ssize(ids));
    file_->read(document->source - left, ids.first(count), vocabulary_size_);
    ids = ids.subspan(count);
    token += count;
  }
}

}  // namespace megalith
