// The text that a chat template rendered, to ids and a loss mask.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/share.h"
#include "text/tokenizers/added_tokens.h"
#include "text/tokenizers/tokenizer.h"

namespace megalith {

struct RenderedChat {
  /// UTF-8, except that kNameBreak is in each special token's name that came from a message.
  std::string text;
  std::vector<Extent> targets;  ///< The bytes that are learnt, in order.
  std::string problem;          ///< If it could not be rendered.
};

inline constexpr char kNameBreak = '\xFF';

struct EncodedChat {
  std::vector<int32_t> ids;
  std::vector<int32_t> mask;  ///< 1 for each token that has a part in the targets, else 0.
};

/// For one thread. It must not outlive its tokenizer.
class ChatEncoder {
 public:
  explicit ChatEncoder(const Tokenizer& tokenizer);

  /// Refuses a chat that has a problem.
  EncodedChat encode(const RenderedChat& chat);

 private:
  void append_plain(std::string_view text, bool is_first, std::vector<int32_t>& ids);
  Extent tokens_at(std::string_view text, bool is_first, std::span<const int32_t> ids,
                   int64_t byte);

  AddedTokens special_tokens_;
  std::map<int32_t, std::string> special_names_;
  std::unique_ptr<TextEncoder> plain_;
};

}  // namespace megalith
