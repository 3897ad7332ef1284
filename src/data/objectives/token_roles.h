// What the samples of BERT, T5 and BART need to know of a vocabulary. A tokenizer fills in the
// roles for which it has tokens.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace megalith {

struct TokenRoles {
  std::optional<int32_t> pad;
  std::optional<int32_t> cls;
  std::optional<int32_t> sep;
  std::optional<int32_t> mask;
  std::optional<int32_t> bos;
  std::optional<int32_t> eos;
  std::vector<int32_t> sentinels;  ///< <extra_id_0>, <extra_id_1> and so on.

  /// By id, whether a token goes on with the word before it. If empty, each token is a word.
  std::vector<bool> continues_word;

  /// What a decoder reads first. Google's T5 has no begin token, and starts with padding.
  std::optional<int32_t> decoder_start() const { return bos ? bos : pad; }
};

}  // namespace megalith
