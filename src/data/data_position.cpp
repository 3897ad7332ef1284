#include "data/data_position.h"

#include <nlohmann/json.hpp>

#include "base/error.h"

namespace megalith {
namespace {

/// Reads the fields of one JSON object, refusing any that is missing or out of range.
class Fields {
 public:
  Fields(const Json& object, std::string_view source) : object_(object), source_(source) {}

  const Json& get(const char* key, bool (Json::*has_type)() const) const {
    check(object_.contains(key) && (object_[key].*has_type)(), key);
    return object_[key];
  }

  int64_t count(const char* key, int64_t least = 0, int64_t most = kLargestPosition) const {
    const auto value = get(key, &Json::is_number_integer).get<int64_t>();
    check(value >= least && value <= most, key);
    return value;
  }

 private:
  void check(bool holds, const char* key) const {
    if (!holds)
      refuse("the data position in {} is damaged: '{}' is missing or wrong", source_, key);
  }

  const Json& object_;
  std::string_view source_;
};

Json corpus_to_json(const CorpusPosition& corpus) {
  return {{"fingerprint", corpus.fingerprint},
          {"path", corpus.path},
          {"first_sequence", corpus.sequences.begin},
          {"end_sequence", corpus.sequences.end},
          {"share", corpus.share},
          {"draws", corpus.draws},
          {"token", corpus.cursor.token},
          {"window", corpus.cursor.window},
          {"window_start", corpus.cursor.window_start},
          {"cell_start", corpus.cursor.cell_start},
          {"cell_length", corpus.cursor.cell_length}};
}

CorpusPosition read_corpus(const Fields& fields, int64_t most_draws) {
  const int64_t token = fields.count("token");
  const int64_t window_start = fields.count("window_start", 0, token);
  return {.fingerprint = fields.get("fingerprint", &Json::is_string),
          .path = fields.get("path", &Json::is_string),
          .sequences = {fields.count("first_sequence"), fields.count("end_sequence")},
          .share = fields.get("share", &Json::is_number),
          .draws = fields.count("draws", 0, most_draws),
          .cursor = {.token = token,
                     .window = fields.count("window"),
                     .window_start = window_start,
                     .cell_start = fields.count("cell_start", window_start, token),
                     .cell_length = fields.count("cell_length", 1)}};
}

}  // namespace

Json to_json(const DataPosition& position) {
  Json corpora = Json::array();
  for (const CorpusPosition& corpus : position.corpora) corpora.push_back(corpus_to_json(corpus));
  return {{"seed", position.seed}, {"samples", position.samples}, {"corpora", std::move(corpora)}};
}

DataPosition data_position_from_json(const Json& json, std::string_view source) {
  const Fields fields(json, source);
  DataPosition position{.seed = fields.get("seed", &Json::is_number_unsigned),
                        .samples = fields.count("samples")};
  int64_t draws_left = position.samples;
  for (const Json& corpus : fields.get("corpora", &Json::is_array)) {
    position.corpora.push_back(read_corpus(Fields(corpus, source), draws_left));
    draws_left -= position.corpora.back().draws;
  }
  return position;
}

}  // namespace megalith
