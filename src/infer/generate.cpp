#include "infer/generate.h"

#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <iostream>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/json_values.h"
#include "infer/decoder.h"
#include "infer/json_lines.h"
#include "infer/text_stream.h"
#include "text/chat/chat_template.h"
#include "text/utf8.h"

namespace megalith {
namespace {

using Ids = std::vector<int32_t>;
using Printer = std::function<void(std::string_view)>;

constexpr int64_t kDefaultNewTokens = 64;
constexpr int64_t kDefaultReplyTokens = 512;

/// A conversation loads the model again when it grows beyond this many tokens.
constexpr int64_t kConversationPositions = 32768;

/// A printer may throw, as Python's does after Ctrl-C. So work that prints nothing calls it too.
void allow_interrupt(const Printer& write) { write(""); }

/// The next line of standard input that is not blank; empty at its end.
std::string read_turn() {
  for (std::string line;;) {
    if (isatty(STDIN_FILENO) != 0) std::fputs("> ", stderr);
    if (!std::getline(std::cin, line)) return {};
    if (has_utf16_bom(line)) refuse("standard input is UTF-16; save the conversation as UTF-8");
    if (line.starts_with(kUtf8Bom)) line.erase(0, kUtf8Bom.size());
    if (line.ends_with('\r')) line.pop_back();
    if (line.find_first_not_of(" \t") != std::string::npos) return repair_utf8(line);
  }
}

class Generator {
 public:
  Generator(World& world, Device& device, const SavedModel& saved, const Tokenizer& tokenizer,
            const GenerationSettings& settings)
      : world_(world),
        saved_(saved),
        tokenizer_(tokenizer),
        settings_(settings),
        special_ids_(special_token_ids(saved, &tokenizer)),
        template_(input_template(saved, tokenizer)),
        mask_(mask_to_fill(saved, tokenizer)),
        encoder_(tokenizer.make_encoder()),
        chat_(open_chat()),
        mesh_(world, device, {.tensor = world.size()}),
        decoder_(device, mesh_, saved, tokenizer, decoder_settings()) {}

  void answer_one(const Printer& write) {
    const std::string text = repair_utf8(settings_.prompt.value_or(""));
    const Prompt prompt = prompt_of(text, "--prompt", settings_.max_new_tokens);
    decoder_.prepare({&prompt, 1});
    if (!settings_.chat && !mask_) write(has_source(saved_.objective()) ? text + "\n" : text);
    if (packs_documents(saved_.objective())) {
      stream(prompt, write);
      return;
    }
    Ids ids;
    const auto add = [&](size_t /*prompt*/, int32_t id) {
      ids.push_back(id);
      allow_interrupt(write);
    };
    decoder_.run({&prompt, 1}, {add});
    write(text_of(prompt, ids));
  }

  void converse(const Printer& write) {
    std::vector<ChatMessage> messages = first_messages();
    for (int64_t turn = 0;; ++turn) {
      const std::string text = world_.from_first(read_turn);
      if (text.empty()) return;
      messages.push_back({"user", text});
      Prompt prompt = decoder_prompt(render([&] { return chat_->encode(messages, true); }),
                                     "conversation", settings_.max_new_tokens);
      prompt.sampling.seed += turn;
      messages.push_back({"assistant", stream(prompt, write)});
      write("\n");
    }
  }

  /// A line is written as soon as it and all before it are complete.
  void answer_file(const Printer& write) {
    std::vector<Json> lines;
    std::vector<Prompt> prompts;
    std::set<std::string> unread_keys;
    for_each_object(world_, settings_.prompts_file, [&](const Json& line) {
      allow_interrupt(write);
      prompts.push_back(prompt_of_line(line));
      lines.push_back(line);
      for (const auto& [key, value] : line.items()) {
        if (!reads_key(line, key)) unread_keys.insert(key);
      }
    });
    if (!unread_keys.empty())
      note("no effect in --prompts, and only printed again: {}", fmt::join(unread_keys, ", "));
    decoder_.prepare(prompts);

    const auto start = std::chrono::steady_clock::now();
    std::vector<Ids> added(prompts.size());
    std::vector<bool> has_ended(prompts.size());
    size_t written = 0;
    size_t tokens = 0;
    const auto add = [&](size_t i, int32_t id) {
      added[i].push_back(id);
      allow_interrupt(write);
    };
    const auto end = [&](size_t i, bool met_end_token) {
      lines[i].update({{"text", text_of(prompts[i], added[i])},
                       {"tokens", added[i].size()},
                       {"finish_reason", met_end_token ? "stop" : "length"}});
      tokens += added[i].size();
      has_ended[i] = true;
      for (; written < lines.size() && has_ended[written]; ++written)
        write(to_json_line(lines[written]) + "\n");
    };
    decoder_.run(prompts, {add, end});
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    note("generated {} tokens in {:.3f} s ({:.1f} tokens/s)", tokens, time.count(),
         static_cast<double>(tokens) / time.count());
  }

 private:
  /// Only rank 0 has it.
  std::unique_ptr<ChatTemplate> open_chat() const {
    std::unique_ptr<ChatTemplate> chat;
    if (!settings_.chat) return chat;
    if (!packs_documents(saved_.objective()))
      refuse("--chat needs a decoder-only model, not BERT, T5 or BART; leave it out");
    world_.together([&] {
      if (world_.is_first())
        chat = std::make_unique<ChatTemplate>(tokenizer_, settings_.chat->template_file);
    });
    return chat;
  }

  /// Rank 0 asks its template, and all ranks get the ids.
  Ids render(const std::function<Ids()>& ask) const {
    return Json::parse(world_.from_first([&] { return to_json_line(ask()); })).get<Ids>();
  }

  DecoderSettings decoder_settings() const {
    DecoderSettings all{settings_.type, settings_.batch_size, settings_.end_ids};
    if (settings_.chat && !settings_.prompt && settings_.prompts_file.empty())
      all.spare_positions = std::min(kConversationPositions, saved_.config->max_positions);
    if (!all.end_ids.empty()) return all;
    all.end_ids = special_ids_.eods;
    if (!settings_.chat) return all;
    const Ids turn_end =
        render([&] { return chat_->turn_end() ? Ids{*chat_->turn_end()} : Ids(); });
    all.end_ids.insert(all.end_ids.end(), turn_end.begin(), turn_end.end());
    return all;
  }

  std::vector<ChatMessage> first_messages() const {
    if (settings_.chat->system_prompt.empty()) return {};
    return {{"system", repair_utf8(settings_.chat->system_prompt)}};
  }

  bool is_conversation(const Json& line) const {
    return settings_.chat && (line.contains("messages") || !line.contains("prompt"));
  }

  bool reads_key(const Json& line, std::string_view key) const {
    if (key == "seed") return true;
    if (key == "max_new_tokens") return !mask_;
    return is_conversation(line) ? std::ranges::count(kConversationKeys, key) > 0 : key == "prompt";
  }

  Prompt prompt_of_line(const Json& line) {
    const auto number = [&](const char* key, int64_t most) -> std::optional<int64_t> {
      try {
        return line.contains(key) ? std::optional(whole_number(line[key], 0, most)) : std::nullopt;
      } catch (const InvalidNumberError& error) {
        refuse("\"{}\": {}", key, reason_of(error));
      }
    };
    std::optional<int64_t> count = number("max_new_tokens", kMaxNewTokens);
    if (!count) count = settings_.max_new_tokens;
    Prompt prompt;
    if (is_conversation(line)) {
      if (!settings_.chat->system_prompt.empty())
        refuse("--system-prompt goes only with a \"prompt\"; put it into this conversation");
      prompt = decoder_prompt(render([&] { return chat_->encode_json(to_json_line(line), true); }),
                              "conversation", count);
    } else {
      if (line.contains("messages") && !line.contains("prompt")) refuse("\"messages\" need --chat");
      prompt = prompt_of(string_field(line, "prompt"), "prompt", count);
    }
    prompt.sampling.seed = number("seed", INT64_MAX).value_or(prompt.sampling.seed);
    return prompt;
  }

  /// `name` is the user's word for the text.
  Prompt prompt_of(const std::string& text, std::string_view name, std::optional<int64_t> count) {
    if (settings_.chat) {
      std::vector<ChatMessage> messages = first_messages();
      messages.push_back({"user", text});
      return decoder_prompt(render([&] { return chat_->encode(messages, true); }), name, count);
    }
    Ids ids = template_.begin;
    encoder_->append_ids(text, ids);
    if (packs_documents(saved_.objective())) {
      // Where documents have no begin token, each one followed the end token of another.
      if (ids.empty() && !special_ids_.eods.empty()) ids = {special_ids_.eods.front()};
      if (ids.empty() && special_ids_.bos) ids = {*special_ids_.bos};
      return decoder_prompt(std::move(ids), name, count);
    }

    ids.insert(ids.end(), template_.end.begin(), template_.end.end());
    check_ids(ids, name);
    if (ids.empty()) refuse("{} needs some text for the encoder", name);
    check_positions(*saved_.config, std::ssize(ids), name);
    return has_source(saved_.objective()) ? source_prompt(std::move(ids), count)
                                          : masked_prompt(std::move(ids), name);
  }

  Prompt decoder_prompt(Ids ids, std::string_view name, std::optional<int64_t> count) const {
    check_ids(ids, name);
    if (ids.empty()) refuse("{} needs some text: the model has no begin or end token", name);
    const int64_t room = saved_.config->max_positions + 1 - std::ssize(ids);
    if (!count && settings_.chat)
      count = room > 0 ? std::min(room, kDefaultReplyTokens) : kDefaultReplyTokens;
    Prompt prompt{std::move(ids), {}, count.value_or(kDefaultNewTokens), settings_.sampling};
    decoder_.check_fits(prompt, fmt::format("--max-new-tokens {} after a {} of {} tokens",
                                            prompt.max_new_tokens, name, prompt.ids.size()));
    return prompt;
  }

  Prompt source_prompt(Ids source, std::optional<int64_t> count) const {
    if (special_ids_.decoder_start.empty())
      refuse("the model names no token with which its decoder starts");
    Prompt prompt{special_ids_.decoder_start, std::move(source), count.value_or(kDefaultNewTokens),
                  settings_.sampling};
    decoder_.check_fits(prompt, fmt::format("--max-new-tokens {} after the decoder's start",
                                            prompt.max_new_tokens));
    return prompt;
  }

  Prompt masked_prompt(Ids ids, std::string_view name) const {
    if (!mask_) refuse("BERT fills masks, and the model's tokenizer has no mask token");
    if (std::ranges::count(ids, *mask_) == 0)
      refuse("BERT fills masks, so {} needs a {}", name, tokenizer_.decode(Ids{*mask_}));
    return {.ids = std::move(ids), .sampling = settings_.sampling};
  }

  void check_ids(const Ids& ids, std::string_view name) const {
    for (const int32_t id : ids) {
      if (id >= saved_.config->vocabulary.size) {
        refuse("{} holds the token {}, but the model has only {} ids", name, id,
               saved_.config->vocabulary.size);
      }
    }
  }

  TextStream text_after(const Prompt& prompt) const {
    return {tokenizer_, settings_.chat ? Ids() : prompt.ids};
  }

  /// Returns all that it has written.
  std::string stream(const Prompt& prompt, const Printer& write) {
    TextStream pieces = text_after(prompt);
    std::string text;
    const auto put = [&](const std::string& piece) {
      write(piece);
      text += piece;
    };
    decoder_.run({&prompt, 1}, {[&](size_t /*prompt*/, int32_t id) { put(pieces.add(id)); }});
    put(pieces.finish());
    return text;
  }

  std::string text_of(const Prompt& prompt, const Ids& added) const {
    // An answer is decoded whole, because T5's tokenizer tidies spaces that it has already given.
    if (has_source(saved_.objective())) return tokenizer_.decode(added);
    if (mask_) {
      Ids ids(prompt.ids.begin() + std::ssize(template_.begin),
              prompt.ids.end() - std::ssize(template_.end));
      for (auto next = added.begin(); int32_t& id : ids) {
        if (id == mask_) id = *next++;
      }
      return tokenizer_.decode(ids);
    }
    TextStream pieces = text_after(prompt);
    std::string text;
    for (const int32_t id : added) text += pieces.add(id);
    return text + pieces.finish();
  }

  World& world_;
  const SavedModel& saved_;
  const Tokenizer& tokenizer_;
  const GenerationSettings& settings_;
  SpecialTokenIds special_ids_;
  TemplateTokens template_;
  std::optional<int32_t> mask_;
  std::unique_ptr<TextEncoder> encoder_;
  std::unique_ptr<ChatTemplate> chat_;
  Mesh mesh_;
  Decoder decoder_;
};

}  // namespace

void generate(World& world, Device& device, const SavedModel& saved, const Tokenizer& tokenizer,
              const GenerationSettings& settings,
              const std::function<void(std::string_view)>& write) {
  Generator generator(world, device, saved, tokenizer, settings);
  if (!settings.prompts_file.empty()) return generator.answer_file(write);
  if (settings.chat && !settings.prompt) return generator.converse(write);
  generator.answer_one(write);
  write("\n");
}

}  // namespace megalith
