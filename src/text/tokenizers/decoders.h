// Decoders, which turn tokens back into text. Each gives the same result as the one of that name in
// Hugging Face's `tokenizers`. The text is the concatenated output of the last decoder.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "text/tokenizers/normalizers.h"

namespace megalith {

/// Takes valid UTF-8 and leaves it. Thread-safe.
using Decoder = std::function<void(std::vector<std::string>& tokens)>;

/// Joins all tokens into one.
void fuse_tokens(std::vector<std::string>& tokens);

/// Joins them too, as the bytes that GPT-2's characters stand for.
void decode_byte_level(std::vector<std::string>& tokens);

/// Joins each run of tokens like <0x0A> into its bytes. Unlike `tokenizers`, it keeps the whole
/// characters of a run that has a broken one.
void decode_fallback_bytes(std::vector<std::string>& tokens);

/// Rewrites each token on its own.
Decoder rewriting_decoder(Normalizer normalizer);

/// Removes `character` up to so many times from the start and from the end of each token.
Decoder strip_decoder(std::string character, int64_t at_start, int64_t at_end);

/// Writes a space for each U+2581, but drops those of the first token if `has_prefix`.
Decoder metaspace_decoder(bool has_prefix);

/// Puts a space before each word but the first. With `cleanup`, each goes through
/// clean_up_tokenization().
Decoder word_piece_decoder(std::string prefix, bool cleanup);

}  // namespace megalith
