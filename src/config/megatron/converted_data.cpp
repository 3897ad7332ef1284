#include "config/megatron/data.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "data/files/token_format.h"

namespace megalith {
namespace {

constexpr const char* kTrainingFilesKey = "token files";

/// As a line of --data-file-list, without the folder.
std::string list_line_of(const WeightedPath& path) {
  std::string line = without_token_extension(path.prefix).filename();
  if (path.weight) line = fmt::format("{} {}", *path.weight, line);
  return path.group.empty() ? line : fmt::format("{} {}", line, path.group);
}

void add_source_facts(const DataSettings& data, Json& facts) {
  Json& files = facts[kTrainingFilesKey] = Json::array();
  for (const WeightedPath& path : data.paths) {
    if (path.split.value_or(Split::kTrain) == Split::kTrain) files.push_back(list_line_of(path));
  }
  if (data.paths.front().group.empty()) {
    facts.erase("--shuffle-sample-in-corpus");
    facts.erase("--blend-sample-in-corpus");
  }
  if (data.paths.front().split) facts["--split"] = "unused";
}

/// Keyed by flag name.
Json sample_facts(const DataSettings& data) {
  const auto [training, validation, test] = data.split;
  const double percent = 100 / (training + validation + test);
  Json facts{{"--seq-length", data.seq_length},
             {"--split", fmt::format("{:.10g},{:.10g},{:.10g}", training * percent,
                                     validation * percent, test * percent)},
             {"--shuffle-sample-in-corpus", data.megatron.shuffles_groups},
             {"--blend-sample-in-corpus", data.megatron.blends_groups}};
  if (!data.paths.empty()) add_source_facts(data, facts);
  if (packs_documents(data.objective)) {
    facts["--train-data-exact-num-epochs"] = data.megatron.training_epochs.value_or(0);
    facts["--eod-mask-loss"] = data.eod_rules.mask_loss;
    facts["--reset-attention-mask"] = data.eod_rules.reset_attention;
    facts["--reset-position-ids"] = data.eod_rules.reset_positions;
  } else {
    facts["--mask-prob"] = data.noise.mask_probability;
    facts["--short-seq-prob"] = data.noise.short_probability;
    facts["--decoder-seq-length"] = data.decoder_length;
  }
  return facts;
}

/// What the old run had, and what this one has.
std::string describe_change(const std::string& key, const Json& before, const Json& now) {
  if (!before.is_array() || !now.is_array())
    return fmt::format("{} {}, and this job has {}", key, before.dump(), now.dump());
  if (before.size() != now.size())
    return fmt::format("{} {}, and this job has {}", before.size(), key, now.size());
  const auto [old_file, new_file] = std::mismatch(before.begin(), before.end(), now.begin());
  return fmt::format("{} among its {}, where this job has {}", old_file->dump(), key,
                     new_file->dump());
}

}  // namespace

Json describe_converted_data(const Options& options, DataFlags flags, const ModelConfig& model) {
  if (!flags.list.empty() && !is_present(flags.list)) {
    note(
        "the old run's --data-file-list {} does not exist, so the resumed run's token files will "
        "not be checked against it; give the converter that flag if the list has moved",
        flags.list.string());
    flags.list.clear();
    flags.paths.clear();
  }
  DataSettings data = to_data_settings(flags);
  data.seq_length = required(flags.seq_length, "--seq-length");
  data.objective = model.task().objective;
  set_noise(options, flags.noise, model.task().has_sentence_head, data);
  Json facts = sample_facts(data);
  for (const char* flag : {"--split", "--decoder-seq-length"}) {
    if (!options.given(flag)) facts.erase(flag);
  }
  if (model.positions != nn::Positions::kLearned) facts.erase("--reset-position-ids");
  return facts;
}

void require_converted_data(const Checkpoint& resumed, const DataSettings& data) {
  if (data.paths.empty()) return;  // A plan needs no data.
  const Json before = resumed.training().value(kConvertedDataKey, Json::object());
  const Json now = sample_facts(data);
  for (const auto& [key, value] : now.items()) {
    if (!before.contains(key) || before[key] == value) continue;
    const std::string change = describe_change(key, before[key], value);
    if (!data.megatron.may_reorder) {
      refuse(
          "the run that was converted to {} had {}; give it the old run's data flags, or "
          "--allow-data-reorder, which may repeat samples",
          resumed.folder().string(), change);
    }
    note("the converted run had {}, so samples may be repeated", change);
  }
}

}  // namespace megalith
