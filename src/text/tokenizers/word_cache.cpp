#include "text/tokenizers/word_cache.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/hash.h"
#include "base/integers.h"

namespace megalith {
namespace {

constexpr size_t kKeyBytes = 16;
constexpr size_t kLongestCachedWord = 256;
constexpr size_t kPrefetchedWords = 128;
constexpr size_t kFirstSets = 1 << 9;
constexpr size_t kSetGrowth = 8;
constexpr size_t kMaxSets = 1 << 18;
constexpr size_t kOverflowPerSet = 8;

/// On average over kPrefetchedWords. A word whose ids do not fit is treated as missing.
constexpr size_t kBufferedIdsPerWord = 12;

/// For each length, the bits of 16 bytes that belong to the word. A long word gets none.
constexpr auto kKeyMasks = [] {
  std::array<__uint128_t, kKeyBytes + 1> masks{};
  for (size_t bytes = 0; bytes < kKeyBytes; ++bytes)
    masks[bytes] = (__uint128_t{1} << 8 * bytes) - 1;
  return masks;
}();

}  // namespace

WordCache::WordCache(Encode encode)
    : encode_(std::move(encode)), sets_(kFirstSets), set_mask_(kFirstSets - 1) {}

/// Reads 16 bytes, whatever the length. A longer word than 15 gets a key that finds nothing.
inline WordCache::Key WordCache::short_key(const char* bytes, size_t length) {
  length = std::min(length, kKeyBytes);
  Key key = 0;
  std::memcpy(&key, bytes, kKeyBytes);
  return (key & kKeyMasks[length]) | Key{length} << 120;
}

WordCache::Key WordCache::key_of(std::string_view word) {
  if (word.size() >= kKeyBytes) return hash_bytes(word) | Key{word.size()} << 64;
  std::array<char, kKeyBytes> padded{};
  std::memcpy(padded.data(), word.data(), word.size());
  return short_key(padded.data(), word.size());
}

inline WordCache::Set& WordCache::set_of(Key key) {
  const uint64_t low = static_cast<uint64_t>(key) ^ 0x9E3779B97F4A7C15;
  const uint64_t high = static_cast<uint64_t>(key >> 64) ^ 0xC2B2AE3D27D4EB4F;
  const auto product = __uint128_t{low} * high;
  return sets_[(static_cast<uint64_t>(product >> 64) ^ static_cast<uint64_t>(product)) & set_mask_];
}

inline std::optional<std::span<const int32_t>> WordCache::find(std::string_view word, Key key) {
  auto& [first, second] = set_of(key).entries;
  if (!first.has(key)) {
    if (!second.has(key)) return std::nullopt;
    std::swap(first, second);
  }
  if (first.inline_ids() > 0) return std::span(first.ids).first(first.inline_ids());
  const auto ids = std::span(overflow_).subspan(first.ids[0], first.ids[1]);
  if (word.size() < kKeyBytes) return ids;
  if (std::memcmp(ids.data() + ids.size(), word.data(), word.size()) == 0) return ids;
  return std::nullopt;
}

void WordCache::append_ids(std::string_view word, std::vector<int32_t>& ids) {
  if (const auto found = find(word, key_of(word))) {
    for (const int32_t id : *found) ids.push_back(id);
  } else {
    append_ids(word, std::array{word.size()}, ids);
  }
}

void WordCache::append_ids(std::string_view text, std::span<const size_t> ends,
                           std::vector<int32_t>& ids) {
  make_room();
  gaps_.clear();
  missing_words_.clear();
  missing_keys_.clear();
  std::array<int32_t, kBufferedIdsPerWord * WordEnds().size()> known;
  int32_t* known_end = known.data();
  for (size_t first = 0; first < ends.size(); first += kPrefetchedWords) {
    const size_t count = std::min(kPrefetchedWords, ends.size() - first);
    known_end =
        write_known(text, ends.subspan(first, count), first == 0 ? 0 : ends[first - 1], known_end);
  }
  if (!gaps_.empty()) encode_missing();

  const int32_t* appended = known.data();
  for (const Gap& gap : gaps_) {
    const std::span<const int32_t> encoded = missing_ids_.of(gap.missing_word);
    ids.insert(ids.end(), std::exchange(appended, gap.place), gap.place);
    ids.insert(ids.end(), encoded.begin(), encoded.end());
  }
  ids.insert<const int32_t*>(ids.end(), appended, known_end);
}

int32_t* WordCache::write_known(std::string_view text, std::span<const size_t> ends, size_t begin,
                                int32_t* out) {
  // All the sets are requested before the first is read, so that the cache misses overlap.
  std::array<Key, kPrefetchedWords> keys;
  std::array<const Set*, kPrefetchedWords> sets;
  for (size_t word = 0, start = begin; word < ends.size(); start = ends[word++]) {
    const size_t length = ends[word] - start;
    const Key key = start + kKeyBytes <= text.size() ? short_key(text.data() + start, length)
                                                     : key_of(text.substr(start, length));
    keys[word] = key;
    __builtin_prefetch(sets[word] = &set_of(key));
  }

  const int32_t* const limit = out + kBufferedIdsPerWord * kPrefetchedWords;
  for (size_t word = 0; word < ends.size(); ++word) {
    const Entry& entry = sets[word]->entries[0];
    if (const size_t count = entry.inline_ids(); entry.has(keys[word]) && count > 0) [[likely]] {
      std::memcpy(out, entry.ids.data(), sizeof entry.ids);
      out += count;
      continue;
    }
    const size_t start = word == 0 ? begin : ends[word - 1];
    const std::string_view bytes(text.data() + start, ends[word] - start);
    const Key key = bytes.size() < kKeyBytes ? keys[word] : key_of(bytes);
    const auto found = find(bytes, key);
    const size_t room = limit - out - kInlineIds * (ends.size() - 1 - word);
    if (found && found->size() <= room) {
      out = std::ranges::copy(*found, out).out;
    } else {
      gaps_.push_back({out, add_missing(bytes, key)});
    }
  }
  return out;
}

size_t WordCache::add_missing(std::string_view word, Key key) {
  size_t& index = recent_misses_[(&set_of(key) - sets_.data()) % recent_misses_.size()];
  if (index < missing_keys_.size() && missing_keys_[index] == key &&
      missing_words_[index] == word) {
    return index;
  }
  index = missing_words_.size();
  missing_keys_.push_back(key);
  missing_words_.push_back(word);
  return index;
}

void WordCache::encode_missing() {
  missing_ids_.ids.clear();
  missing_ids_.ends.clear();
  encode_(missing_words_, missing_ids_);
  for (size_t word = 0; word < missing_words_.size(); ++word) {
    insert(missing_words_[word], missing_keys_[word], missing_ids_.of(word));
  }
}

void WordCache::insert(std::string_view word, Key key, std::span<const int32_t> ids) {
  if (word.size() > kLongestCachedWord) return;
  ++misses_;
  Entry entry{key};
  const bool is_short = word.size() < kKeyBytes;
  if (is_short && !ids.empty() && ids.size() <= kInlineIds) {
    entry.key |= Key{ids.size()} << 124;
    std::ranges::copy(ids, entry.ids.begin());
  } else {
    const size_t offset = overflow_.size();
    const size_t text_cells = is_short ? 0 : divide_up(std::ssize(word), sizeof(int32_t));
    is_full_ |= offset + ids.size() + text_cells > kOverflowPerSet * sets_.size();
    if (is_full_) return;
    overflow_.insert(overflow_.end(), ids.begin(), ids.end());
    overflow_.resize(overflow_.size() + text_cells);
    if (!is_short) std::memcpy(&overflow_[offset + ids.size()], word.data(), word.size());
    entry.ids = {static_cast<int32_t>(offset), static_cast<int32_t>(ids.size())};
  }
  auto& [first, second] = set_of(key).entries;
  second = std::exchange(first, entry);
}

/// Starts again when the cache is full, with a larger one unless it is the largest. The frequent
/// words are soon back.
void WordCache::make_room() {
  const bool can_grow = sets_.size() < kMaxSets;
  const bool is_too_small = can_grow && misses_ > sets_.size();
  if (!is_full_ && !is_too_small) return;
  sets_.assign(sets_.size() * (can_grow ? kSetGrowth : 1), {});
  set_mask_ = sets_.size() - 1;
  overflow_.clear();
  overflow_.reserve(kOverflowPerSet * sets_.size());
  misses_ = 0;
  is_full_ = false;
}

}  // namespace megalith
