#include "text/tokenizers/chat_templates.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "text/tokenizers/tokenizer_kinds.h"

namespace megalith {
namespace {

constexpr std::string_view kTemplatePrefix = "chat_template.";
constexpr const char* kTemplateExtension = ".jinja";

std::string template_file_name(const std::string& name) {
  if (name == "default") return kDefaultTemplateFile;
  if (name.empty() || name.find_first_of(std::string_view("/\0", 2)) != std::string::npos)
    refuse("the chat template '{}' needs a name that a file can have; rename it", name);
  return fmt::format("{}{}{}", kTemplatePrefix, name, kTemplateExtension);
}

/// One template, an object of them by name, or a list of objects with a name and a template each.
FileContents templates_in_config(const Json& entry) {
  if (entry.is_string()) return {{kDefaultTemplateFile, entry.get<std::string>()}};
  FileContents templates;
  try {
    for (const auto& [key, value] : entry.items()) {
      const std::string name = entry.is_object() ? key : value.at("name").get<std::string>();
      const Json& text = entry.is_object() ? value : value.at("template");
      templates[template_file_name(name)] = text.get<std::string>();
    }
  } catch (const Json::exception& error) {
    refuse("the chat_template of {} is damaged: {}", kConfigFile, reason_of(error));
  }
  return templates;
}

/// Jinja drops a file's last line end, but would add any further ones to every conversation.
std::string without_last_blank_lines(const std::string& text) {
  const size_t last = text.find_last_not_of(" \t\r\n");
  if (last == std::string::npos) return "";
  return text.substr(0, std::min(text.find('\n', last), text.size() - 1) + 1);
}

}  // namespace

FileContents read_chat_templates(const Path& folder) {
  FileContents templates;
  std::error_code ignored;
  const Path usual = folder / kDefaultTemplateFile;
  if (std::filesystem::exists(std::filesystem::symlink_status(usual, ignored)))
    templates[kDefaultTemplateFile] = read_text_file(usual);
  for (const Path& file :
       std::filesystem::directory_iterator(folder / kChatTemplateFolder, ignored)) {
    // macOS leaves a "._NAME" beside each file that it copies.
    if (file.extension() == kTemplateExtension && !file.filename().string().starts_with("._"))
      templates[template_file_name(file.stem())] = read_text_file(file);
  }
  return templates;
}

FileContents chat_templates_of(const TokenizerFiles& files) {
  FileContents templates;
  for (const auto& [name, text] : files.contents) {
    if (is_chat_template(name)) templates[name] = text;
  }
  if (!templates.empty()) return templates;
  return templates_in_config(optional_json(files, kConfigFile).value("chat_template", Json()));
}

FileContents read_named_chat_templates(const Path& name) {
  std::error_code ignored;
  const Path path = is_present(name) ? name : find_in_hub_cache(name).value_or(name);
  TokenizerFiles files;
  try {
    if (std::filesystem::is_directory(path, ignored)) {
      files.contents = read_chat_templates(path);
      if (is_present(path / kConfigFile))
        files.contents[kConfigFile] = read_settings_file(path / kConfigFile);
    } else if (name.extension() == ".json") {
      files.contents[kConfigFile] = read_settings_file(path);
    } else if (std::string text = without_last_blank_lines(read_settings_file(path));
               !text.empty()) {
      files.contents[kDefaultTemplateFile] = std::move(text);
    }
    FileContents templates = chat_templates_of(files);
    if (templates.empty()) refuse("it has no chat template");
    return templates;
  } catch (const InputError& error) {
    refuse("--chat-template {}: {}", name.string(), error.what());
  }
}

std::unique_ptr<Tokenizer> with_chat_templates(const Tokenizer& tokenizer, FileContents templates) {
  TokenizerFiles files = tokenizer.files();
  std::erase_if(files.contents, [](const auto& file) { return is_chat_template(file.first); });
  if (Json config = optional_json(files, kConfigFile); config.erase("chat_template") > 0)
    files.contents[kConfigFile] = to_json_text(config);
  files.contents.merge(templates);
  return load_tokenizer(std::move(files));
}

bool is_chat_template(std::string_view file_name) {
  return file_name.starts_with(kTemplatePrefix) && file_name.ends_with(kTemplateExtension);
}

void export_chat_templates(const TokenizerFiles& files, FileContents& exported) {
  for (const auto& [name, text] : files.contents) {
    if (!is_chat_template(name)) continue;
    exported.erase(name);
    const Path named = Path(kChatTemplateFolder) / name.substr(kTemplatePrefix.size());
    exported[name == kDefaultTemplateFile ? name : named.string()] = text;
  }
}

}  // namespace megalith
