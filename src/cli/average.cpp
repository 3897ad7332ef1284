// megalith average: writes a checkpoint whose weights are a weighted mean of other models'.
#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <numeric>
#include <ranges>

#include "base/output.h"
#include "checkpoint/save_folder.h"
#include "checkpoint/weighted_mean.h"
#include "cli/commands.h"
#include "config/flags/files.h"
#include "infer/saved_model.h"
#include "models/lora.h"
#include "models/lora_export.h"
#include "models/registry.h"
#include "text/tokenizers/chat_templates.h"
#include "train/progress.h"

namespace megalith::cli {
namespace {

/// Under this key, the manifest's `training` lists what was averaged.
constexpr const char* kAveragedKey = "averaged";

/// The latest checkpoint of a --save folder and its nearest ancestors there, oldest first.
std::vector<Path> last_checkpoints(const Path& save, int64_t count) {
  const std::optional<Path> latest = find_checkpoint(save);
  if (!latest || *latest == save)
    refuse("--last takes checkpoints from a --save folder, and {} is not one", save.string());
  const Lineage lineage = Checkpoint(*latest).lineage();
  const std::set<int64_t> iterations = saved_iterations(save);
  std::vector<Path> found;
  for (const int64_t iteration : iterations | std::views::reverse) {
    const Path folder = saved_folder(save, iteration);
    if (lineage.descends_from(Checkpoint(folder).lineage())) found.insert(found.begin(), folder);
    if (std::ssize(found) == count) return found;
  }
  refuse("--last {} asks for more checkpoints than the {} that the run in {} has", count,
         found.size(), save.string());
}

std::vector<Path> paths_of_models(const std::vector<std::string>& names,
                                  const std::vector<std::string>& tags,
                                  std::optional<int64_t> last) {
  if (last && !tags.empty()) refuse("--last and --load-tag both choose checkpoints; give one");
  std::vector<Path> paths;
  for (const std::string& name : names) {
    if (last) std::ranges::copy(last_checkpoints(name, *last), std::back_inserter(paths));
    for (const std::string& tag : tags) paths.push_back(tagged_checkpoint(name, tag));
    if (!last && tags.empty()) paths.emplace_back(name);
  }
  return paths;
}

/// The results add up to 1.
std::vector<double> normalised_weights(const std::vector<std::string>& words, size_t models) {
  if (!words.empty() && words.size() != models)
    refuse("--weights needs a number for each of the {} models, not {}", models, words.size());
  std::vector<double> weights(models, 1);
  std::ranges::transform(words, weights.begin(), [](const std::string& word) {
    return parse_number<double>("--weights", word, {.least = 0, .most = 1e30});
  });
  const double total = std::reduce(weights.begin(), weights.end());
  if (total == 0) refuse("--weights must not all be 0");
  for (double& weight : weights) weight /= total;
  return weights;
}

/// The product of the means of LoRA's two matrices would not be the mean of their products.
void merge_adapters(SavedModel& model) {
  merge_lora(*model.config, model.weights);
  model.config = without_lora(model.config);
  for (const auto& [name, shape] : model.weights.shapes()) {
    if (nn::is_lora_parameter(name)) model.weights.remove(name);
  }
}

/// Tensors of equal shapes may still mean different things, as with another number of heads.
void require_same_architecture(const SavedModel& kept, const SavedModel& other) {
  const auto difference = [&](const std::string& key, const Json& own, const Json& theirs) {
    return fmt::format("{} is {} in {}, and {} in {}", key, to_json_line(own), kept.folder.string(),
                       to_json_line(theirs), other.folder.string());
  };
  const auto require_same = [&](const std::string& key, const Json& own, const Json& theirs) {
    if (own != theirs)
      refuse("different architectures cannot be averaged: {}", difference(key, own, theirs));
  };
  require_same("the family", kept.config->family, other.config->family);
  require_same("the form", kept.config->form, other.config->form);
  FieldTable of_other = other.config->const_fields();
  for (const Field& field : kept.config->const_fields()) {
    const Json theirs = of_other.at(field.key).get();
    if (!field.applies() || field.change == Change::kFreely || field.get() == theirs) continue;
    if (field.change == Change::kNever) require_same(field.key, field.get(), theirs);
    note("warning: {}; the average has the first value",
         difference(field.key, field.get(), theirs));
  }
}

struct CommonTokenizer {
  std::unique_ptr<Tokenizer> tokenizer;
  const SavedModel* owner = nullptr;

  bool has_chat_template() const {
    return tokenizer && !chat_templates_of(tokenizer->files()).empty();
  }
};

/// That of the first model with a chat template, or else the first. Refuses different vocabularies.
CommonTokenizer common_tokenizer(std::span<const SavedModel> models) {
  CommonTokenizer kept;
  for (const SavedModel& model : models) {
    CommonTokenizer own{supported_tokenizer(model), &model};
    if (!own.tokenizer) continue;
    if (kept.tokenizer && own.tokenizer->fingerprint() != kept.tokenizer->fingerprint()) {
      refuse("{} and {} have different vocabularies, so they cannot be averaged",
             kept.owner->folder.string(), model.folder.string());
    }
    if (!kept.tokenizer || (own.has_chat_template() && !kept.has_chat_template()))
      kept = std::move(own);
  }
  return kept;
}

int64_t iteration_of_model(const SavedModel& model) {
  return model.is_checkpoint ? Checkpoint(model.folder).iteration() : 0;
}

Json training_record_of(const SavedModel& model) {
  if (model.is_checkpoint) return Checkpoint(model.folder).training();
  return {{"progress", to_json(Progress())}, {"generation_config", *model.generation_config}};
}

/// The checkpoints of a run that continues from an average do not count as averages.
bool holds_only_averages(const Path& folder) {
  const std::set<int64_t> iterations = saved_iterations(folder);
  return !iterations.empty() && std::ranges::all_of(iterations, [&](int64_t iteration) {
    const std::optional<Checkpoint> saved = open_unless_damaged(saved_folder(folder, iteration));
    return saved && saved->training().contains(kAveragedKey);
  });
}

Path claim_average_folder(OutputPlace place, std::span<const SavedModel> models) {
  for (const SavedModel& model : models) {
    if (lies_in(model.folder, place.path)) {
      refuse("--output {} holds the input {}; choose another name", place.path.string(),
             model.folder.string());
    }
    place.inputs.push_back(model.folder);
  }
  Path folder =
      claim_output(place, FolderKind{"an empty folder or an earlier average", holds_only_averages});
  if (path_exists(folder / kManifestFile))
    refuse("--output {} is a single checkpoint; choose another name", place.path.string());
  return folder;
}

/// Its settings and counters are those of the first model.
Path write_average(World& world, const OutputPlace& output, std::span<const SavedModel> models,
                   WeightedMean& mean, const Json& record) {
  const SavedModel& first = models.front();
  for (const SavedModel& other : models) require_same_architecture(first, other);
  const auto [tokenizer, owner] = common_tokenizer(models);
  const int64_t iteration = iteration_of_model(first);
  Json training = training_record_of(first);
  training[kAveragedKey] = record;
  // The tokenizer's generation config names the token that ends a turn of its chat template.
  if (owner != nullptr && owner->generation_config)
    training["generation_config"] = *owner->generation_config;
  const Lineage lineage{.run = new_lineage_id(), .id = {new_lineage_id(), iteration}};

  const SaveFolder folder(world, claim_average_folder(output, models));
  std::set<int64_t> replaced = saved_iterations(folder.path());
  replaced.erase(iteration);
  Path saved = folder.save(mean, {.iteration = iteration,
                                  .model = to_json(*first.config),
                                  .training = training,
                                  .tokenizer = tokenizer ? &tokenizer->files() : nullptr,
                                  .weights = mean.tensors(),
                                  .lineage = &lineage});
  folder.discard(std::vector(replaced.begin(), replaced.end()));
  return saved;
}

}  // namespace

void run_average(Arguments arguments) {
  Options options("average",
                  "Writes a checkpoint whose weights are the weighted mean of other models' "
                  "(checkpoint averaging, or a model soup). Every command can load it.",
                  "megalith average --load run_a run_b --weights 2 1 --output mean\n"
                  "  megalith average --load run --last 5 --output mean");
  std::vector<std::string> names;
  std::vector<std::string> tags;
  std::vector<std::string> weight_words;
  std::optional<int64_t> last;
  bool uses_ema = false;
  OutputPlace output{.flag = "--output"};
  options.add("--load", names,
              "The models: --save folders, checkpoints in them, or Hugging Face folders.");
  options.add(
      "--load-tag", tags,
      "Takes these checkpoints of each --save folder: global_step200, iter_0000200 or 200.");
  options.add("--last", last, kPositive,
              "Takes this many of the latest checkpoints of each --save folder, oldest first.");
  options.add("--weights", weight_words,
              "A weight for each model. They are divided by their sum. Default: equal weights.");
  add_ema_flag(options, uses_ema);
  options.add("--output", output.path,
              "The folder to write. It must be new, empty, or an earlier average.");
  add_overwrite_flag(options, output.overwrites);
  options.require({"--load", "--output"});
  options.parse(arguments);

  const std::vector<Path> paths = paths_of_models(names, tags, last);
  World world;
  std::vector<SavedModel> models;
  std::vector<WeightedSource> sources;
  Json record = Json::array();
  for (const double weight : normalised_weights(weight_words, paths.size())) {
    SavedModel& model = models.emplace_back(open_model(world, paths[sources.size()]));
    if (uses_ema) use_ema(world, model);
    if (paths.size() > 1 && model.config->lora.is_on()) merge_adapters(model);
    sources.push_back({model.weights, weight});
    record.push_back({{"path", model.folder.string()}, {"weight", weight}, {"ema", uses_ema}});
  }
  WeightedMean mean(std::move(sources));
  std::iter_swap(models.begin(), std::ranges::max_element(models, {}, iteration_of_model));
  const Path saved = write_average(world, output, models, mean, record);
  fmt::print("wrote {} from\n", saved.string());
  for (const Json& input : record)
    fmt::print("  {:.4f} x {}\n", input["weight"].get<double>(), input["path"].get<std::string>());
}

}  // namespace megalith::cli
