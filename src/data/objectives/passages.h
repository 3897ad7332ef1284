// Cuts documents into *passages*, the text of one sample of BERT, T5 or BART each, and makes the
// samples. A passage lies in one document and ends with a sentence wherever that fits. The cuts
// depend on the seed and not on the epoch, so every epoch has equally many passages.
#pragma once

#include <cstdint>
#include <vector>

#include "base/random.h"
#include "data/batch.h"
#include "data/files/token_file.h"
#include "data/numpy_random.h"

namespace megalith {

struct Passage {
  Extent tokens;
  Extent sentences;  ///< Those that have a part in it.
};

class Passages {
 public:
  /// `sequences` are whole documents. Next-sentence prediction draws its wrong sentences from them.
  Passages(const TokenFile& file, Extent sequences, const DataSettings& settings, uint64_t seed);

  /// Appends passages of at most `max_length` tokens that cover the document with these sequences.
  /// Only a single token, which makes no pair of sentences, may be left out.
  void cut(Extent document, int64_t max_length, std::vector<Passage>& passages) const;

  /// Each `visit` of a passage gives other noise. One that is too long for a sample loses its end.
  void append_sample(const Passage& passage, int64_t visit, int64_t sample_number,
                     HostBatch& batch) const;

 private:
  int64_t start_of(int64_t sentence) const;
  int64_t target_length(int64_t start, int64_t max_length) const;
  std::vector<int64_t> read(Extent tokens) const;
  int64_t choose_middle(const Passage& passage, NumpyRandom& random) const;
  Extent from_other_document(int64_t sentence, int64_t length, NumpyRandom& random) const;

  const TokenFile* file_;
  Extent sequences_;
  const DataSettings* settings_;
  RandomStream lengths_;
  RandomStream noise_;
};

}  // namespace megalith
