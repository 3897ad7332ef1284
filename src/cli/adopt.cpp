// megalith adopt: writes a checkpoint from tensors on standard input, so that a converter does not
// need to know our file format.
#include <cstdio>
#include <nlohmann/json.hpp>
#include <set>

#include "base/integers.h"
#include "checkpoint/save_folder.h"
#include "checkpoint/save_layout.h"
#include "cli/commands.h"
#include "config/flags/device.h"
#include "config/flags/files.h"
#include "config/megatron/data.h"
#include "config/megatron/model_flags.h"
#include "config/origin.h"
#include "device/dry_device.h"
#include "engine/engine.h"
#include "models/registry.h"
#include "train/progress.h"

namespace megalith::cli {
namespace {

/// Downloading a tensor reads its values from standard input.
class PipedTensors final : public TensorMemory {
 public:
  void upload(const void* /*from*/, const Tensor& /*to*/) override {}

  void download(const Tensor& from, void* to) override {
    if (std::fread(to, from.bytes(), 1, stdin) != 1)
      refuse("the tensors on standard input end early");
  }
};

/// The model's unsharded parameters, allocated on the dry-run device.
std::vector<PlacedTensor> whole_weights(DryDevice& dry, const ModelConfigPtr& model,
                                        int64_t length) {
  World world;
  Mesh mesh(world, dry, {});
  Engine engine(dry, mesh, {.model = model, .seq_length = length}, Purpose::kInference);
  std::vector<PlacedTensor> weights;
  std::set<std::string> names;
  for (const PlacedTensor& part : engine.weights().list(Holding::kOwned)) {
    if (!names.insert(part.name).second) continue;
    const Shape shape = part.placement.global;
    weights.push_back({part.name, Placement::whole(shape), dry.empty(DType::kF32, shape)});
  }
  return weights;
}

std::vector<PlacedTensor> states_of(const std::vector<PlacedTensor>& weights,
                                    const std::vector<std::string>& suffixes) {
  std::vector<PlacedTensor> states;
  for (const std::string& suffix : suffixes) {
    for (const auto& [name, placement, local] : weights) {
      states.push_back({name + suffix, placement, local});
    }
  }
  return states;
}

void print_tensor_list(const std::vector<PlacedTensor>& weights) {
  Json list = Json::array();
  for (const auto& [name, placement, local] : weights) {
    list.push_back({{"name", name}, {"shape", {local.rows(), local.columns()}}});
  }
  fmt::print("{}\n", to_json_line(list));
  std::fflush(stdout);
}

/// Normalises the counters to the form in which a resumed run would store them.
Json read_training(const std::string& text, int64_t seq_length) {
  const Json given = parse_json(text, "--training");
  try {
    return {{"seq_length", seq_length},
            {"recipe", given.at("recipe")},
            {"progress", to_json(progress_from(given.at("progress"), "--training"))}};
  } catch (const Json::exception& error) {
    refuse("--training lacks a required field: {}", reason_of(error));
  }
}

/// Stores settings that the old job's arguments may lack, so that the next job inherits them.
void store_inherited_flags(Json& training, DType precision) {
  const auto turn_on = [&](const char* flag) {
    training["settings"][flag] = {{"value", true}, {"source", kCheckpointSource}};
  };
  if (precision != DType::kF32) turn_on(precision == DType::kBF16 ? "--bf16" : "--fp16");
  const Json& recipe = training.at("recipe");
  if (recipe.contains("l2_decay") && recipe.at("l2_decay") == true) turn_on("--adam-l2-decay");
}

bool is_conversion(const Path& folder) {
  try {
    return Checkpoint(folder).training().contains(kConvertedDataKey);
  } catch (const InputError&) {
    return false;
  }
}

/// Returns the iterations of the checkpoints to delete. An earlier conversion may be replaced
/// without --overwrite, since it can be repeated.
std::set<int64_t> checkpoints_to_replace(const Path& save, bool overwrites) {
  const auto require_overwrite = [&](const Path& path) {
    if (overwrites) return;
    refuse(
        "{} is already there, and is not an earlier conversion; convert into a new folder, or give "
        "--overwrite to replace it",
        path.string());
  };
  if (!path_exists(save)) return {};
  if (!std::filesystem::is_directory(save))
    refuse("{} is a file, not a folder; convert into a new folder", save.string());
  refuse_megatron_checkpoints(save);
  if (path_exists(save / kManifestFile))
    refuse("{} is a single checkpoint; convert into a new folder", save.string());
  const std::set<int64_t> iterations = saved_iterations(save);
  if (iterations.empty() && path_exists(save / kTrackerFile))
    require_overwrite(save / kTrackerFile);
  for (const int64_t iteration : iterations) {
    const Path folder = saved_folder(save, iteration);
    if (!is_conversion(folder)) require_overwrite(folder);
  }
  return iterations;
}

}  // namespace

void run_adopt(Arguments arguments) {
  Options options(
      "adopt",
      "Writes a checkpoint for a converter. It prints the names and shapes of the model's "
      "parameters as a line of JSON, and then reads from standard input their fp32 "
      "values in that order: first all weights, then each --state of all.",
      "megalith convert old/checkpoints checkpoints  # runs adopt");
  OriginFlags files;
  ModelFlags architecture;
  DataFlags data;
  PrecisionFlags precision;
  bool overwrites = false;
  std::string training_text;
  std::vector<std::string> suffixes;
  options.add("--save", files.save, "The folder to write the checkpoint to.");
  options.toggle("--overwrite", overwrites,
                 "Replaces the checkpoints in that folder even if no conversion wrote them.");
  options.add("--training", training_text,
              "JSON with the run's optimizer and schedule (recipe) and its counters (progress).");
  options.add("--state", suffixes,
              "The name suffixes of the optimizer state tensors, such as .first_moment.");
  add_precision_flags(options, precision);
  add_model_flags(options, architecture);
  add_data_flags(options, data);
  add_tokenizer_flags(options, files.tokenizer);
  options.require({"--save", "--seq-length", "--training"});
  options.parse(arguments);

  World world;
  const int64_t seq_length = *data.seq_length;
  const Origin origin = find_origin(world, files);
  const ModelConfigPtr model = new_model(architecture, origin.vocabulary, seq_length);
  Json training = read_training(training_text, seq_length);
  training[kConvertedDataKey] = describe_converted_data(options, data, *model);
  store_inherited_flags(training, precision.type());
  const int64_t iteration = training["progress"]["iteration"];
  std::set<int64_t> replaced = checkpoints_to_replace(files.save, overwrites);
  const SaveFolder folder(world, files.save);
  DryDevice dry({});
  const std::vector<PlacedTensor> weights = whole_weights(dry, model, seq_length);
  print_tensor_list(weights);
  PipedTensors input;
  const Path saved =
      folder.save(input, {.iteration = iteration,
                          .model = to_json(*model),
                          .training = training,
                          .tokenizer = origin.tokenizer ? &origin.tokenizer->files() : nullptr,
                          .weights = weights,
                          .optimizer_state = states_of(weights, suffixes)});
  replaced.erase(iteration);
  folder.discard(std::vector(replaced.begin(), replaced.end()));
  note("wrote {}", saved.string());
}

}  // namespace megalith::cli
