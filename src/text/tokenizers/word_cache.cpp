#include "text/tokenizers/word_cache.h"

#include <algorithm>
#include <cstring>

#include "base/integers.h"

namespace megalith {

uint32_t WordCache::store(std::string_view word, std::span<const int32_t> ids) {
  const size_t offset = entries_.size();
  entries_.reserve(kOffsetMask + 1);
  entries_.push_back(static_cast<int32_t>(word.size()));
  entries_.push_back(static_cast<int32_t>(ids.size()));
  entries_.insert(entries_.end(), ids.begin(), ids.end());
  const size_t text_start = entries_.size();
  entries_.resize(text_start + divide_up(std::ssize(word), sizeof(int32_t)));
  std::memcpy(entries_.data() + text_start, word.data(), word.size());
  ++word_count_;
  return offset;
}

void WordCache::clear() {
  std::ranges::fill(slots_, 0);
  entries_.resize(1);
  word_count_ = 0;
}

}  // namespace megalith
