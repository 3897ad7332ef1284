#include "infer/task.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/json_values.h"
#include "infer/json_lines.h"
#include "text/utf8.h"

namespace megalith {
namespace {

using TokenIds = std::vector<int32_t>;

/// Python also takes ASCII's four separator characters for white space.
bool is_python_space(std::string_view character) {
  return is_space(character) || (character[0] >= '\x1c' && character[0] <= '\x1f');
}

/// len(re.split(r"\s+", text))
int64_t count_words(std::string_view text) {
  int64_t words = 1;
  bool follows_space = false;
  for_each_character(text, [&](std::string_view character) {
    const bool is_blank = is_python_space(character);
    words += is_blank && !follows_space ? 1 : 0;
    follows_space = is_blank;
  });
  return words;
}

std::vector<std::string> strings_field(const Json& item, const char* key) {
  const Json& list = item.at(key);
  if (!list.is_array() || list.size() < 2 || !std::ranges::all_of(list, &Json::is_string)) {
    refuse("\"{}\" must be a list of two or more strings, not {:.40}", key, to_json_line(list));
  }
  return list.get<std::vector<std::string>>();
}

std::vector<int64_t> answers_field(const Json& item, int64_t choices) {
  if (!item.contains("answer")) refuse("the key \"answer\" is missing");
  const Json& given = item["answer"];
  std::vector<int64_t> answers;
  for (const Json& answer : given.is_array() ? given : Json::array({given})) {
    try {
      answers.push_back(whole_number(answer, 0, choices - 1));
    } catch (const InvalidNumberError&) {
      refuse("\"answer\" must be the index of a choice, from 0 to {}, not {:.40}", choices - 1,
             to_json_line(answer));
    }
  }
  return answers;
}

BenchmarkTask::Kind kind_of(const Json& item) {
  if (item.contains("choices") || item.contains("contexts"))
    return BenchmarkTask::Kind::kMultipleChoice;
  if (item.contains("target")) return BenchmarkTask::Kind::kLastWord;
  if (item.contains("text")) return BenchmarkTask::Kind::kText;
  refuse(
      R"(an item needs "context", "choices" and "answer"; or "context" and "target"; or "text")");
}

std::string task_name(Path path) {
  if (path.extension() == ".gz" || path.extension() == ".zst") path = path.stem();
  return path.stem().string();
}

class TaskReader {
 public:
  explicit TaskReader(const TaskModel& model)
      : model_(model),
        tokenizer_(*model.tokenizer),
        encoder_(tokenizer_.make_encoder()),
        has_encoder_(has_source(model.config.task().objective)) {
    const TokenRoles roles = tokenizer_.roles();
    prefix_ = roles.bos ? roles.bos : roles.eos;
    decoder_start_ = model.decoder_start ? model.decoder_start : roles.decoder_start();
    if (has_encoder_ && !decoder_start_)
      refuse("the model names no token with which its decoder starts");
  }

  BenchmarkTask read(World& world, const std::string& path) {
    task_.name = task_name(path);
    for_each_object(world, path, [&](const Json& item) { add(item); });
    if (task_.requests.empty() || (task_.words > 0 && task_.bytes == 0))
      refuse("{} has only empty texts", path);
    if (!unused_keys_.empty()) note("no effect in {}: {}", path, fmt::join(unused_keys_, ", "));
    if (truncated_ > 0) {
      note("warning: {} of the {} sequences of {} lose their start, to fit into --seq-length {}",
           truncated_, task_.requests.size(), path, model_.seq_length);
    }
    return std::move(task_);
  }

 private:
  void add(const Json& item) {
    const BenchmarkTask::Kind kind = kind_of(item);
    if (task_.items++ == 0) task_.kind = kind;
    if (kind != task_.kind) refuse("this item is of another kind than the first; split the file");
    const std::string delimiter =
        item.contains("delimiter") ? string_field(item, "delimiter") : " ";
    if (kind == BenchmarkTask::Kind::kText) {
      const std::string& text = string_field(item, "text");
      task_.bytes += whole_number(item.value("bytes", Json(text.size())), 0, INT32_MAX);
      task_.words += whole_number(item.value("words", Json(count_words(text))), 1, INT32_MAX);
      add_text(text);
      note_keys_beyond(item, {"text", "bytes", "words"});
    } else if (kind == BenchmarkTask::Kind::kLastWord) {
      add_pair(string_field(item, "context"), delimiter + string_field(item, "target"));
      note_keys_beyond(item, {"context", "delimiter", "target"});
    } else if (item.contains("choices")) {
      for (const std::string& choice : add_question(item, "choices"))
        add_pair(string_field(item, "context"), delimiter + choice);
      note_keys_beyond(item, {"context", "delimiter", "choices", "answer"});
    } else {
      for (const std::string& context : add_question(item, "contexts"))
        add_pair(context, delimiter + string_field(item, "target"));
      note_keys_beyond(item, {"contexts", "delimiter", "target", "answer"});
    }
  }

  void note_keys_beyond(const Json& item, std::initializer_list<std::string_view> used) {
    for (const auto& [key, value] : item.items()) {
      if (std::ranges::count(used, key) == 0) unused_keys_.insert(key);
    }
  }

  /// Returns its choices.
  std::vector<std::string> add_question(const Json& item, const char* key) {
    std::vector<std::string> choices = strings_field(item, key);
    BenchmarkTask::Question& question = task_.questions.emplace_back();
    question.answers = answers_field(item, std::ssize(choices));
    for (const std::string& choice : choices) {
      question.choice_lengths.push_back(std::ssize(choice) -
                                        std::ranges::count_if(choice, is_continuation));
    }
    return choices;
  }

  /// Every token is a target once. The last window has as much context as fits.
  void add_text(const std::string& text) {
    TokenIds ids = encode_with_special_tokens(text);
    ids.insert(ids.begin(), prefix());
    for (int64_t first = 1; first < std::ssize(ids); first += model_.seq_length) {
      const int64_t end = std::min(first + model_.seq_length, std::ssize(ids));
      const int64_t start = std::max<int64_t>(end - model_.seq_length - 1, 0);
      add_request({ids.begin() + start, ids.begin() + first},
                  {ids.begin() + first, ids.begin() + end});
    }
  }

  /// A decoder's targets are the tokens that the whole text has beyond the context's.
  void add_pair(std::string_view context, const std::string& continuation) {
    if (context.empty()) {
      TokenIds targets = encode(continuation);
      if (!targets.empty() && targets.front() == prefix()) targets.erase(targets.begin());
      return add_request({prefix()}, std::move(targets));
    }
    const std::string whole = std::string(context) + continuation;
    while (!context.empty() && is_python_space(last_character(context)))
      context.remove_suffix(last_character(context).size());
    TokenIds ids = encode_with_special_tokens(context);
    TokenIds targets =
        has_encoder_ ? encode(whole.substr(context.size())) : encode_with_special_tokens(whole);
    if (!has_encoder_)
      targets.erase(targets.begin(), targets.begin() + std::min(ids.size(), targets.size()));
    if (ids.empty()) ids = {prefix()};
    add_request(std::move(ids), std::move(targets));
  }

  void add_request(TokenIds context, TokenIds targets) {
    if (targets.empty()) refuse("a choice or a target adds no token to its context");
    if (std::ssize(targets) > model_.seq_length) {
      refuse(
          "a choice or a target has {} tokens, but the sequence length is {}; raise --seq-length",
          targets.size(), model_.seq_length);
    }
    BenchmarkTask::Request request{.inputs = std::move(context), .targets = std::move(targets)};
    if (has_encoder_) request.source = std::exchange(request.inputs, {*decoder_start_});
    request.inputs.insert(request.inputs.end(), request.targets.begin(), request.targets.end() - 1);
    TokenIds& longest = has_encoder_ ? request.source : request.inputs;
    if (std::ssize(longest) > model_.seq_length) {
      longest.erase(longest.begin(), longest.end() - model_.seq_length);
      ++truncated_;
    }
    for (const TokenIds* ids : {&request.source, &request.inputs, &request.targets}) {
      if (!ids->empty() && std::ranges::max(*ids) >= model_.config.vocabulary.size) {
        refuse("it holds the token {}, but the model has only {} ids", std::ranges::max(*ids),
               model_.config.vocabulary.size);
      }
    }
    task_.requests.push_back(std::move(request));
  }

  TokenIds encode(std::string_view text) const {
    TokenIds ids;
    encoder_->append_ids(text, ids);
    return ids;
  }

  /// A text that spells out its own begin token gets none.
  TokenIds encode_with_special_tokens(std::string_view text) const {
    TokenIds ids = encode(text);
    if (!ids.empty() && ids.front() == prefix_) return ids;
    ids.insert(ids.begin(), tokenizer_.prefix_ids().begin(), tokenizer_.prefix_ids().end());
    ids.insert(ids.end(), tokenizer_.suffix_ids().begin(), tokenizer_.suffix_ids().end());
    return ids;
  }

  /// The context of a first token.
  int32_t prefix() const {
    if (!prefix_) refuse("the tokenizer has no begin or end token to put before a first token");
    return *prefix_;
  }

  const TaskModel& model_;
  const Tokenizer& tokenizer_;
  std::unique_ptr<TextEncoder> encoder_;
  bool has_encoder_;
  std::optional<int32_t> prefix_;
  std::optional<int32_t> decoder_start_;
  BenchmarkTask task_;
  std::set<std::string> unused_keys_;
  int64_t truncated_ = 0;
};

}  // namespace

std::vector<BenchmarkTask> read_tasks(World& world, std::span<const std::string> paths,
                                      const TaskModel& model, std::string_view flag) {
  std::vector<BenchmarkTask> tasks;
  for (const std::string& path : paths) {
    if (predicts_in_place(model.config.task().objective))
      refuse("{} needs a model that predicts the next token, and BERT fills masks", flag);
    if (model.tokenizer == nullptr)
      refuse("{} needs the model's tokenizer; name it with --tokenizer-type", flag);
    if (std::ranges::count(tasks, task_name(path), &BenchmarkTask::name) > 0)
      refuse("{} has two tasks named {}; rename one of the files", flag, task_name(path));
    tasks.push_back(TaskReader(model).read(world, path));
  }
  return tasks;
}

}  // namespace megalith
