#include "text/corpus/counts.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/json_values.h"

namespace megalith {
namespace {

constexpr auto kCounts = std::to_array<std::pair<const char*, int64_t CorpusCounts::*>>({
    {"json_files", &CorpusCounts::json_files},
    {"text_files", &CorpusCounts::text_files},
    {"parquet_files", &CorpusCounts::parquet_files},
    {"smiles_files", &CorpusCounts::smiles_files},
    {"table_files", &CorpusCounts::table_files},
    {"lines", &CorpusCounts::lines},
    {"blank_lines", &CorpusCounts::blank_lines},
    {"separator_lines", &CorpusCounts::separator_lines},
    {"heading_lines", &CorpusCounts::header_lines},
    {"skipped_lines", &CorpusCounts::skipped_lines},
    {"cuts", &CorpusCounts::cuts},
    {"repaired", &CorpusCounts::repaired},
});

std::string if_any(fmt::format_string<int64_t&> format, int64_t count) {
  return count > 0 ? fmt::format(format, count) : "";
}

}  // namespace

CorpusCounts& CorpusCounts::operator+=(const CorpusCounts& other) {
  for (const auto& [name, count] : kCounts) this->*count += other.*count;
  return *this;
}

std::string CorpusCounts::summary() const {
  const int64_t used = lines - blank_lines - separator_lines - header_lines - skipped_lines;
  return fmt::format(
      "files: {} of JSON Lines, {} of plain text{}{}{}\n"
      "lines: {} read = {} used + {} blank + {} separators{} + {} skipped\n{}{}",
      json_files, text_files, if_any(", {} of Parquet", parquet_files),
      if_any(", {} of SMILES", smiles_files), if_any(", {} of CSV or TSV", table_files), lines,
      used, blank_lines, separator_lines, if_any(" + {} headers", header_lines), skipped_lines,
      if_any("cuts in documents over --max-document-bytes: {}\n", cuts),
      if_any("documents with U+FFFD for bytes that are not UTF-8: {}\n", repaired));
}

void to_json(Json& json, const CorpusCounts& counts) {
  for (const auto& [name, count] : kCounts) json[name] = counts.*count;
}

void from_json(const Json& json, CorpusCounts& counts) {
  for (const auto& [name, count] : kCounts) counts.*count = whole_number(json.at(name));
}

std::string TokenCounts::summary() const {
  if (targets > 0) {
    return fmt::format("{} conversations, {} tokens{}, {} targets; the longest has {} tokens{}",
                       documents, tokens, if_any(" ({} unknown)", unknown_tokens), targets, longest,
                       if_any("; {} names of special tokens stay text", special_tokens));
  }
  return fmt::format("{} documents, {} sequences, {} tokens{}{}", documents, sequences, tokens,
                     if_any(" ({} unknown)", unknown_tokens),
                     if_any(" ({} special tokens named in the text)", special_tokens));
}

bool PreprocessCounts::has_tokens() const {
  return std::ranges::any_of(outputs, [](const TokenCounts& output) { return output.tokens > 0; });
}

PreprocessCounts& PreprocessCounts::operator+=(const PreprocessCounts& other) {
  input += other.input;
  for (size_t key = 0; key < outputs.size(); ++key) {
    const TokenCounts& more = other.outputs.at(key);
    outputs[key].documents += more.documents;
    outputs[key].sequences += more.sequences;
    outputs[key].tokens += more.tokens;
    outputs[key].unknown_tokens += more.unknown_tokens;
    outputs[key].special_tokens += more.special_tokens;
    outputs[key].targets += more.targets;
    outputs[key].longest = std::max(outputs[key].longest, more.longest);
  }
  return *this;
}

void to_json(Json& json, const PreprocessCounts& counts) {
  json["input"] = counts.input;
  for (const TokenCounts& output : counts.outputs) {
    json["outputs"].push_back({{"documents", output.documents},
                               {"sequences", output.sequences},
                               {"tokens", output.tokens},
                               {"unknown_tokens", output.unknown_tokens},
                               {"special_tokens", output.special_tokens},
                               {"targets", output.targets},
                               {"longest", output.longest}});
  }
}

void from_json(const Json& json, PreprocessCounts& counts) {
  counts = {.input = json.at("input")};
  for (const Json& output : json.at("outputs")) {
    const auto count = [&](const char* key) { return whole_number(output.at(key)); };
    counts.outputs.push_back({count("documents"), count("sequences"), count("tokens"),
                              count("unknown_tokens"), count("special_tokens"),
                              whole_number(output.value("targets", Json(0))),
                              whole_number(output.value("longest", Json(0)))});
  }
}

}  // namespace megalith
