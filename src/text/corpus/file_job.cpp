#include "text/corpus/file_job.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "base/hash.h"
#include "base/limits.h"
#include "data/files/token_file.h"
#include "data/files/token_outputs.h"
#include "text/corpus/byte_source.h"
#include "text/utf8.h"

namespace megalith {
namespace {

std::vector<Path> output_prefixes(const PreprocessSettings& settings) {
  std::vector<Path> prefixes;
  for (const std::string& key : settings.corpus.json_keys) {
    prefixes.push_back(token_prefix(settings, key));
    if (settings.corpus.is_chat) prefixes.push_back(loss_mask_prefix(prefixes.back()));
  }
  return prefixes;
}

/// The .bin, the .idx and the stamp of each.
std::vector<Path> token_paths(const PreprocessSettings& settings) {
  std::vector<Path> paths;
  for (const Path& prefix : output_prefixes(settings)) {
    paths.insert(paths.end(), {tokens_path(prefix), index_path(prefix), stamp_path(prefix)});
  }
  return paths;
}

bool is_input_record(std::string_view contents) {
  Json record = Json::parse(contents.substr(0, kMaxSettingsBytes), nullptr, false);
  return record.contains("identity") && record["input"].is_string() &&
         record["identity"].contains("input_bytes") && record["identity"].contains("input_time");
}

}  // namespace

FileJob::FileJob(PreprocessSettings shared, const std::string& input, Path output_prefix,
                 uint64_t settings_hash)
    : settings_(std::move(shared)), settings_hash_(settings_hash) {
  settings_.corpus.paths = {input};
  settings_.output_prefix = std::move(output_prefix);
  settings_.allows_no_text = true;
  settings_.corpus.reports_ignored_flags = false;  // That is done once, for the whole corpus.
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
          {"recipe", to_hex(settings_hash_)},
          {"outputs", outputs}};
}

bool FileJob::is_own_input(const Json& record) const {
  const Path recorded = record.at("input").get<std::string>();
  const std::string& input = settings_.corpus.paths[0];
  std::error_code ignored;
  if (is_present(recorded)) return std::filesystem::equivalent(recorded, input, ignored);
  // JSON cannot represent every path, and a moved corpus keeps its sizes and modification times.
  const Json& identity = record.at("identity");
  return recorded == repair_utf8(std::filesystem::absolute(input).string()) ||
         (identity.at("input_bytes") == input_bytes_ && identity.at("input_time") == input_time_);
}

void FileJob::check_outputs() const {
  if (settings_.overwrites) return;
  check_replaceable(record_path(), "a record of --per-file", is_input_record);
  for (const Path& prefix : output_prefixes(settings_)) check_token_files_replaceable(prefix);
  if (!holds_something(record_path())) return;
  const Json record = read_json_file(record_path());
  if (is_own_input(record) || std::ranges::none_of(token_paths(settings_), holds_something)) return;
  refuse(
      "{} would replace the tokens of another input, {}, at {}; choose another --output-prefix, or "
      "add --overwrite",
      settings_.corpus.paths[0], record.at("input").get<std::string>(),
      token_paths(settings_)[0].string());
}

void FileJob::check_gives_same_tokens(const Tokenizer& tokenizer) const {
  PreprocessSettings trial = settings_;
  trial.output_prefix += ".trial";
  preprocess(trial, tokenizer);
  const std::vector<Path> earlier = token_paths(settings_);
  const std::vector<Path> fresh = token_paths(trial);
  const Path* differing = nullptr;
  for (size_t i = 0; i < fresh.size(); ++i) {
    if (differing == nullptr && holds_something(earlier[i]) &&
        MappedFile(earlier[i]).bytes() != MappedFile(fresh[i]).bytes()) {
      differing = &earlier[i];
    }
    std::filesystem::remove(fresh[i]);
  }
  if (differing == nullptr) return;
  refuse(
      "{} would replace {}, which holds other tokens and has no record of its input; choose "
      "another --output-prefix, or add --overwrite",
      settings_.corpus.paths[0], differing->string());
}

std::optional<PreprocessCounts> FileJob::finished() const {
  try {
    const Json record = read_json_file(record_path());
    auto counts = record.at("counts").get<PreprocessCounts>();
    if (counts.outputs.size() != settings_.corpus.json_keys.size()) return std::nullopt;
    const bool is_acceptable = counts.input.skipped_lines == 0 || settings_.corpus.skip_bad_lines;
    if (is_acceptable && is_own_input(record) && record.at("identity") == identity()) return counts;
    return std::nullopt;
  } catch (const InputError&) {
    return std::nullopt;
  } catch (const Json::exception&) {
    return std::nullopt;
  }
}

PreprocessCounts FileJob::run(const Tokenizer& tokenizer) const {
  // A job that was killed just before it wrote the record leaves this state.
  if (!settings_.overwrites && !holds_something(record_path()) &&
      std::ranges::any_of(token_paths(settings_), holds_something)) {
    check_gives_same_tokens(tokenizer);
  }
  PreprocessCounts counts = preprocess(settings_, tokenizer);
  write_file(record_path(),
             to_json_text({{"input", std::filesystem::absolute(settings_.corpus.paths[0]).string()},
                           {"identity", identity()},
                           {"counts", counts}}));
  return counts;
}

uint64_t hash_settings(const PreprocessSettings& settings, const Tokenizer& tokenizer) {
  const CorpusSettings& corpus = settings.corpus;
  uint64_t hash = hash_bytes(to_json_line(Json::array(
      {corpus.format, corpus.text_is_smiles, corpus.json_keys, corpus.text_unit, corpus.separator,
       corpus.max_document_bytes, settings.append_eod, settings.split_sentences,
       settings.keep_newlines, settings.special_names_are_text, tokenizer.files().type})));
  for (const auto& [name, bytes] : tokenizer.files().contents) hash = hash_bytes(bytes, hash);
  return corpus.is_chat ? hash_bytes("chat " + corpus.chat_key, hash) : hash;
}

}  // namespace megalith
