#include "text/tokenizers/decoders.h"

#include <utility>

#include "text/tokenizers/token_table.h"
#include "text/tokenizers/wordpiece.h"
#include "text/utf8.h"

namespace megalith {

void fuse_tokens(std::vector<std::string>& tokens) {
  std::string text;
  for (const std::string& token : tokens) text += token;
  tokens = {std::move(text)};
}

void decode_byte_level(std::vector<std::string>& tokens) {
  std::string bytes;
  for (const std::string& token : tokens) bytes += unicode_to_bytes(token);
  tokens = {repair_utf8(bytes)};
}

void decode_fallback_bytes(std::vector<std::string>& tokens) {
  std::vector<std::string> joined;
  bool follows_byte = false;
  for (std::string& token : tokens) {
    const std::optional<uint8_t> byte = fallback_byte(token);
    if (!byte || !follows_byte) joined.emplace_back();
    joined.back() += byte ? std::string(1, static_cast<char>(*byte)) : token;
    follows_byte = byte.has_value();
  }
  for (std::string& token : joined) token = repair_utf8(token);
  tokens = std::move(joined);
}

Decoder rewriting_decoder(Normalizer normalizer) {
  return [rewrite = std::move(normalizer.rewrite)](std::vector<std::string>& tokens) {
    for (std::string& token : tokens) token = rewrite(token);
  };
}

Decoder strip_decoder(std::string character, int64_t at_start, int64_t at_end) {
  return rewriting_decoder(
      {[character = std::move(character), at_start, at_end](std::string_view token) {
        for (int64_t left = at_start; left > 0 && token.starts_with(character); --left) {
          token.remove_prefix(character.size());
        }
        for (int64_t left = at_end; left > 0 && token.ends_with(character); --left) {
          token.remove_suffix(character.size());
        }
        return std::string(token);
      }});
}

Decoder metaspace_decoder(bool has_prefix) {
  return [has_prefix](std::vector<std::string>& tokens) {
    for (size_t i = 0; i < tokens.size(); ++i) {
      tokens[i] = replace_all(tokens[i], kMetaspace, i == 0 && has_prefix ? "" : " ");
    }
  };
}

Decoder word_piece_decoder(std::string prefix, bool cleanup) {
  return [prefix = std::move(prefix), cleanup](std::vector<std::string>& tokens) {
    for (size_t i = 0; i < tokens.size(); ++i) {
      std::string& token = tokens[i];
      if (i > 0 && token.starts_with(prefix)) {
        token.erase(0, prefix.size());
      } else if (i > 0) {
        token.insert(0, " ");
      }
      if (cleanup) token = clean_up_tokenization(token);
    }
  };
}

}  // namespace megalith
