// Conversations to token ids, through a model's Jinja chat template. The ids are those of
// transformers' apply_chat_template, except that a special token's name in a message stays text.
// The template runs in jinja2's sandbox, in a Python side process (chat_bridge.py).
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"
#include "text/chat/chat_encoder.h"
#include "text/tokenizers/tokenizer.h"

namespace megalith {

/// The keys that are read from a conversation's JSON object.
inline constexpr auto kConversationKeys = std::to_array<std::string_view>(
    {"messages", "conversations", "conversation", "instruction", "input", "output", "history",
     "system", "tools", "documents", "chat_template_kwargs"});

struct ChatMessage {
  std::string role;  ///< "system", "user", "assistant" or "tool".
  std::string content;
};

/// One thread's renderer. It must not outlive its tokenizer.
class ChatTemplate {
 public:
  /// Takes the template in `file` (--chat-template), or else the tokenizer's own. Refuses if there
  /// is none, if it does not compile, or if Python or jinja2 is missing. `key` is where
  /// a JSON object has its messages, if not under one of the usual keys.
  explicit ChatTemplate(const Tokenizer& tokenizer, const Path& file = {},
                        const std::string& key = {});
  ~ChatTemplate();

  /// Refuses an unknown role, and a conversation on which the template raises an error.
  std::vector<int32_t> encode(std::span<const ChatMessage> messages, bool add_generation_prompt);

  /// The same for a JSON object in any form that `preprocess --chat` reads, with its `tools`.
  std::vector<int32_t> encode_json(std::string_view conversation, bool add_generation_prompt);

  /// Renders many such objects at once for training, and finds the assistant's turns. One without
  /// such a turn has a problem too. A last turn gets its end token if the template writes none.
  std::vector<RenderedChat> render_with_targets(std::span<const std::string_view> conversations);

  /// Refuses a chat that has a problem.
  EncodedChat encode(const RenderedChat& chat);

  /// The special token with which the template ends an assistant's turn, if it has one.
  std::optional<int32_t> turn_end() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace megalith
