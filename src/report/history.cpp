#include "report/history.h"

#include <fmt/format.h>
#include <simdjson.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "base/error.h"
#include "base/integers.h"
#include "text/utf8.h"

namespace megalith {
namespace {

using Fields = simdjson::dom::object;

constexpr size_t kLongestMetricsLine = 64 * kMiB;
constexpr double kLargestIteration = 0x1p53;  // The page counts in doubles.

/// Python's `json` writes NaN and Infinity, which JSON does not have.
std::string with_nulls(std::string_view line) {
  constexpr std::array<std::string_view, 3> kWords = {"NaN", "Infinity", "-Infinity"};
  std::string fixed;
  bool in_string = false;
  while (!line.empty()) {
    const auto word = std::ranges::find_if(
        kWords, [&](std::string_view each) { return !in_string && line.starts_with(each); });
    const bool is_word = word != kWords.end();
    const std::string_view taken = line.substr(0, is_word ? word->size() : line[0] == '\\' ? 2 : 1);
    if (taken == "\"") in_string = !in_string;
    fixed += is_word ? "null" : taken;
    line.remove_prefix(taken.size());
  }
  return fixed;
}

template <class Value>
std::optional<Value> optional_field(Fields line, std::string_view key, std::string_view kind) {
  simdjson::dom::element field;
  if (line[key].get(field) != simdjson::SUCCESS || field.is_null()) return std::nullopt;
  Value value;
  if (field.get(value) != simdjson::SUCCESS) {
    refuse("\"{}\" must be {}, not {:.60}", key, kind, simdjson::minify(field));
  }
  return value;
}

std::string text_field(Fields line, std::string_view key) {
  return std::string(optional_field<std::string_view>(line, key, "a string").value_or(""));
}

double number_field(Fields line, std::string_view key) {
  return optional_field<double>(line, key, "a number or null").value_or(NAN);
}

int64_t iteration_field(Fields line, std::string_view key) {
  const auto number = optional_field<double>(line, key, "a number");
  if (!number) refuse("there is no \"{}\"; give a metrics file that megalith train wrote", key);
  if (*number < 0 || *number > kLargestIteration || *number != std::floor(*number)) {
    refuse("\"{}\" must be a whole number from 0 to 2^53, not {}", key, *number);
  }
  return static_cast<int64_t>(*number);
}

/// Adds the keys of losses that it has not met before.
Reading reading_of(Fields line, std::vector<std::string>& keys) {
  constexpr size_t kMaxKeys = 32;
  for (const auto& [key, value] : line) {
    if (key.ends_with("_loss") && keys.size() < kMaxKeys && std::ranges::count(keys, key) == 0)
      keys.emplace_back(key);
  }
  Reading reading{iteration_field(line, "iteration"),
                  optional_field<bool>(line, "skipped", "true or false").value_or(false)};
  reading.values.reserve(keys.size());
  for (const std::string& key : keys) reading.values.push_back(number_field(line, key));
  return reading;
}

std::string describe_spike(Fields line) {
  return fmt::format("{} was {:.4g} at iteration {}, against a median of {:.4g}",
                     text_field(line, "measure"), number_field(line, "value"),
                     iteration_field(line, "iteration"), number_field(line, "median"));
}

DiagnosisRecord diagnosis_of(Fields line) {
  DiagnosisRecord diagnosis{.problem = text_field(line, "problem"),
                            .fault = {text_field(line, "layer"), text_field(line, "finding")},
                            .command = text_field(line, "command")};
  const auto samples = optional_field<simdjson::dom::array>(line, "samples", "a list");
  if (!samples) return diagnosis;
  for (const simdjson::dom::element element : *samples) {
    Fields sample;
    if (element.get(sample) != simdjson::SUCCESS) refuse("each of \"samples\" must be an object");
    diagnosis.samples.push_back({iteration_field(sample, "sample"), number_field(sample, "loss")});
  }
  return diagnosis;
}

Readings::iterator first_from(Readings& readings, int64_t iteration) {
  return std::ranges::lower_bound(readings, iteration, {}, &Reading::iteration);
}

class HistoryBuilder {
 public:
  void add(Fields line) {
    const std::string event = text_field(line, "event");
    if (event.empty()) return add_step(reading_of(line, history_.keys));
    if (event == "validation") return add_validation(line);
    if (event == "test") return add_evaluation(history_.tests, line);
    if (event == "corpus_validation")
      return add_evaluation(history_.corpora[text_field(line, "corpus")], line);
    if (event == "task") return add_scores(line);
    if (event == "layer_norms") return add_layer_norms(line);
    if (event == "diagnosis") return add_diagnosis(line);
    if (event == "restart") return add_restart(line);
    if (event == "end") return add_end(line);
    if (event == "spike") spike_ = describe_spike(line);
  }

  History take() { return std::move(history_); }

 private:
  /// Older values are dropped only when a training step replaces them, so a job that only evaluates
  /// an earlier checkpoint removes nothing.
  void add_step(const Reading& step) {
    if (step.iteration <= furthest_) forget_from(step.iteration);
    furthest_ = reached_ = step.iteration;
    validated_ = -1;
    history_.steps.push_back(step);
  }

  /// Older files have no mark on the final draw, but only it can repeat an iteration within a job.
  void add_validation(Fields line) {
    const int64_t iteration = iteration_field(line, "iteration");
    const bool is_repeated = std::exchange(validated_, iteration) == iteration;
    const bool is_marked =
        optional_field<bool>(line, "final_draw", "true or false").value_or(false);
    add_evaluation(is_marked || is_repeated ? history_.final_draws : history_.validations, line);
  }

  /// A text's perplexities say no more than its bits per byte.
  void add_scores(Fields line) {
    const int64_t iteration = iteration_field(line, "iteration");
    for (const auto& [key, value] : line) {
      if (key == "iteration" || key == "items" || key.ends_with("_perplexity")) continue;
      // A file that pandas has rewritten has all keys on every line, most of them null.
      if (!value.is_number()) continue;
      put(history_.scores[{text_field(line, "task"), std::string(key)}],
          {.iteration = iteration, .values = {number_field(line, key)}});
    }
  }

  void add_layer_norms(Fields line) {
    constexpr size_t kMaxLayers = 1024;
    Reading reading{iteration_field(line, "iteration")};
    const auto layers = optional_field<simdjson::dom::array>(line, "layers", "a list");
    if (!layers) return;
    for (const simdjson::dom::element value : *layers) {
      Fields norms;
      if (value.get(norms) != simdjson::SUCCESS) refuse("each of \"layers\" must be an object");
      const std::string name = text_field(norms, "name");
      const size_t layer = layer_numbers_.emplace(name, layer_numbers_.size()).first->second;
      if (layer >= kMaxLayers) refuse("there are more than {} layers", kMaxLayers);
      if (layer == history_.layers.size()) history_.layers.push_back(name);
      reading.values.resize(history_.layers.size() * LayerNorms::kKinds, NAN);
      for (size_t place = layer * LayerNorms::kKinds; const char* key : LayerNorms::kKeys) {
        const double norm = number_field(norms, key);
        if (norms[key].error() == simdjson::SUCCESS)
          reading.values[place] = std::isnan(norm) ? INFINITY : norm;
        ++place;
      }
    }
    put(history_.layer_norms, reading);
  }

  void add_evaluation(Readings& readings, Fields line) {
    put(readings, reading_of(line, history_.keys));
  }

  void put(Readings& readings, const Reading& reading) {
    furthest_ = std::max(furthest_, reading.iteration);
    const auto place = first_from(readings, reading.iteration);
    if (place != readings.end() && place->iteration == reading.iteration) {
      *place = reading;
    } else {
      readings.insert(place, reading);
    }
  }

  void add_diagnosis(Fields line) {
    history_.diagnoses[iteration_field(line, "iteration")] = diagnosis_of(line);
  }

  void add_end(Fields line) {
    spike_.clear();
    history_.status = text_field(line, "status");
    history_.reason = text_field(line, "reason");
  }

  void add_restart(Fields line) {
    const int64_t iteration = iteration_field(line, "after_iteration");
    furthest_ = std::max(furthest_, iteration);
    const bool is_rollback = !spike_.empty();
    history_.restarts.push_back(
        {is_rollback, iteration, reached_, is_rollback ? spike_ : history_.reason});
    reached_ = iteration;
    validated_ = -1;
    spike_ = history_.status = history_.reason = "";
  }

  void forget_from(int64_t iteration) {
    const auto cut = [&](Readings& kept) { kept.erase(first_from(kept, iteration), kept.end()); };
    cut(history_.steps);
    cut(history_.validations);
    cut(history_.final_draws);
    cut(history_.tests);
    cut(history_.layer_norms);
    for (auto& score : history_.scores) cut(score.second);
    std::erase_if(history_.scores, [](const auto& score) { return score.second.empty(); });
    for (auto& corpus : history_.corpora) cut(corpus.second);
    std::erase_if(history_.corpora, [](const auto& corpus) { return corpus.second.empty(); });
    std::erase_if(history_.restarts,
                  [&](const Restart& restart) { return restart.after_iteration >= iteration; });
  }

  History history_;
  std::map<std::string, size_t> layer_numbers_;
  int64_t furthest_ = -1;   // No iteration in the history is later.
  int64_t reached_ = 0;     // By the latest job.
  int64_t validated_ = -1;  // By the latest job, since its last step.
  std::string spike_;       // It makes the next restart a rollback.
};

/// Valid until the parser's next use.
std::optional<Fields> parse_fields(simdjson::dom::parser& parser, std::string_view line) {
  Fields fields;
  if (parser.parse(line.data(), line.size()).get(fields) == simdjson::SUCCESS) return fields;
  const std::string fixed = with_nulls(repair_utf8(line));
  if (parser.parse(fixed).get(fields) == simdjson::SUCCESS) return fields;
  return std::nullopt;
}

/// After a crash, a file system can also leave zeros in the place of the last bytes.
bool is_half_written(std::string_view line) {
  return (line.starts_with('{') || line.starts_with('\0')) && !line.ends_with('}');
}

}  // namespace

History read_history(LineReader& lines, std::string_view file) {
  simdjson::dom::parser parser;
  HistoryBuilder builder;
  while (const auto line = lines.next(kLongestMetricsLine)) {
    if (line->text.find_first_not_of(" \t") == std::string_view::npos) continue;
    const int64_t number = lines.line_number();
    const std::optional<Fields> fields = parse_fields(parser, line->text);
    if (!fields && is_half_written(line->text) && !lines.next(1)) {
      note("{}, line {}: the last line is only half written, and is left out", file, number);
      break;
    }
    try {
      if (!fields) refuse("it is not one whole JSON object, as each line of a metrics file is");
      builder.add(*fields);
    } catch (const InputError& error) {
      refuse("{}, line {}: {}", file, number, error.what());
    }
  }
  return builder.take();
}

}  // namespace megalith
