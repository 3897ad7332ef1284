// The tokens of a vocabulary as its files spell them, and the text for which they stand.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace megalith {

/// What SentencePiece writes for a space.
inline constexpr std::string_view kMetaspace = "\u2581";

/// GPT-2's mapping of each byte to a printable character: a space is U+0120.
std::string bytes_to_unicode(std::string_view bytes);

/// The same, into room for twice as many bytes. Returns the end of the result.
char* write_bytes_as_unicode(std::string_view bytes, char* out);

/// The inverse; a token with any other character is plain text.
std::string unicode_to_bytes(std::string_view token);

/// SentencePiece's token for a byte of a character that it lacks: <0x0A>.
std::string fallback_token(uint8_t byte);
std::optional<uint8_t> fallback_byte(std::string_view token);

class TokenTable {
 public:
  /// Ids may leave gaps. Refuses an empty token, a token or id that is taken, and an absurd id.
  void add(std::string_view token, int64_t id);

  /// Makes room for so many ids.
  void reserve(size_t tokens);

  /// The token's id, which is a new last one if the table lacks it.
  int32_t find_or_append(std::string_view token);

  std::optional<int32_t> find(std::string_view token) const;

  /// The id of each token, or -1. Faster than find() on each, since the cache misses overlap.
  void find_all(std::span<const std::string_view> tokens, std::vector<int32_t>& ids) const;

  /// Empty for an id that has no token.
  std::string_view token(int64_t id) const;

  int64_t size() const { return std::ssize(tokens_); }

  /// The bytes of the longest token.
  size_t longest() const { return longest_; }

  /// Ignores trailing [BOS], [EOS] and sentinel tokens. These occur in samples but never in token
  /// files, so a file fits a tokenizer with any number of them.
  uint64_t fingerprint() const;

  /// The bytes of GPT-2's tokens. Ids from `first_added` on are added tokens, spelt as they are.
  std::string decode_byte_level(std::span<const int32_t> ids, int64_t first_added) const;

  /// The bytes of SentencePiece's tokens, without the space that the encoder put first, if it did.
  std::string decode_metaspace(std::span<const int32_t> ids, bool has_prefix) const;

 private:
  /// The slot that holds this token's id, or the free one where it would go.
  size_t slot(std::string_view token, uint64_t hash) const;

  std::vector<std::string> tokens_;
  size_t longest_ = 0;
  std::vector<int32_t> slots_ = {-1};  // Ids and their tags: a power of two, at most half full.
};

/// <extra_id_0> and so on.
std::string sentinel_token(int64_t number);

/// The ids of the sentinels, by their number, up to the first that is missing.
std::vector<int32_t> find_sentinels(const TokenTable& tokens);

/// For a vocabulary that keeps spaces in its tokens: which of them start with a letter, a digit or
/// a part of a character. As in BERT, punctuation and ideographs are words of their own.
std::vector<bool> find_word_continuations(int64_t size,
                                          const std::function<std::string(int32_t)>& bytes_of);

}  // namespace megalith
