// megalith samples: prints training samples exactly as train consumes them.
#include <algorithm>
#include <nlohmann/json.hpp>
#include <ranges>

#include "base/error.h"
#include "cli/commands.h"
#include "config/inheritance.h"
#include "config/job.h"
#include "data/order/sample_stream.h"

namespace megalith::cli {
namespace {

using Ids = std::vector<int64_t>;

/// Sample numbers count from the start of the run. With --load the stream continues from the
/// checkpoint, whose blend may differ from the flags'. Earlier samples are replayed from the
/// position stored for a loss spike, or otherwise from the start.
DataPosition position_before(const Progress& saved, int64_t start) {
  if (start >= saved.training_data.samples) return saved.training_data;
  for (const SkippedBatches& spike : saved.spikes) {
    if (start >= spike.first_sample && start - spike.first_sample < spike.samples)
      return spike.data;
  }
  return {.megatron = {saved.training_data.megatron.planned_samples}};
}

SampleStream stream_at(const Dataset& dataset, const DataPosition& from, int64_t start) {
  SampleStream stream(dataset, Split::kTrain, from);
  for (const std::string& change : stream.changes()) note("{}", change);
  stream.skip(start - from.samples);
  return stream;
}

Ids padded(Ids ids, int64_t length, int64_t padding) {
  ids.resize(length, padding);
  return ids;
}

/// The tokens that are printed as `input_ids`.
const Ids& inputs_of(const HostBatch& sample) {
  return sample.source.tokens.empty() ? sample.tokens : sample.source.tokens;
}

Json to_json(const HostBatch& sample, const DataSettings& settings) {
  const int64_t pad = packs_documents(settings.objective) ? settings.eod.value_or(0)
                                                          : settings.roles.pad.value_or(0);
  const int64_t length = settings.seq_length;
  const Ids& inputs = inputs_of(sample);
  const bool has_decoder = !sample.source.tokens.empty();
  Json line{
      {"input_ids", padded(inputs, length, pad)},
      {"labels", padded(sample.labels, has_decoder ? settings.decoder_length : length, kNoLabel)}};
  if (packs_documents(settings.objective)) return line;
  line["attention_mask"] = padded(Ids(inputs.size(), 1), length, 0);
  if (has_decoder) {
    line["decoder_input_ids"] = padded(sample.tokens, settings.decoder_length, pad);
  } else {
    line["token_type_ids"] = padded(sample.token_types, length, 0);
    line["sop_label"] = sample.sentence_labels.empty() ? 0 : sample.sentence_labels.front();
  }
  return line;
}

std::string decoded(const Tokenizer& tokenizer, const Ids& ids) {
  return tokenizer.decode(std::vector<int32_t>(ids.begin(), ids.end()));
}

/// The text of each unbroken run of labels.
std::vector<std::string> target_texts(const Tokenizer& tokenizer, const Ids& labels) {
  std::vector<std::string> texts;
  for (auto run : labels | std::views::split(kNoLabel)) {
    if (!run.empty()) texts.push_back(decoded(tokenizer, {run.begin(), run.end()}));
  }
  return texts;
}

void add_texts(const Tokenizer& tokenizer, const HostBatch& sample, Json& line) {
  line["text"] = decoded(tokenizer, inputs_of(sample));
  if (!sample.source.tokens.empty()) line["decoder_text"] = decoded(tokenizer, sample.tokens);
}

}  // namespace

void run_samples(Arguments arguments) {
  Options options("samples",
                  "Prints training samples exactly as train consumes them, one JSON object per "
                  "line. It takes all the flags of train, and needs only those about the data.",
                  "megalith samples --data-path corpus_text_document --vocab-size 8192 \\\n"
                  "    --seq-length 256 --count 2");
  int64_t count = -1;
  std::vector<std::string> start_words;
  bool wants_text = false;
  options.add("--count", count, kNotNegative, "The number of samples to print.");
  options.add("--start", start_words,
              "The index of the first sample, counted from the start of the run. With several, "
              "--count samples are printed from each. Default: 0, or with --load the next sample "
              "that the run would use.");
  options.toggle("--text", wants_text,
                 "Adds each sample's decoded inputs as `text`, a decoder's as `decoder_text`, and "
                 "the parts of conversations that have a loss as `targets`.");
  options.require({"--count"});
  TrainFlags flags;
  add_train_flags(options, flags);
  options.parse(arguments);
  Ids starts;
  for (const std::string& word : start_words)
    starts.push_back(parse_number<int64_t>("--start", word, {.least = 0, .most = 1e15}));

  World world;
  const Origin origin = find_origin(world, flags.origin);
  inherit_flags(options, origin);
  options.report_ignored({"--curriculum-schedule"}, "in samples, which prints whole samples");
  if (wants_text && !origin.tokenizer) refuse("--text needs --tokenizer-type and its files");
  const DataPosition& saved = origin.progress.training_data;
  if (starts.empty()) starts.push_back(saved.samples);
  DataSettings settings = to_data_settings(options, flags, origin);
  if (std::ranges::min(starts) < saved.samples) settings.seed = saved.seed;
  const Dataset dataset(settings, saved);
  for (const std::string& warning : dataset.warnings()) note("warning: {}", warning);
  const bool has_conversations = dataset.has_conversations();
  for (const int64_t first : starts) {
    SampleStream stream = stream_at(dataset, position_before(origin.progress, first), first);
    HostBatch sample;
    for (int64_t i = 0; i < count; ++i) {
      sample.clear();
      stream.append_next(sample);
      Json line = to_json(sample, settings);
      if (has_conversations)
        line["position_ids"] = padded(sample.positions, settings.seq_length, 0);
      if (has_conversations && wants_text)
        line["targets"] = target_texts(*origin.tokenizer, sample.labels);
      if (wants_text) add_texts(*origin.tokenizer, sample, line);
      fmt::print("{}\n", to_json_line(line));
    }
  }
}

}  // namespace megalith::cli
