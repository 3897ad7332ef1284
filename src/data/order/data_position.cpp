#include "data/order/data_position.h"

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

  bool has(const char* key) const { return object_.contains(key); }

  void check(bool holds, const char* key) const {
    if (!holds)
      refuse("the data position in {} is damaged: '{}' is missing or wrong", source_, key);
  }

 private:
  const Json& object_;
  std::string_view source_;
};

Json corpus_to_json(const CorpusPosition& corpus) {
  return {{"fingerprint", corpus.fingerprint},
          {"path", corpus.path},
          {"group", corpus.group},
          {"first_sequence", corpus.sequences.first},
          {"end_sequence", corpus.sequences.end()},
          {"share", corpus.share},
          {"draws", corpus.draws},
          {"token", corpus.cursor.token},
          {"window", corpus.cursor.window},
          {"window_start", corpus.cursor.window_start},
          {"cell_start", corpus.cursor.cell_start},
          {"cell_length", corpus.cursor.cell_length}};
}

CorpusPosition read_corpus(const Fields& fields, int64_t max_draws) {
  const int64_t token = fields.count("token");
  const int64_t window_start = fields.count("window_start", 0, token);
  const int64_t first_sequence = fields.count("first_sequence");
  return {.fingerprint = fields.get("fingerprint", &Json::is_string),
          .path = fields.get("path", &Json::is_string),
          .group = fields.get("group", &Json::is_string),
          .sequences = Extent::between(first_sequence, fields.count("end_sequence")),
          .share = fields.get("share", &Json::is_number),
          .draws = fields.count("draws", 0, max_draws),
          .cursor = {.token = token,
                     .window = fields.count("window"),
                     .window_start = window_start,
                     .cell_start = fields.count("cell_start", window_start, token),
                     .cell_length = fields.count("cell_length", 1)}};
}

MegatronPosition read_megatron(const Fields& fields, int64_t samples) {
  MegatronPosition position;
  if (fields.has("planned_samples")) position.planned_samples = fields.count("planned_samples");
  if (fields.has("digest")) position.digest = fields.get("digest", &Json::is_string);
  if (!fields.has("draws")) return position;
  for (const Json& draws : fields.get("draws", &Json::is_array)) {
    fields.check(draws.is_number_integer() && draws >= 0 && draws <= samples, "draws");
    position.draws.push_back(draws);
    samples -= position.draws.back();
  }
  fields.check(samples == 0, "draws");
  return position;
}

}  // namespace

void change_cursors(DataPosition& position, const std::function<void(std::span<int64_t>)>& change) {
  std::vector<int64_t*> places;
  for (CorpusPosition& corpus : position.corpora) {
    auto& [token, window, window_start, cell_start, cell_length] = corpus.cursor;
    places.insert(places.end(), {&token, &window, &window_start, &cell_start, &cell_length});
  }
  std::vector<int64_t> numbers(places.size());
  for (size_t i = 0; i < places.size(); ++i) numbers[i] = *places[i];
  change(numbers);
  for (size_t i = 0; i < places.size(); ++i) *places[i] = numbers[i];
}

Json to_json(const DataPosition& position) {
  Json json{{"order", position.order == DataOrder::kStream ? "stream" : "megatron"},
            {"seed", position.seed},
            {"samples", position.samples}};
  if (position.order == DataOrder::kMegatron) {
    const auto& [planned_samples, digest, draws] = position.megatron;
    if (planned_samples) json["planned_samples"] = *planned_samples;
    if (!digest.empty()) json["digest"] = digest;
    if (!draws.empty()) json["draws"] = draws;
    return json;
  }
  Json& corpora = json["corpora"] = Json::array();
  for (const CorpusPosition& corpus : position.corpora) corpora.push_back(corpus_to_json(corpus));
  return json;
}

DataPosition data_position_from_json(const Json& json, std::string_view source) {
  const Fields fields(json, source);
  DataPosition position{.seed = fields.get("seed", &Json::is_number_unsigned),
                        .samples = fields.count("samples")};
  const std::string order = fields.get("order", &Json::is_string);
  if (order == "megatron") {
    position.order = DataOrder::kMegatron;
    position.megatron = read_megatron(fields, position.samples);
    return position;
  }
  fields.check(order == "stream", "order");
  int64_t draws_left = position.samples;
  for (const Json& corpus : fields.get("corpora", &Json::is_array)) {
    position.corpora.push_back(read_corpus(Fields(corpus, source), draws_left));
    draws_left -= position.corpora.back().draws;
  }
  return position;
}

}  // namespace megalith
