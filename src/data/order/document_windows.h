// The documents of one split of a token file, in a fresh random order for each epoch. An epoch is
// handed out in *windows* of 1,024 documents, so that memory is constant.
#pragma once

#include <cstdint>
#include <vector>

#include "base/random.h"
#include "data/files/token_file.h"

namespace megalith {

class DocumentWindows {
 public:
  DocumentWindows(const TokenFile& file, Extent sequences, uint64_t seed);

  int64_t per_epoch() const;

  /// The sequences of each document, as far as they lie in the split. Windows are numbered through
  /// all epochs.
  std::vector<Extent> documents(int64_t window) const;

 private:
  const TokenFile* file_;
  Extent sequences_;
  Extent documents_;
  RandomStream order_;
};

}  // namespace megalith
