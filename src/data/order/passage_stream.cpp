#include "data/order/passage_stream.h"

#include "base/hash.h"
#include "data/objectives/objective.h"
#include "data/order/permutation.h"

namespace megalith {

PassageStream::PassageStream(const TokenFile& file, Extent sequences, const DataSettings& settings,
                             uint64_t seed, CorpusCursor cursor)
    : file_(&file),
      windows_(file, sequences, seed),
      passages_(file, sequences, settings, seed),
      max_length_(max_text_length(settings)),
      order_(random_stream(seed, "passage order")),
      cursor_(cursor) {
  if (cursor_.token == cursor_.window_start) cursor_.cell_length = max_length_;
  if (cursor_.token == 0) epoch_start_ = 0;
}

void PassageStream::append_next(HostBatch& batch, int64_t sample_number) {
  move_to(cursor_.token);
  const std::vector<Passage>& window = window_.value();
  const Permutation order(std::ssize(window), order_, cursor_.window);
  passages_.append_sample(window[order[cursor_.token - cursor_.window_start]], cursor_.token,
                          sample_number, batch);
  skip(1);
}

void PassageStream::skip(int64_t samples) {
  if (samples > 0) move_to(cursor_.token + samples);
}

void PassageStream::move_to(int64_t passage) {
  if (!window_) load_window();
  while (passage - cursor_.window_start >= std::ssize(window_.value())) {
    cursor_.window_start += std::ssize(window_.value());
    if (++cursor_.window % windows_.per_epoch() == 0) skip_whole_epochs(passage);
    cursor_.cell_start = cursor_.window_start;
    cursor_.cell_length = max_length_;
    load_window();
  }
  cursor_.token = passage;
}

void PassageStream::load_window() {
  std::vector<Passage>& window = window_.emplace();
  for (const Extent document : windows_.documents(cursor_.window)) {
    passages_.cut(document, cursor_.cell_length, window);
  }
  file_->check_unchanged();
}

/// At the start of an epoch. All have as many passages as the one that has just ended.
void PassageStream::skip_whole_epochs(int64_t passage) {
  if (epoch_start_) {
    const int64_t size = cursor_.window_start - *epoch_start_;
    const int64_t epochs = (passage - cursor_.window_start) / size;
    cursor_.window += epochs * windows_.per_epoch();
    cursor_.window_start += epochs * size;
  }
  epoch_start_ = cursor_.window_start;
}

}  // namespace megalith
