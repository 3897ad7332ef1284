// The endless samples of BERT, T5 or BART from one split of one token file.
//
// Each window of documents (document_windows.h) is cut into passages, which are read in shuffled
// order. The cursor counts passages, and its cell length is the maximum length for which the window
// was cut: if the sequence length changes, the window keeps its passages, so that none is read
// twice.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "data/objectives/passages.h"
#include "data/order/document_windows.h"

namespace megalith {

class PassageStream {
 public:
  /// `sequences` are whole documents, and give a sample. Nothing is read until the first.
  PassageStream(const TokenFile& file, Extent sequences, const DataSettings& settings,
                uint64_t seed, CorpusCursor cursor);

  void append_next(HostBatch& batch, int64_t sample_number);

  /// Reads only the index, and of that no more than three epochs.
  void skip(int64_t samples);

  const CorpusCursor& cursor() const { return cursor_; }

 private:
  void move_to(int64_t passage);
  void load_window();
  void skip_whole_epochs(int64_t passage);

  const TokenFile* file_;
  DocumentWindows windows_;
  Passages passages_;
  int64_t max_length_;
  RandomStream order_;
  CorpusCursor cursor_;
  std::optional<std::vector<Passage>> window_;
  std::optional<int64_t> epoch_start_;  // Of the last epoch whose start this stream has seen.
};

}  // namespace megalith
