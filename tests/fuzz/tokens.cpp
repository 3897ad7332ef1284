// Token files with their stamps and records, their repair, and a saved place in them.
#include <array>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/hash.h"
#include "data/files/token_file_writer.h"
#include "data/full_pass.h"
#include "data/order/sample_stream.h"
#include "fuzz/fuzz.h"
#include "text/corpus/file_job.h"
#include "text/utf8.h"

namespace megalith::fuzz {
namespace {

constexpr int64_t kIds = 1000;
constexpr int kUses = 8;  // Four objectives in two orders.

DataSettings data_settings(uint8_t use, std::vector<WeightedPath> paths) {
  return {.paths = std::move(paths),
          .seed = 1,
          .seq_length = 12,
          .vocabulary_size = kIds,
          .objective = static_cast<Objective>(use % 4),
          .decoder_length = 12,
          .noise = {.sentence_task = use % 4 == 1 ? SentenceTask::kOrder : SentenceTask::kNone},
          .order = static_cast<DataOrder>(use % kUses / 4),
          .megatron = {.planned_samples = {20, 1, 1}},
          .roles = {
              .pad = 0, .cls = 1, .sep = 2, .mask = 3, .bos = 4, .eos = 5, .sentinels = {6, 7, 8}}};
}

void write_corpus(const Path& prefix, int documents) {
  TokenFileWriter writer(prefix, {"maker", kIds, 9});
  for (int document = 0; document < documents; ++document) {
    for (int sentence = 0; sentence < 2 + document % 2; ++sentence) {
      writer.append(std::vector<int32_t>(2 + sentence, 10 + document));
      writer.end_sequence();
    }
    writer.end_document();
  }
  writer.commit();
}

void take_samples(SampleStream& stream) {
  HostBatch batch;
  for (int i = 0; i < 4; ++i) stream.append_next(batch);
  stream.skip(3);
  stream.append_next(batch);
  for (const int64_t id : batch.tokens) expect(id >= 0 && id < kIds, "ids are in the vocabulary");
}

void walk(const TokenFile& file) {
  for (int64_t i = 0; i < file.sequence_count(); ++i) file.length_of(i);
  for (int64_t i = 0; i < file.document_count(); ++i) file.tokens_of(file.sequences_of(i));
}

/// The first byte chooses the use. The stamp is made to fit the other two files.
void read_token_files(std::string_view input) {
  if (input.empty()) return;
  Files files = files_in(input);
  const std::string content = to_hex(fingerprint_of("a", files["a.idx"], files["a.bin"]));
  put(files);
  if (files.contains("a.stamp.json"))
    put("a.stamp.json", replace_all(files["a.stamp.json"], "SUM", content));
  const Dataset dataset(data_settings(input[0], {{"a"}}));
  dataset.warnings();
  SampleStream stream(dataset, Split::kTrain);
  take_samples(stream);
  HostBatch batch;
  for (FullPass pass(dataset, 4); pass.next(batch);) continue;
  walk(*dataset.open(dataset.corpora().at(0)));
}

Inputs token_file_seeds() {
  write_corpus("a", 4);
  const std::string files = joined(
      {{"a.idx", read_file("a.idx")},
       {"a.bin", read_file("a.bin")},
       {"a.stamp.json", R"({"content":"SUM","tokenizer":"t","vocabulary_size":99,"eod":9})"}});
  Inputs seeds;
  for (char use = 0; use < kUses; ++use) seeds.push_back(use + files);
  return seeds;
}

void repair_token_files(std::string_view input) {
  put(files_in(input));
  if (!repair_index("a").starts_with("repaired")) return;
  const TokenFile repaired("a");
  expect(repaired.token_count() * repaired.token_bytes() == std::ssize(read_file("a.bin")),
         "a repaired index lists every token");
}

Inputs repair_seeds() {
  write_corpus("a", 3);
  const std::string tokens(read_file("a.bin").size() + 3 * sizeof(uint16_t), '\1');
  return {joined({{"a.idx", read_file("a.idx")}, {"a.bin", tokens}})};
}

/// Their files are mapped, and so outlast the folder.
const Dataset& blend_for(uint8_t use) {
  static const auto blends = [] {
    write_corpus("a", 9);
    write_corpus("b", 5);
    std::array<std::unique_ptr<Dataset>, kUses> all;
    for (uint8_t each = 0; each < kUses; ++each) {
      all.at(each) = std::make_unique<Dataset>(data_settings(each, {{"a", 2.0}, {"b", 1.0}}));
    }
    return all;
  }();
  return *blends.at(use % kUses);
}

void resume_position(std::string_view input) {
  if (input.empty()) return;
  const DataPosition saved = data_position_from_json(parse_json(input.substr(1), "it"), "it");
  expect(data_position_from_json(to_json(saved), "it") == saved, "a position survives a save");
  // Megatron's order rightly takes time and memory by the length of the run.
  const Dataset& dataset = blend_for(input[0]);
  const int64_t length = std::max(saved.samples, saved.megatron.planned_samples.value_or(0));
  if (dataset.settings().order == DataOrder::kMegatron && length > 1000) return;
  SampleStream stream(dataset, Split::kTrain, saved);
  take_samples(stream);
}

Inputs position_seeds() {
  Inputs seeds;
  for (char use = 0; use < kUses; ++use) {
    SampleStream stream(blend_for(use), Split::kTrain);
    stream.skip(11);
    seeds.push_back(use + to_json_line(to_json(stream.position())));
  }
  return seeds;
}

void read_finished_record(std::string_view input) {
  put({{"text", "text"}, {"out.done.json", std::string(input)}});
  const FileJob job({}, "text", "out", 0);
  job.finished();
  job.check_outputs();
}

Inputs record_seeds() {
  const PreprocessCounts counts{.outputs = {{1, 2, 3, 0}}};
  return {to_json_line({{"input", "text"},
                        {"counts", counts},
                        {"identity", {{"input_bytes", 4}, {"input_time", 0}}}})};
}

}  // namespace

Subject token_parsers() {
  return {{'f', read_token_files, token_file_seeds},
          {'r', repair_token_files, repair_seeds},
          {'p', resume_position, position_seeds},
          {'d', read_finished_record, record_seeds}};
}

}  // namespace megalith::fuzz
