// The endless text of one split of one token file, read a sample at a time.
//
// Each epoch lays the documents back to back in a fresh order. The epoch is handled in *windows*
// of 1,024 documents, so that memory is constant. A window with a very long document would give
// many samples in a row from it, so such a window is cut into *cells*, one per sample, which are
// read in shuffled order. If the sequence length changes inside the window, it keeps its cells
// and samples are joined from those not yet read: no token is lost or read twice.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/random.h"
#include "data/data_position.h"
#include "data/data_settings.h"
#include "data/token_file.h"

namespace megalith {

class CorpusStream {
 public:
  /// `sequences` hold at least one token. Nothing is read until the first sample.
  CorpusStream(const TokenFile& file, Interval sequences, const DataSettings& settings,
               uint64_t seed, CorpusCursor cursor);

  /// Fills `text` with a sample's seq_length inputs and the token that follows them.
  void read(std::span<int64_t> text);

  /// Passes over whole epochs at once, and over the rest by adding up documents' lengths.
  void skip(int64_t samples);

  const CorpusCursor& cursor() const { return cursor_; }

 private:
  struct Document {
    int64_t end = 0;     // In the endless text.
    int64_t source = 0;  // Where that end is in the file.
  };

  int64_t window_end() const { return window_.back().end; }
  void load_window();
  void move_to(int64_t token, int64_t sample_start);
  Interval text_at_cursor() const;
  void copy(int64_t token, std::span<int64_t> ids) const;

  const TokenFile* file_;
  Interval sequences_;
  Interval documents_;
  int64_t epoch_tokens_;
  int64_t epoch_windows_;
  int64_t seq_length_;
  int64_t vocabulary_size_;
  RandomStream document_order_;
  RandomStream cell_order_;
  CorpusCursor cursor_;
  std::vector<Document> window_;
  int64_t longest_document_ = 0;
};

}  // namespace megalith
