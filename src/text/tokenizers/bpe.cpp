#include "text/tokenizers/bpe.h"

#include <algorithm>
#include <bit>
#include <functional>

#include "base/error.h"
#include "text/utf8.h"

namespace megalith {
namespace {

constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;

}  // namespace

MergeTable::MergeTable(std::span<const Merge> merges)
    : slots_(std::bit_ceil(2 * merges.size() + 1)) {
  for (const Merge& merge : merges) slots_[slot(merge.left, merge.right)] = merge;
}

size_t MergeTable::slot(int32_t left, int32_t right) const {
  const uint64_t pair = static_cast<uint64_t>(left) << 25 | static_cast<uint32_t>(right);
  for (size_t index = pair * kGoldenRatio >> 32;; ++index) {
    index &= slots_.size() - 1;
    const Merge& merge = slots_[index];
    if (merge.result < 0 || (merge.left == left && merge.right == right)) return index;
  }
}

BpeEncoder::BpeEncoder(const BpeModel& model, const TokenTable& tokens)
    : model_(model), tokens_(tokens) {
  for (int value = 0; value < 256; ++value) {
    const std::string byte(1, static_cast<char>(value));
    byte_ids_[value] = id_of(model.byte_level ? bytes_to_unicode(byte) : byte);
  }
}

void BpeEncoder::append_ids(std::string_view word, std::vector<int32_t>& ids) {
  if (model_.ignore_merges) {
    const int32_t whole = id_of(model_.byte_level ? bytes_to_unicode(word) : word);
    if (whole >= 0) return ids.push_back(whole);
  }
  start_symbols(word);
  merge_symbols();
  for (int32_t at = 0; at < std::ssize(symbols_); at = symbols_[at].next) {
    ids.push_back(symbols_[at].id);
  }
}

int32_t BpeEncoder::id_of(std::string_view token) const {
  const int32_t id = tokens_.find(token).value_or(-1);
  return id < model_.size ? id : -1;
}

void BpeEncoder::start_symbols(std::string_view word) {
  symbols_.clear();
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
    if (has_pending_unknown && (id >= 0 || !model_.fuse_unknown)) push_symbol(*model_.unknown);
    has_pending_unknown = id < 0 && model_.unknown;
    if (id >= 0) push_symbol(id);
  }
  if (has_pending_unknown) push_symbol(*model_.unknown);
}

/// Pushes all of the character's bytes, or none if any of them lacks a token.
bool BpeEncoder::push_fallback_bytes(std::string_view character) {
  const size_t earlier_symbols = symbols_.size();
  for (const char byte : character) {
    const int32_t id = id_of(fallback_token(byte));
    if (id < 0) {
      symbols_.resize(earlier_symbols);
      return false;
    }
    push_symbol(id);
  }
  return true;
}

void BpeEncoder::push_symbol(int32_t id) {
  const auto position = static_cast<int32_t>(symbols_.size());
  symbols_.push_back({.id = id, .previous = position - 1, .next = position + 1});
}

void BpeEncoder::queue_pair(int32_t left) {
  if (left < 0 || symbols_[left].next == std::ssize(symbols_)) return;
  const Merge& merge = model_.merges.find(symbols_[left].id, symbols_[symbols_[left].next].id);
  if (merge.result < 0) return;
  queue_.push_back(static_cast<uint64_t>(merge.rank) << 32 | static_cast<uint32_t>(left));
  std::ranges::push_heap(queue_, std::greater());
}

void BpeEncoder::merge_symbols() {
  const auto count = static_cast<int32_t>(symbols_.size());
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
    const Merge& merge = model_.merges.find(left.id, right.id);
    if (merge.result < 0 || merge.rank != rank) continue;

    left.id = merge.result;
    left.next = right.next;
    right.id = -1;
    if (left.next < count) symbols_[left.next].previous = position;
    queue_pair(left.previous);
    queue_pair(position);
  }
}

}  // namespace megalith
