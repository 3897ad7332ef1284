#include "data/order/corpus_stream.h"

#include <algorithm>

#include "base/error.h"
#include "base/hash.h"
#include "data/order/permutation.h"

namespace megalith {
namespace {

// A change to this changes the order, and so breaks the resuming of saved runs.
constexpr int64_t kSamplesOfLongDocument = 32;

}  // namespace

CorpusStream::CorpusStream(const TokenFile& file, Extent sequences, const DataSettings& settings,
                           uint64_t seed, CorpusCursor cursor)
    : file_(&file),
      settings_(&settings),
      windows_(file, sequences, seed),
      epoch_tokens_(file.tokens_of(sequences).count),
      epoch_windows_(windows_.per_epoch()),
      seq_length_(settings.seq_length),
      cell_order_(random_stream(seed, "cell order")),
      fim_(settings, seed),
      cursor_(cursor) {
  const int64_t epoch = cursor_.token / epoch_tokens_;
  if (cursor_.window / epoch_windows_ != epoch || cursor_.window_start / epoch_tokens_ != epoch) {
    refuse("the saved data position does not fit {}", file.prefix().string());
  }
  if (cursor_.token == cursor_.cell_start) cursor_.cell_length = seq_length_;
}

void CorpusStream::append_next(HostBatch& batch, int64_t sample_number) {
  std::vector<int64_t> text(seq_length_ + 1);
  read(text);
  file_->check_unchanged();
  fim_.apply(text, sample_number);
  batch.append(text, sample_number, settings_->eod, settings_->eod_rules);
}

/// A sample's inputs and the token that follows them.
void CorpusStream::read(std::span<int64_t> text) {
  move_to(cursor_.token, cursor_.token);
  const int64_t end = cursor_.token + seq_length_;
  int64_t following = 0;
  while (cursor_.token < end) {
    const Extent run = text_at_cursor();
    const int64_t count = std::min(run.count, end - cursor_.token);
    copy(run.first, text.first(count));
    text = text.subspan(count);
    following = run.first + count;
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
  window_.clear();
  longest_document_ = 0;
  int64_t end = cursor_.window_start;
  for (const Extent document : windows_.documents(cursor_.window)) {
    const Extent tokens = file_->tokens_of(document);
    end += tokens.count;
    window_.push_back({end, tokens.end()});
    longest_document_ = std::max(longest_document_, tokens.count);
  }
  file_->check_unchanged();
}

/// Aligns the cells with the samples, one of which starts at `sample_start`.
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
Extent CorpusStream::text_at_cursor() const {
  const auto [token, window, window_start, cell_start, cell_length] = cursor_;
  if (token < cell_start) return Extent::between(token, std::min(cell_start, window_end()));
  // The token after a cell is its last label, and must lie in the window too.
  const int64_t cells = (window_end() - 1 - cell_start) / cell_length;
  const int64_t cell = (token - cell_start) / cell_length;
  const bool is_shuffled = longest_document_ / cell_length >= kSamplesOfLongDocument;
  if (!is_shuffled || cell >= cells) return Extent::between(token, window_end());
  const int64_t start = cell_start + Permutation(cells, cell_order_, window)[cell] * cell_length;
  return Extent::between(start + (token - cell_start) % cell_length, start + cell_length);
}

void CorpusStream::copy(int64_t token, std::span<int64_t> ids) const {
  auto document = std::ranges::upper_bound(window_, token, {}, &Document::end);
  for (; !ids.empty(); ++document) {
    const int64_t left = document->end - token;
    const int64_t count = std::min(left, std::ssize(ids));
    file_->read(document->source - left, ids.first(count), settings_->vocabulary_size);
    ids = ids.subspan(count);
    token += count;
  }
}

}  // namespace megalith
