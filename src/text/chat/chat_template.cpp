#include "text/chat/chat_template.h"

#include <algorithm>
#include <array>
#include <ctime>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"
#include "base/python_process.h"
#include "embedded/chat_bridge.py.h"
#include "text/tokenizers/chat_templates.h"

namespace megalith {
namespace {

ChildProcess start_chat_bridge() try {
  return run_python(kChatBridge);
} catch (const Error& error) {
  refuse(
      "chat templates need Python with jinja2, as python3 on the PATH or as $MEGALITH_PYTHON: {}",
      error.what());
}

FileContents templates_for(const Tokenizer& tokenizer, const Path& file) {
  FileContents templates =
      file.empty() ? chat_templates_of(tokenizer.files()) : read_named_chat_templates(file);
  if (templates.contains(kDefaultTemplateFile)) return templates;
  refuse(
      "the tokenizer has no {}chat template, as is usual for a base model; give --chat-template "
      "with a Jinja file, or with the folder of a model that was tuned for chat",
      templates.empty() ? "" : "default ");
}

/// The variables bos_token, eos_token and so on.
Json named_tokens(const Tokenizer& tokenizer, const std::vector<SpecialToken>& special_tokens) {
  const TokenRoles roles = tokenizer.roles();
  Json named = Json::object();
  for (const auto& [variable, id] : {std::pair{"bos_token", roles.bos},
                                     {"eos_token", tokenizer.eod() ? tokenizer.eod() : roles.eos},
                                     {"unk_token", tokenizer.unknown()},
                                     {"pad_token", roles.pad},
                                     {"sep_token", roles.sep},
                                     {"cls_token", roles.cls},
                                     {"mask_token", roles.mask}}) {
    if (!id) continue;
    const auto token = std::ranges::find(special_tokens, *id, &SpecialToken::id);
    named[variable] = token != special_tokens.end() ? token->name : tokenizer.decode({&*id, 1});
  }
  return named;
}

}  // namespace

struct ChatTemplate::State {
  State(const Tokenizer& tokenizer, const FileContents& templates, const std::string& key)
      : encoder(tokenizer), bridge(start_chat_bridge()) {
    // All workers give a template the same date, also if they start on both sides of midnight.
    static const std::time_t now = std::time(nullptr);
    const std::vector<SpecialToken> special_tokens = tokenizer.special_tokens();
    const auto for_tools = templates.find("chat_template.tool_use.jinja");
    Json settings{
        {"template", templates.at(kDefaultTemplateFile)},
        {"tool_template", for_tools != templates.end() ? Json(for_tools->second) : Json()},
        {"named_tokens", named_tokens(tokenizer, special_tokens)},
        {"special_names", Json::array()},
        {"key", key},
        {"time", now}};
    for (const SpecialToken& token : special_tokens)
      settings["special_names"].push_back(token.name);
    bridge.write(to_json_line(settings) + '\n');
    const RenderedChat ending = read_reply();
    if (!ending.problem.empty()) refuse("{}", ending.problem);
    const auto token = std::ranges::find(special_tokens, ending.text, &SpecialToken::name);
    if (token != special_tokens.end()) turn_end = token->id;
  }

  template <class Item>
  void read(std::span<Item> items) const {
    if (!bridge.read({reinterpret_cast<char*>(items.data()), items.size_bytes()}))
      fail("the Python process that renders the chat template has ended");
  }

  /// chat_bridge.py describes the format.
  RenderedChat read_reply() const {
    std::array<int64_t, 2> header{};
    read<int64_t>(header);
    const auto [count, bytes] = header;
    if (count < -1 || bytes < 0 || bytes > INT32_MAX || count > bytes + 1)
      fail("Python printed something other than a rendered chat; check its start-up files");
    std::vector<int64_t> bounds(std::max<int64_t>(count, 0));
    read<int64_t>(bounds);
    std::string text(bytes, '\0');
    read<char>(text);
    if (count < 0) return {.problem = std::move(text)};
    RenderedChat chat{std::move(text)};
    for (size_t i = 1; i < bounds.size(); i += 2)
      chat.targets.push_back(Extent::between(bounds[i - 1], bounds[i]));
    return chat;
  }

  std::vector<RenderedChat> render(std::span<const std::string_view> conversations,
                                   std::string_view mode) const {
    std::string request = fmt::format("{} {}\n", mode, conversations.size());
    for (const std::string_view conversation : conversations) {
      request += conversation;
      // A tab is white space to JSON where a line end is, and an error where a line end is one.
      std::ranges::replace(std::span(request).last(conversation.size()), '\n', '\t');
      request += '\n';
    }
    bridge.write(request);
    std::vector<RenderedChat> chats(conversations.size());
    for (RenderedChat& chat : chats) chat = read_reply();
    return chats;
  }

  ChatEncoder encoder;
  ChildProcess bridge;
  std::optional<int32_t> turn_end;
};

ChatTemplate::ChatTemplate(const Tokenizer& tokenizer, const Path& file, const std::string& key)
    : state_(std::make_unique<State>(tokenizer, templates_for(tokenizer, file), key)) {}

ChatTemplate::~ChatTemplate() = default;

std::vector<int32_t> ChatTemplate::encode(std::span<const ChatMessage> messages,
                                          bool add_generation_prompt) {
  Json turns = Json::array();
  for (const auto& [role, content] : messages)
    turns.push_back({{"role", role}, {"content", content}});
  return encode_json(to_json_line({{"messages", turns}}), add_generation_prompt);
}

std::vector<int32_t> ChatTemplate::encode_json(std::string_view conversation,
                                               bool add_generation_prompt) {
  const char* mode = add_generation_prompt ? "prompt" : "text";
  return encode(state_->render({&conversation, 1}, mode).front()).ids;
}

std::vector<RenderedChat> ChatTemplate::render_with_targets(
    std::span<const std::string_view> conversations) {
  return state_->render(conversations, "targets");
}

EncodedChat ChatTemplate::encode(const RenderedChat& chat) { return state_->encoder.encode(chat); }

std::optional<int32_t> ChatTemplate::turn_end() const { return state_->turn_end; }

}  // namespace megalith
