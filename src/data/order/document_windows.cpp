#include "data/order/document_windows.h"

#include <algorithm>

#include "base/hash.h"
#include "base/integers.h"
#include "data/order/permutation.h"

namespace megalith {
namespace {

// A change to this changes the order, and so breaks the resuming of saved runs.
constexpr int64_t kWindowDocuments = 1024;

}  // namespace

DocumentWindows::DocumentWindows(const TokenFile& file, Extent sequences, uint64_t seed)
    : file_(&file),
      sequences_(sequences),
      documents_(file.documents_of(sequences)),
      order_(random_stream(seed, "document order")) {}

int64_t DocumentWindows::per_epoch() const { return divide_up(documents_.count, kWindowDocuments); }

std::vector<Extent> DocumentWindows::documents(int64_t window) const {
  const Permutation order(documents_.count, order_, window / per_epoch());
  const int64_t first = window % per_epoch() * kWindowDocuments;
  const int64_t count = std::min(kWindowDocuments, documents_.count - first);

  // Nearly every lookup in a large index misses the cache. Separate prefetch loops let the misses
  // overlap.
  std::vector<int64_t> numbers(count);
  for (int64_t i = 0; i < count; ++i) numbers[i] = documents_.first + order[first + i];
  for (const int64_t number : numbers) file_->prefetch_document(number);
  std::vector<Extent> documents(count);
  for (int64_t i = 0; i < count; ++i) documents[i] = file_->sequences_of(numbers[i]);
  for (Extent& document : documents) {
    const auto inside = [&](int64_t one) {
      return std::clamp(one, sequences_.first, sequences_.end());
    };
    document = Extent::between(inside(document.first), inside(document.end()));
  }
  for (const Extent document : documents) file_->prefetch_sequence(document.first);
  return documents;
}

}  // namespace megalith
