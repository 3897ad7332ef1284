// Reads and exports the chat templates that go with a tokenizer; text/chat renders them. Among a
// tokenizer's files they have plain names: chat_template.jinja, and chat_template.NAME.jinja.
#pragma once

#include <memory>
#include <string_view>

#include "base/files.h"
#include "text/tokenizers/tokenizer.h"

namespace megalith {

inline constexpr const char* kDefaultTemplateFile = "chat_template.jinja";

/// Where a Hugging Face folder has all templates but the default one.
inline constexpr const char* kChatTemplateFolder = "additional_chat_templates";

/// Reads the chat template files of a Hugging Face folder.
FileContents read_chat_templates(const Path& folder);

/// The chat templates among a tokenizer's files, or else those in its tokenizer_config.json.
FileContents chat_templates_of(const TokenizerFiles& files);

/// The templates that --chat-template names: a Jinja file, a tokenizer_config.json, or a model's
/// folder or name in the local cache. Refuses one that has none.
FileContents read_named_chat_templates(const Path& name);

/// The same tokenizer, with these templates in place of its own.
std::unique_ptr<Tokenizer> with_chat_templates(const Tokenizer& tokenizer, FileContents templates);

bool is_chat_template(std::string_view file_name);

/// Gives `exported` the tokenizer's template files, under their paths in a Hugging Face folder.
void export_chat_templates(const TokenizerFiles& files, FileContents& exported);

}  // namespace megalith
