// The endless text of one split of one token file, read a sample at a time.
//
// Each epoch lays the documents back to back, in the order of document_windows.h. A window with a
// very long document would give many samples in a row from it, so such a window is cut into
// *cells*, one per sample, which are read in shuffled order. If the sequence length changes inside
// the window, it keeps its cells and samples are joined from those not yet read: no token is lost
// or read twice.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/random.h"
#include "data/batch.h"
#include "data/objectives/fim.h"
#include "data/order/document_windows.h"

namespace megalith {

class CorpusStream {
 public:
  /// `sequences` hold at least one token. Nothing is read until the first sample.
  CorpusStream(const TokenFile& file, Extent sequences, const DataSettings& settings, uint64_t seed,
               CorpusCursor cursor);

  void append_next(HostBatch& batch, int64_t sample_number);

  /// Skips whole epochs at once, and over the rest by adding up documents' lengths.
  void skip(int64_t samples);

  const CorpusCursor& cursor() const { return cursor_; }

 private:
  struct Document {
    int64_t end = 0;     // In the endless text.
    int64_t source = 0;  // Where that end is in the file.
  };

  int64_t window_end() const { return window_.back().end; }
  void read(std::span<int64_t> text);
  void load_window();
  void move_to(int64_t token, int64_t sample_start);
  Extent text_at_cursor() const;
  void copy(int64_t token, std::span<int64_t> ids) const;

  const TokenFile* file_;
  const DataSettings* settings_;
  DocumentWindows windows_;
  int64_t epoch_tokens_;
  int64_t epoch_windows_;
  int64_t seq_length_;
  RandomStream cell_order_;
  Fim fim_;
  CorpusCursor cursor_;
  std::vector<Document> window_;
  int64_t longest_document_ = 0;
};

}  // namespace megalith
