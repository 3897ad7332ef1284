#include "text/tokenizers/bpe.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "base/error.h"
#include "text/utf8.h"

namespace megalith {
namespace {

constexpr size_t kInterleavedWords = 32;

}  // namespace

BpeEncoder::BpeEncoder(const BpeModel& model, const TokenTable& tokens)
    : model_(model), tokens_(tokens), short_words_(kInterleavedWords) {
  for (int value = 0; value < 256; ++value) {
    const std::string byte(1, static_cast<char>(value));
    byte_ids_[value] = id_of(model.byte_level ? bytes_to_unicode(byte) : byte);
  }
  has_every_byte_ = model.byte_level && std::ranges::min(byte_ids_) >= 0;
}

void BpeEncoder::append_ids(std::span<const std::string_view> words, WordIds& result) {
  if (model_.ignore_merges) find_whole_words(words);
  size_t started = 0;
  for (size_t word = 0; word < words.size(); ++word) {
    if (model_.ignore_merges && whole_ids_[word] >= 0 && whole_ids_[word] < model_.size) {
      first_ids_.assign(1, whole_ids_[word]);
    } else {
      start_symbols(words[word]);
    }
    if (ShortWord::fits(first_ids_.size(), model_.merges)) {
      short_words_[started++].start(first_ids_, model_.merges);
      if (started == kInterleavedWords) finish_short_words(std::exchange(started, 0), result);
    } else {
      finish_short_words(std::exchange(started, 0), result);
      merge_long_word(result.ids);
      result.end_word();
    }
  }
  finish_short_words(started, result);
}

void BpeEncoder::find_whole_words(std::span<const std::string_view> words) {
  if (!model_.byte_level) return tokens_.find_all(words, whole_ids_);
  size_t bytes = 0;
  for (const std::string_view word : words) bytes += word.size();
  spelled_text_.resize(2 * bytes);
  spellings_.clear();
  for (char* next = spelled_text_.data(); const std::string_view word : words) {
    char* begin = std::exchange(next, write_bytes_as_unicode(word, next));
    spellings_.emplace_back(begin, next);
  }
  tokens_.find_all(spellings_, whole_ids_);
}

int32_t BpeEncoder::id_of(std::string_view token) const {
  const int32_t id = tokens_.find(token).value_or(-1);
  return id < model_.size ? id : -1;
}

void BpeEncoder::start_symbols(std::string_view word) {
  if (has_every_byte_) {
    first_ids_.resize(word.size());
    std::ranges::transform(word, first_ids_.begin(), [&](uint8_t byte) { return byte_ids_[byte]; });
    return;
  }
  first_ids_.clear();
  // As in `tokenizers`, the unknown token waits for the next character that has no fallback.
  bool has_pending_unknown = false;
  while (!word.empty()) {
    const std::string_view unit = model_.byte_level ? word.substr(0, 1) : first_character(word);
    word.remove_prefix(unit.size());
    const int32_t id = unit.size() == 1 ? byte_ids_[static_cast<uint8_t>(unit[0])] : id_of(unit);
    if (id < 0) {
      const std::string character = model_.byte_level ? bytes_to_unicode(unit) : std::string(unit);
      if (model_.byte_fallback && push_fallback_bytes(character)) continue;
      if (model_.needs_unknown && !model_.unknown) {
        refuse("the tokenizer has no token for '{}', and lacks its unk_token", character);
      }
    }
    if (has_pending_unknown && (id >= 0 || !model_.fuse_unknown))
      first_ids_.push_back(*model_.unknown);
    has_pending_unknown = id < 0 && model_.unknown;
    if (id >= 0) first_ids_.push_back(id);
  }
  if (has_pending_unknown) first_ids_.push_back(*model_.unknown);
}

/// Pushes all of the character's bytes, or none if any of them lacks a token.
bool BpeEncoder::push_fallback_bytes(std::string_view character) {
  const size_t earlier_symbols = first_ids_.size();
  for (const char byte : character) {
    const int32_t id = id_of(fallback_token(byte));
    if (id < 0) {
      first_ids_.resize(earlier_symbols);
      return false;
    }
    first_ids_.push_back(id);
  }
  return true;
}

void BpeEncoder::finish_short_words(size_t count, WordIds& result) {
  std::array<ShortWord*, kInterleavedWords> unfinished{};
  for (size_t i = 0; i < count; ++i) unfinished[i] = &short_words_[i];
  for (size_t left = count; left > 0;) {
    size_t kept = 0;
    for (ShortWord* word : std::span(unfinished).first(left)) {
      if (word->merge(model_.merges)) unfinished[kept++] = word;
    }
    left = kept;
    for (ShortWord* word : std::span(unfinished).first(left)) word->find_pairs(model_.merges);
  }
  for (size_t i = 0; i < count; ++i) {
    short_words_[i].append_ids(result.ids);
    result.end_word();
  }
}

void BpeEncoder::queue_pair(int32_t left) {
  if (left < 0 || symbols_[left].next == std::ssize(symbols_)) return;
  const auto merge = model_.merges.find(symbols_[left].id, symbols_[symbols_[left].next].id);
  if (merge.result < 0) return;
  queue_.push_back(static_cast<uint64_t>(merge.rank) << 32 | static_cast<uint32_t>(left));
  std::ranges::push_heap(queue_, std::greater());
}

void BpeEncoder::merge_long_word(std::vector<int32_t>& ids) {
  const auto count = static_cast<int32_t>(first_ids_.size());
  symbols_.resize(count);
  for (int32_t at = 0; at < count; ++at) symbols_[at] = {first_ids_[at], at - 1, at + 1};
  for (int32_t left = 0; left < count; ++left) queue_pair(left);
  while (!queue_.empty()) {
    std::ranges::pop_heap(queue_, std::greater());
    const auto rank = static_cast<int32_t>(queue_.back() >> 32);
    const auto position = static_cast<int32_t>(queue_.back() & UINT32_MAX);
    queue_.pop_back();

    // An entry is stale if an earlier merge changed either side of its pair.
    Symbol& left = symbols_[position];
    if (left.id < 0 || left.next == count) continue;
    Symbol& right = symbols_[left.next];
    const auto merge = model_.merges.find(left.id, right.id);
    if (merge.result < 0 || merge.rank != rank) continue;

    left.id = merge.result;
    left.next = right.next;
    right.id = -1;
    if (left.next < count) symbols_[left.next].previous = position;
    queue_pair(left.previous);
    queue_pair(position);
  }
  for (int32_t at = 0; at < count; at = symbols_[at].next) ids.push_back(symbols_[at].id);
}

}  // namespace megalith
