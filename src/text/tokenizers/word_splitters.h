// Splits text into the words of GPT-2's, Llama 3's and Qwen's patterns without a regex engine.
// Each function is a Pattern::FindWords. Invalid UTF-8 is cut somewhere, but never overrun.
#pragma once

#include <string_view>

#include "text/tokenizers/pattern.h"

namespace megalith {

inline constexpr std::string_view kGpt2Words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

inline constexpr std::string_view kLlama3Words =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3})"
    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

/// Llama 3's, with one digit to a word.
inline constexpr std::string_view kQwenWords =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N})"
    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

size_t find_gpt2_words(std::string_view text, WordEnds& ends);
size_t find_llama3_words(std::string_view text, WordEnds& ends);
size_t find_qwen_words(std::string_view text, WordEnds& ends);

}  // namespace megalith
