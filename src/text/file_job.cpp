#include "text/file_job.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "base/hash.h"
#include "data/token_file.h"
#include "text/byte_source.h"

namespace megalith {

FileJob::FileJob(PreprocessSettings shared, const std::string& input, Path output_prefix,
                 uint64_t recipe)
    : settings_(std::move(shared)), recipe_(recipe) {
  settings_.corpus.paths = {input};
  settings_.output_prefix = std::move(output_prefix);
  settings_.allows_no_text = true;
  check_readable(input);
  if (input == "-" || !std::filesystem::is_regular_file(input)) {
    refuse(
        "{} is not a file, and cannot get an output of its own; read it on one process, without "
        "--per-file",
        input_name(input));
  }
  input_bytes_ = static_cast<int64_t>(std::filesystem::file_size(input));
  input_time_ = std::filesystem::last_write_time(input).time_since_epoch().count();
}

Json FileJob::identity() const {
  Json outputs = Json::array();
  for (const std::string& key : settings_.corpus.json_keys) {
    outputs.push_back(to_hex(TokenFile(token_prefix(settings_, key)).fingerprint()));
  }
  return {{"input_bytes", input_bytes_},
          {"input_time", input_time_},
          {"recipe", to_hex(recipe_)},
          {"outputs", outputs}};
}

std::optional<PreprocessCounts> FileJob::finished() const {
  try {
    const Json record = read_json_file(record_path());
    auto counts = record.at("counts").get<PreprocessCounts>();
    if (counts.outputs.size() != settings_.corpus.json_keys.size()) return std::nullopt;
    const bool is_acceptable = counts.input.skipped_lines == 0 || settings_.corpus.skip_bad_lines;
    if (is_acceptable && record.at("identity") == identity()) return counts;
    return std::nullopt;
  } catch (const InputError&) {
    return std::nullopt;
  } catch (const Json::exception&) {
    return std::nullopt;
  }
}

PreprocessCounts FileJob::run(const Tokenizer& tokenizer) const {
  PreprocessCounts counts = preprocess(settings_, tokenizer);
  write_file(record_path(), to_json_text({{"input", settings_.corpus.paths[0]},
                                          {"identity", identity()},
                                          {"counts", counts}}));
  return counts;
}

uint64_t recipe_of(const PreprocessSettings& settings, const Tokenizer& tokenizer) {
  const CorpusSettings& corpus = settings.corpus;
  uint64_t hash = hash_bytes(to_json_line(
      Json::array({corpus.format, corpus.text_is_smiles, corpus.json_keys, corpus.text_unit,
                   corpus.separator, corpus.max_document_bytes, settings.append_eod,
                   settings.split_sentences, settings.keep_newlines, tokenizer.files().type})));
  for (const auto& [name, bytes] : tokenizer.files().contents) hash = hash_bytes(bytes, hash);
  return hash;
}

}  // namespace megalith
