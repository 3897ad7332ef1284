// The chat templates that go with a tokenizer. They are never rendered here, only passed on. Among
// a tokenizer's files they have plain names: chat_template.jinja, and chat_template.NAME.jinja.
#pragma once

#include "text/tokenizers/tokenizer.h"

namespace megalith {

/// Where a Hugging Face folder has all templates but the default one.
inline constexpr const char* kChatTemplateFolder = "additional_chat_templates";

/// Those that a Hugging Face folder has as files.
FileContents read_chat_templates(const Path& folder);

/// Those among a tokenizer's files, or else those inside its tokenizer_config.json.
FileContents chat_templates_of(const TokenizerFiles& files);

bool is_chat_template(std::string_view file_name);

/// Gives `exported` the tokenizer's template files, under their paths in a Hugging Face folder.
void export_chat_templates(const TokenizerFiles& files, FileContents& exported);

}  // namespace megalith
