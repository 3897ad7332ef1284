// What the reader and the writer of token files share. docs/guides/data.md gives the layout.
#pragma once

#include <bit>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"
#include "base/share.h"

namespace megalith {

static_assert(std::endian::native == std::endian::little, "token files are little-endian");

enum class TokenType : uint8_t { kU8 = 1, kI8 = 2, kI16 = 3, kI32 = 4, kI64 = 5, kU16 = 8 };

inline constexpr std::string_view kIndexMagic{"MMIDIDX\0\0", 9};
inline constexpr uint64_t kIndexVersion = 1;

/// What follows the magic.
struct [[gnu::packed]] IndexHeader {
  uint64_t version = kIndexVersion;
  TokenType type = TokenType::kU16;
  int64_t sequences = 0;
  int64_t document_entries = 0;
};

inline Path tokens_path(const Path& prefix) { return prefix.string() + ".bin"; }
inline Path index_path(const Path& prefix) { return prefix.string() + ".idx"; }
inline Path stamp_path(const Path& prefix) { return prefix.string() + ".stamp.json"; }

/// A user may name a token file by its prefix, its .bin or its .idx.
inline Path without_token_extension(Path path) {
  if (path.extension() == ".bin" || path.extension() == ".idx") path.replace_extension();
  return path;
}

/// Conversations have a second token file with the same sequences, which is 1 where a token is
/// learnt and 0 elsewhere.
inline Path loss_mask_prefix(const Path& prefix) { return prefix.string() + ".loss_mask"; }

/// It opens nothing, so a damaged mask is reported only when the token file is opened.
inline bool has_loss_mask(const Path& name) {
  return is_present(index_path(loss_mask_prefix(without_token_extension(name))));
}

/// Whether `preprocess --chat` gives such a name. It proves nothing, since files can be renamed.
inline bool is_named_as_chats(const Path& prefix) {
  return prefix.filename().string().find("_messages_document") != std::string::npos;
}

/// Bytes per token, or 0 for a code that is no integer type.
int64_t width_of(TokenType type);

/// The ranges that a fingerprint covers: all of a small file, or 256 KiB in evenly spaced pieces of
/// a large one.
std::vector<Extent> probes_of(int64_t size);

/// Identifies a pair of files by their sizes and their probes. `prefix` is for errors.
uint64_t fingerprint_of(const Path& prefix, std::string_view index, std::string_view tokens);

// The record of which tokenizer made a token file, kept beside it as <prefix>.stamp.json.

/// The fingerprint of NullTokenizer, whose ids come from elsewhere: it agrees with every other.
inline constexpr const char* kAnyTokenizer = "any";

/// What the stamp of a loss mask has in place of a tokenizer's fingerprint.
inline constexpr const char* kLossMaskStamp = "loss mask";

/// How conversations were rendered.
struct ChatFormat {
  std::map<std::string, std::string> templates;  ///< By their names among a tokenizer's files.
  std::optional<int32_t> turn_end;               ///< The token that ends the assistant's turn.

  bool operator==(const ChatFormat&) const = default;
};

struct TokenizerStamp {
  /// Equal for tokenizers that give the same ids.
  std::string fingerprint;
  int64_t vocabulary_size = 0;
  std::optional<int64_t> eod;
  // Only for conversations.
  std::optional<ChatFormat> chat;
  std::string loss_mask;  ///< Its fingerprint.

  bool operator==(const TokenizerStamp&) const = default;
};

/// The stamp file's text, for the token file whose fingerprint is `content`.
std::string format_stamp(const TokenizerStamp& stamp, uint64_t content);

/// Returns nullopt if there is no such file, or if it was written for other tokens than `content`.
std::optional<TokenizerStamp> read_stamp(const Path& path, uint64_t content);

}  // namespace megalith
