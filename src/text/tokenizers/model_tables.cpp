#include "text/tokenizers/model_tables.h"

#include <simdjson.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/limits.h"
#include "text/utf8.h"

namespace megalith {
namespace {

namespace dom = simdjson::dom;

void read_tokens(dom::object vocabulary, TokenTable& tokens) {
  tokens.reserve(vocabulary.size());
  for (const auto [token, id] : vocabulary) {
    if (!id.is_int64()) refuse("the vocabulary gives '{}' no whole number as its id", token);
    if (int64_t(id) >= static_cast<int64_t>(vocabulary.size()) + kMaxUnusedIds) {
      refuse("the token '{}' has id {}, but the {} tokens may leave only {} ids unused",
             truncate_at_word(token, 60), int64_t(id), vocabulary.size(), kMaxUnusedIds);
    }
    tokens.add(token, id.get_int64());
  }
  if (tokens.size() == 0) refuse("the vocabulary is empty");
}

void read_scored_tokens(dom::array vocabulary, ModelTables& tables) {
  for (const dom::element entry : vocabulary) {
    tables.tokens.add(entry.at(0), tables.tokens.size());
    tables.scores.push_back(entry.at(1));
  }
  if (tables.scores.empty()) refuse("the vocabulary is empty");
}

/// Files from before 2021 name no type.
const char* implied_type(dom::object model) {
  if (model["merges"].is_array()) return "BPE";
  if (model["vocab"].is_array()) return "Unigram";
  return model["max_input_chars_per_word"].is_number() ? "WordPiece" : "WordLevel";
}

/// Turns pairs of tokens into merges, a batch at a time.
class MergeReader {
 public:
  explicit MergeReader(ModelTables& tables) : tables_(tables) {}

  /// The texts must live until finish().
  void add(std::string_view left, std::string_view right) {
    sides_.push_back(left);
    sides_.push_back(right);
    if (sides_.size() == kBatchSides) finish();
  }

  void add(std::string_view pair) {
    const size_t space = pair.find(' ');
    if (space == std::string_view::npos) {
      finish();  // An earlier error comes first.
      refuse("the merge '{}' is not a pair of tokens", truncate_at_word(pair, 60));
    }
    add(pair.substr(0, space), pair.substr(space + 1));
  }

  void finish() {
    tables_.tokens.find_all(sides_, ids_);
    for (size_t i = 0; i < sides_.size(); i += 2) {
      tables_.merges.push_back({required(ids_[i], sides_[i]), required(ids_[i + 1], sides_[i + 1]),
                                result_of(sides_[i], sides_[i + 1]),
                                static_cast<int32_t>(tables_.merges.size())});
    }
    sides_.clear();
  }

 private:
  static constexpr size_t kBatchSides = 256;

  static int32_t required(int32_t id, std::string_view token) {
    if (id >= 0) return id;
    refuse("a merge needs the token '{}', which the vocabulary lacks", truncate_at_word(token, 60));
  }

  int32_t result_of(std::string_view left, std::string_view right) const {
    // In most files a merge gives the same token as the one before it, or the next.
    const int32_t last = tables_.merges.empty() ? 0 : tables_.merges.back().result;
    for (const int32_t id : {last, last + 1}) {
      const std::string_view token = tables_.tokens.token(id);
      const bool fits = token.size() == left.size() + right.size();
      if (fits && token.starts_with(left) && token.ends_with(right)) return id;
    }
    const std::string joined = std::string(left).append(right);
    return required(tables_.tokens.find(joined).value_or(-1), joined);
  }

  ModelTables& tables_;
  std::vector<std::string_view> sides_;
  std::vector<int32_t> ids_;
};

/// A list of merges that was truncated would still encode, but to other ids.
void check_merges_are_complete(const ModelTables& tables) {
  constexpr int64_t kBytes = 256;
  const int64_t unexplained = tables.tokens.size() - kBytes - std::ssize(tables.merges);
  if (unexplained > std::max(kBytes, tables.tokens.size() / 50)) {
    refuse("{} merges are too few for {} tokens: the list is cut short or is another vocabulary's",
           tables.merges.size(), tables.tokens.size());
  }
}

/// The members of an object, except for the long ones.
Json short_members(dom::object object, std::initializer_list<std::string_view> long_keys) {
  Json members = Json::object();
  for (const auto [key, value] : object) {
    if (std::ranges::find(long_keys, key) != long_keys.end()) continue;
    members[std::string(key)] = parse_json(simdjson::minify(value), key);
  }
  return members;
}

}  // namespace

ModelTables read_gpt2_tables(const std::string& vocabulary, std::string_view merges) {
  ModelTables tables;
  dom::parser parser;
  dom::object root;
  if (parser.parse(vocabulary).get(root) != simdjson::SUCCESS) {
    refuse("the vocabulary is not a whole JSON object of tokens and their ids");
  }
  read_tokens(root, tables.tokens);
  if (!is_utf8(merges)) refuse("the list of merges is not UTF-8 text");
  MergeReader reader(tables);
  while (!merges.empty()) {
    const std::string_view line = take_line(merges);
    if (!trim_end(line).empty() && !line.starts_with("#version")) reader.add(trim_end(line));
  }
  reader.finish();
  check_merges_are_complete(tables);
  return tables;
}

ModelTables read_json_tables(const std::string& text, Json& rest) try {
  dom::parser parser;
  const dom::object root = parser.parse(text);
  const dom::object model = root["model"];
  rest = short_members(root, {"model"});
  rest["model"] = short_members(model, {"vocab", "merges"});
  const std::string type = rest["model"].value("type", implied_type(model));
  rest["model"]["type"] = type;

  ModelTables tables;
  if (type == "Unigram") {
    read_scored_tokens(model["vocab"], tables);
  } else if (type == "BPE" || type == "WordPiece") {
    read_tokens(model["vocab"], tables.tokens);
  } else {
    refuse("the model {} is not supported; BPE, Unigram and WordPiece are", type);
  }
  if (type != "BPE") return tables;
  const dom::array merges = model["merges"];
  tables.merges.reserve(merges.size());
  MergeReader reader(tables);
  for (const dom::element merge : merges) {
    if (merge.is_string()) {
      reader.add(merge);
    } else {
      reader.add(merge.at(0), merge.at(1));
    }
  }
  reader.finish();
  return tables;
} catch (const simdjson::simdjson_error& error) {
  refuse("it is not a whole tokenizer.json: {}", error.what());
}

Json to_json_model(const TokenTable& tokens, std::span<const Merge> merges) {
  Json model = {{"type", "BPE"}, {"merges", Json::array()}};
  for (int64_t id = 0; id < tokens.size(); ++id) {
    if (!tokens.token(id).empty()) model["vocab"][std::string(tokens.token(id))] = id;
  }
  for (const Merge& merge : merges) {
    model["merges"].push_back(Json::array({tokens.token(merge.left), tokens.token(merge.right)}));
  }
  return model;
}

}  // namespace megalith
