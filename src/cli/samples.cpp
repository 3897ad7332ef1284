#include <nlohmann/json.hpp>

#include "base/error.h"
#include "cli/commands.h"
#include "config/job_data.h"
#include "config/job_from_flags.h"
#include "data/sample_stream.h"

namespace megalith::cli {
namespace {

/// Sample numbers count from the start of the run. With --load the stream goes on from the
/// checkpoint, whose blend may differ from the flags'; what came before it is replayed.
SampleStream stream_at(const Dataset& dataset, const DataPosition& saved, int64_t start) {
  const DataPosition from = start >= saved.samples ? saved : DataPosition{};
  SampleStream stream(dataset, Split::kTrain, from);
  for (const std::string& change : stream.changes()) note("{}", change);
  stream.skip(start - from.samples);
  return stream;
}

}  // namespace

void run_samples(Arguments arguments) {
  Options options("samples",
                  "Prints training samples exactly as train consumes them, one JSON object to a "
                  "line. It takes all the flags of train, and needs only those about the data.",
                  "megalith samples --data-path corpus_text_document --vocab-size 8192 \\\n"
                  "    --seq-length 256 --count 2");
  int64_t count = -1;
  std::optional<int64_t> start;
  bool wants_text = false;
  options.add("--count", count, kNotNegative, "How many samples.");
  options.add("--start", start, {.least = 0, .most = 1e15},
              "The number of the first, counted from the start of the run. Default: 0, or with "
              "--load the next that the run would use.");
  options.toggle("--text", wants_text, "Adds each sample's decoded inputs as `text`.");
  options.require({"--count"});
  TrainFlags flags;
  add_train_flags(options, flags);
  options.parse(arguments);

  World world;
  const Origin origin = find_origin(world, flags.origin);
  if (wants_text && !origin.tokenizer) refuse("--text needs --tokenizer-type and its files");
  const Dataset dataset(to_data_settings(options, flags, origin));
  for (const std::string& warning : dataset.warnings()) note("warning: {}", warning);
  const DataPosition saved = starting_progress(origin).training_data;
  SampleStream stream = stream_at(dataset, saved, start.value_or(saved.samples));

  HostBatch sample;
  for (int64_t i = 0; i < count; ++i) {
    sample.clear();
    stream.append_next(sample);
    Json line{{"input_ids", sample.tokens}, {"labels", sample.labels}};
    if (wants_text) {
      line["text"] = origin.tokenizer->decode(
          std::vector<int32_t>(sample.tokens.begin(), sample.tokens.end()));
    }
    fmt::print("{}\n", to_json_line(line));
  }
}

}  // namespace megalith::cli
