// The endless samples of one split of one token file, made of whole documents ("Fewer Truncations
// Improve Language Modeling", Ding and others, 2024).
//
// Only a document that is longer than a sample is cut. The *pieces* of a *pool* of windows
// (document_windows.h) are packed by best fit decreasing, and the samples are read in shuffled
// order. The cursor has the pool's first window and where that starts in the endless text, as in
// corpus_stream.h. Its token is that start plus the samples taken from the pool, so either kind of
// stream can continue from the other's cursor.
//
// Conversations are never cut: one that is too long is left out. Their samples are not padded.
#pragma once

#include <vector>

#include "data/batch.h"
#include "data/objectives/fim.h"
#include "data/order/document_windows.h"

namespace megalith {

class BestFitStream {
 public:
  /// `sequences` hold at least one token. Nothing is read until the first sample.
  BestFitStream(const TokenFile& file, Extent sequences, const DataSettings& settings,
                uint64_t seed, CorpusCursor cursor);

  void append_next(HostBatch& batch, int64_t sample_number);
  /// Reads only the index, but packs every pool on the way.
  void skip(int64_t samples);
  const CorpusCursor& cursor() const { return cursor_; }

 private:
  struct DocumentPiece {
    Extent tokens;  // In the file.
    bool has_fim = false;
    bool continues = false;  // Whether the next token of the file is its last label.

    int64_t length() const { return tokens.count + (has_fim ? Fim::kMarkers : 0); }
  };

  int64_t taken() const { return cursor_.token - cursor_.window_start; }
  void append_text(std::span<const DocumentPiece> pieces, int64_t sample_number,
                   HostBatch& batch) const;
  void advance(int64_t samples);
  void add_conversations(Extent document, std::vector<DocumentPiece>& pieces) const;
  void cut_document(Extent tokens, std::vector<DocumentPiece>& pieces) const;
  std::vector<DocumentPiece> cut_pool();
  void pack_pool();

  const TokenFile* file_;
  const DataSettings* settings_;
  DocumentWindows windows_;
  RandomStream order_;
  Fim fim_;
  CorpusCursor cursor_;
  // Of the current pool.
  int64_t pool_windows_ = 0;
  int64_t pool_tokens_ = 0;
  std::vector<std::vector<DocumentPiece>> samples_;
};

}  // namespace megalith
