#include "text/tokenizers/token_table.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>

#include "base/error.h"
#include "base/hash.h"
#include "base/limits.h"
#include "text/utf8.h"

namespace megalith {
namespace {

/// Printable Latin-1 stands for itself; the other bytes take the characters from U+0100 on.
constexpr std::array<char32_t, 256> kByteCharacters = [] {
  std::array<char32_t, 256> characters{};
  char32_t next = 256;
  for (char32_t byte = 0; byte < 256; ++byte) {
    const bool is_printable = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    characters[byte] = is_printable ? byte : next++;
  }
  return characters;
}();

/// The bits of a slot that no id needs hold part of the hash, which avoids most string comparisons.
int32_t tag_of(uint64_t hash) { return static_cast<int32_t>(hash >> 33 & ~(kMaxTokens - 1)); }

bool is_only_for_samples(std::string_view token) {
  return token == "[BOS]" || token == "[EOS]" || token.starts_with("<extra_id_");
}

}  // namespace

std::string bytes_to_unicode(std::string_view bytes) {
  std::string token(2 * bytes.size(), '\0');
  token.resize(write_bytes_as_unicode(bytes, token.data()) - token.data());
  return token;
}

char* write_bytes_as_unicode(std::string_view bytes, char* out) {
  for (const uint8_t byte : bytes) {
    const char32_t character = kByteCharacters[byte];
    const bool is_wide = character >= 0x80;
    out[0] = static_cast<char>(is_wide ? 0xC0 | character >> 6 : character);
    out[1] = static_cast<char>(0x80 | (character & 0x3F));
    out += is_wide ? 2 : 1;
  }
  return out;
}

std::string fallback_token(uint8_t byte) { return fmt::format("<0x{:02X}>", byte); }

std::string unicode_to_bytes(std::string_view token) {
  std::string bytes;
  for (std::string_view rest = token; !rest.empty();) {
    const std::string_view character = first_character(rest);
    const auto* found = std::ranges::find(kByteCharacters, code_point(character));
    if (found == kByteCharacters.end()) return std::string(token);
    bytes += static_cast<char>(found - kByteCharacters.begin());
    rest.remove_prefix(character.size());
  }
  return bytes;
}

std::optional<uint8_t> fallback_byte(std::string_view token) {
  if (token.size() != 6 || !token.starts_with("<0x")) return std::nullopt;
  uint8_t byte = 0;
  std::from_chars(&token[3], &token[5], byte, 16);
  return token == fallback_token(byte) ? std::optional(byte) : std::nullopt;
}

void TokenTable::add(std::string_view token, int64_t id) {
  if (std::ssize(token) > kMaxTokenBytes) {
    refuse("the token with id {} is longer than {} bytes", id, kMaxTokenBytes);
  }
  if (id < 0 || id >= kMaxTokens) {
    refuse("the token '{}' has id {}, which is not between 0 and {}", token, id, kMaxTokens - 1);
  }
  if (token.empty()) refuse("the token with id {} is empty", id);
  if (id >= size()) tokens_.resize(id + 1);
  if (!tokens_[id].empty()) refuse("the tokens '{}' and '{}' share id {}", tokens_[id], token, id);
  if (std::ssize(slots_) < 2 * size()) reserve(2 * size());
  const uint64_t hash = hash_bytes(token);
  int32_t& place = slots_[slot(token, hash)];
  if (place >= 0) refuse("the token '{}' is listed twice", token);
  place = tag_of(hash) | static_cast<int32_t>(id);
  tokens_[id] = token;
  longest_ = std::max(longest_, token.size());
}

size_t TokenTable::slot(std::string_view token, uint64_t hash) const {
  for (size_t index = hash;; ++index) {
    index &= slots_.size() - 1;
    const int32_t id = slots_[index] ^ tag_of(hash);
    if (id < 0 || (id < kMaxTokens && tokens_[id] == token)) return index;
  }
}

void TokenTable::reserve(size_t tokens) {
  if (slots_.size() >= 2 * tokens) return;
  slots_.assign(std::bit_ceil(2 * tokens), -1);
  tokens_.reserve(slots_.size() / 2);
  for (int32_t id = 0; id < size(); ++id) {
    if (tokens_[id].empty()) continue;
    const uint64_t hash = hash_bytes(tokens_[id]);
    slots_[slot(tokens_[id], hash)] = tag_of(hash) | id;
  }
}

int32_t TokenTable::find_or_append(std::string_view token) {
  if (!find(token)) add(token, size());
  return *find(token);
}

std::optional<int32_t> TokenTable::find(std::string_view token) const {
  const int32_t entry = slots_[slot(token, hash_bytes(token))];
  if (entry < 0) return std::nullopt;
  return entry % kMaxTokens;
}

void TokenTable::find_all(std::span<const std::string_view> tokens,
                          std::vector<int32_t>& ids) const {
  ids.clear();
  for (std::array<uint64_t, 32> hashes{}; !tokens.empty();) {
    const size_t count = std::min(tokens.size(), hashes.size());
    const auto first_slot = [&](size_t i) { return &slots_[hashes[i] & (slots_.size() - 1)]; };
    for (size_t i = 0; i < count; ++i) {
      hashes[i] = hash_bytes(tokens[i]);
      __builtin_prefetch(first_slot(i));
    }
    for (size_t i = 0; i < count; ++i) {
      const uint32_t id = *first_slot(i) ^ tag_of(hashes[i]);
      __builtin_prefetch(tokens_.data() + (id < kMaxTokens ? id : 0));
    }
    for (size_t i = 0; i < count; ++i) {
      const int32_t entry = slots_[slot(tokens[i], hashes[i])];
      ids.push_back(entry < 0 ? -1 : entry % kMaxTokens);
    }
    tokens = tokens.subspan(count);
  }
}

std::string_view TokenTable::token(int64_t id) const {
  return id >= 0 && id < size() ? tokens_[id] : std::string_view();
}

uint64_t TokenTable::fingerprint() const {
  std::span<const std::string> own = tokens_;
  while (!own.empty() && is_only_for_samples(own.back())) own = own.first(own.size() - 1);
  Hasher hasher;
  for (const std::string& token : own) {
    hasher.add(token);
    hasher.add("\xFF");  // No UTF-8 holds this byte.
  }
  return hasher.value();
}

std::string TokenTable::decode_byte_level(std::span<const int32_t> ids, int64_t first_added) const {
  std::string bytes;
  for (const int32_t id : ids) {
    const std::string_view token_text = token(id);
    if (token_text.empty()) bytes += kReplacementCharacter;
    bytes += id < first_added ? unicode_to_bytes(token_text) : std::string(token_text);
  }
  return bytes;
}

std::string TokenTable::decode_metaspace(std::span<const int32_t> ids, bool has_prefix) const {
  std::string bytes;
  for (const int32_t id : ids) {
    const std::string_view token_text = token(id);
    if (token_text.empty()) {
      bytes += kReplacementCharacter;
    } else if (const auto byte = fallback_byte(token_text)) {
      bytes += static_cast<char>(*byte);
    } else {
      bytes += replace_all(token_text, kMetaspace, " ");
    }
  }
  if (has_prefix && bytes.starts_with(' ')) bytes.erase(0, 1);
  return bytes;
}

std::string sentinel_token(int64_t number) { return fmt::format("<extra_id_{}>", number); }

std::vector<int32_t> find_sentinels(const TokenTable& tokens) {
  std::vector<int32_t> ids;
  while (true) {
    const std::string name = sentinel_token(std::ssize(ids));
    // mT5 learned its sentinels as pieces, with a space before each.
    auto id = tokens.find(name);
    if (!id) id = tokens.find(std::string(kMetaspace) + name);
    if (!id) return ids;
    ids.push_back(*id);
  }
}

std::vector<bool> find_word_continuations(int64_t size,
                                          const std::function<std::string(int32_t)>& bytes_of) {
  std::vector<bool> continues(size);
  for (int32_t id = 0; id < size; ++id) {
    const std::string bytes = bytes_of(id);
    const std::string_view first = first_character(bytes);
    continues[id] = !is_utf8(first) || (is_alphanumeric(first) && !is_ideograph(first));
  }
  return continues;
}

}  // namespace megalith
