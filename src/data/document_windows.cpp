#include "data/document_windows.h"

#include <algorithm>

#include "base/hash.h"
#include "base/integers.h"
#include "data/permutation.h"

namespace megalith {
namespace {

// A change to this changes the order, and so breaks the resuming of saved runs.
constexpr int64_t kWindowDocuments = 1024;

}  // namespace

DocumentWindows::DocumentWindows(const TokenFile& file, Interval sequences, uint64_t seed)
    : file_(&file),
      sequences_(sequences),
      documents_(file.documents_of(sequences)),
      order_(random_stream(seed, "document order")) {}

int64_t DocumentWindows::per_epoch() const {
  return divide_up(documents_.size(), kWindowDocuments);
}

std::vector<Interval> DocumentWindows::documents(int64_t window) const {
  const Permutation order(documents_.size(), order_, window / per_epoch());
  const int64_t first = window % per_epoch() * kWindowDocuments;
  const int64_t count = std::min(kWindowDocuments, documents_.size() - first);

  // Nearly every look-up in a large index misses the cache. In loops of their own, they overlap.
  std::vector<int64_t> numbers(count);
  for (int64_t i = 0; i < count; ++i) numbers[i] = documents_.begin + order[first + i];
  std::vector<Interval> documents(count);
  for (int64_t i = 0; i < count; ++i) documents[i] = file_->sequences_of(numbers[i]);
  for (Interval& document : documents) {
    document = {std::clamp(document.begin, sequences_.begin, sequences_.end),
                std::clamp(document.end, sequences_.begin, sequences_.end)};
  }
  return documents;
}

}  // namespace megalith
