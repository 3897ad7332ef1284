#include "text/bpe_tables.h"

#include <simdjson.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "text/utf8.h"

namespace megalith {
namespace {

namespace dom = simdjson::dom;

void read_tokens(dom::object vocabulary, TokenTable& tokens) {
  for (const auto [token, id] : vocabulary) {
    if (!id.is_int64()) refuse("the vocabulary gives '{}' no whole number as its id", token);
    tokens.add(token, id.get_int64());
  }
  if (tokens.size() == 0) refuse("the vocabulary is empty");
}

void add_merge(std::string_view left, std::string_view right, BpeTables& tables) {
  const auto id_of = [&](std::string_view token) {
    const auto id = tables.tokens.find(token);
    if (!id)
      refuse("a merge needs the token '{}', which the vocabulary lacks", leading_words(token, 60));
    return *id;
  };
  tables.merges.push_back({id_of(left), id_of(right), id_of(std::string(left).append(right)),
                           static_cast<int32_t>(tables.merges.size())});
}

void add_merge(std::string_view pair, BpeTables& tables) {
  const size_t space = pair.find(' ');
  if (space == std::string_view::npos) {
    refuse("the merge '{}' is not a pair of tokens", leading_words(pair, 60));
  }
  add_merge(pair.substr(0, space), pair.substr(space + 1), tables);
}

/// A list of merges that was cut short would still encode, but to other ids.
void check_merges_are_complete(const BpeTables& tables) {
  constexpr int64_t kBytes = 256;
  const int64_t unexplained = tables.tokens.size() - kBytes - std::ssize(tables.merges);
  if (unexplained > std::max(kBytes, tables.tokens.size() / 50)) {
    refuse("{} merges are too few for {} tokens: the list is cut short or is another vocabulary's",
           tables.merges.size(), tables.tokens.size());
  }
}

/// The members of an object, except for the long lists and the model that holds them.
Json short_members(dom::object object) {
  Json members = Json::object();
  for (const auto [key, value] : object) {
    if (key == "model" || key == "vocab" || key == "merges") continue;
    members[std::string(key)] = parse_json(simdjson::minify(value), key);
  }
  return members;
}

}  // namespace

BpeTables read_gpt2_tables(const std::string& vocabulary, std::string_view merges) {
  BpeTables tables;
  dom::parser parser;
  dom::object root;
  if (parser.parse(vocabulary).get(root) != simdjson::SUCCESS) {
    refuse("the vocabulary is not a whole JSON object of tokens and their ids");
  }
  read_tokens(root, tables.tokens);
  if (!is_utf8(merges)) refuse("the list of merges is not UTF-8 text");
  while (!merges.empty()) {
    const std::string_view line = merges.substr(0, merges.find('\n'));
    merges.remove_prefix(std::min(line.size() + 1, merges.size()));
    if (!trim_end(line).empty() && !line.starts_with("#version")) add_merge(trim_end(line), tables);
  }
  check_merges_are_complete(tables);
  return tables;
}

BpeTables read_json_tables(const std::string& text, Json& rest) try {
  dom::parser parser;
  const dom::object root = parser.parse(text);
  const dom::object model = root["model"];
  rest = short_members(root);
  rest["model"] = short_members(model);
  // Files from before 2021 name no type.
  const bool has_merges = model["merges"].is_array();
  const std::string type = rest["model"].value("type", has_merges ? "BPE" : "without merges");
  if (type != "BPE") refuse("the model {} is not supported; only BPE is", type);

  BpeTables tables;
  read_tokens(model["vocab"], tables.tokens);
  for (const dom::element merge : model["merges"]) {
    if (merge.is_string()) {
      add_merge(merge, tables);
    } else {
      add_merge(merge.at(0), merge.at(1), tables);
    }
  }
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
