// megalith adopt: makes a checkpoint of tensors that another program sends, so that a converter
// need know nothing of our files.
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
#include "config/megatron/model_from_flags.h"
#include "config/origin.h"
#include "device/dry_device.h"
#include "engine/engine.h"
#include "train/progress.h"

namespace megalith::cli {
namespace {

/// The values of whatever tensor is asked for are the next bytes of standard input.
class PipedTensors final : public TensorMemory {
 public:
  void upload(const void* /*from*/, const Tensor& /*to*/) override {}

  void download(const Tensor& from, void* to) override {
    if (std::fread(to, from.bytes(), 1, stdin) != 1)
      refuse("the tensors on standard input end early");
  }
};

/// Each of the model's parameters in one piece, with addresses on the dry device.
std::vector<PlacedTensor> whole_weights(DryDevice& dry, const ModelSettings& model,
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
                                    const std::vector<std::string>& endings) {
  std::vector<PlacedTensor> states;
  for (const std::string& ending : endings) {
    for (const auto& [name, placement, local] : weights) {
      states.push_back({name + ending, placement, local});
    }
  }
  return states;
}

void ask_for(const std::vector<PlacedTensor>& weights) {
  Json list = Json::array();
  for (const auto& [name, placement, local] : weights) {
    list.push_back({{"name", name}, {"shape", {local.rows(), local.columns()}}});
  }
  fmt::print("{}\n", to_json_line(list));
  std::fflush(stdout);
}

/// With the counters as a resumed run would store them.
Json read_training(const std::string& text, int64_t seq_length) {
  const Json given = parse_json(text, "--training");
  try {
    return {{"seq_length", seq_length},
            {"recipe", given.at("recipe")},
            {"progress", to_json(progress_from(given.at("progress"), "--training"))}};
  } catch (const Json::exception& error) {
    refuse("--training lacks what a checkpoint needs: {}", reason_of(error));
  }
}

/// Stores what the old job's arguments may not say, for the next job to inherit.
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

/// An earlier conversion may be replaced, since it can be made again. Returns the iterations of
/// the checkpoints that must go.
std::set<int64_t> make_way(const Path& save, bool overwrites) {
  const auto require_overwrite = [&](const Path& path) {
    if (overwrites) return;
    refuse(
        "{} is already there, and is not an earlier conversion; convert into a new folder, or give "
        "--overwrite to replace it",
        path.string());
  };
  if (!path_exists(save)) return {};
  if (!std::filesystem::is_directory(save))
    refuse("{} is a file, which a folder never replaces; convert into a new folder", save.string());
  refuse_megatron_checkpoints(save);
  if (path_exists(save / kManifestFile))
    refuse("{} is one checkpoint; convert into a new folder", save.string());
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
      "python tools/convert_checkpoint.py old/checkpoints checkpoints  # runs adopt");
  OriginFlags files;
  ModelFlags architecture;
  DataFlags data;
  PrecisionFlags precision;
  bool overwrites = false;
  std::string training_text;
  std::vector<std::string> endings;
  options.add("--save", files.save, "The folder that gets the checkpoint.");
  options.toggle("--overwrite", overwrites,
                 "Replaces the checkpoints in that folder even if no conversion wrote them.");
  options.add("--training", training_text, "The JSON of the run's recipe and progress.");
  options.add("--state", endings, "The endings of the optimizer's tensors, as in .first_moment.");
  add_precision_flags(options, precision);
  add_model_flags(options, architecture);
  add_data_flags(options, data);
  add_tokenizer_flags(options, files.tokenizer);
  options.require({"--save", "--seq-length", "--training"});
  options.parse(arguments);

  World world;
  const int64_t seq_length = *data.seq_length;
  const Origin origin = find_origin(world, files);
  const ModelSettings model = new_model(architecture, origin.vocabulary, seq_length);
  Json training = read_training(training_text, seq_length);
  training[kConvertedDataKey] = describe_converted_data(options, data, model);
  store_inherited_flags(training, precision.type());
  const int64_t iteration = training["progress"]["iteration"];
  std::set<int64_t> replaced = make_way(files.save, overwrites);
  const SaveFolder folder(world, files.save);
  DryDevice dry({});
  const std::vector<PlacedTensor> weights = whole_weights(dry, model, seq_length);
  ask_for(weights);
  PipedTensors input;
  const Path saved =
      folder.save(input, {.iteration = iteration,
                          .model = model,
                          .training = training,
                          .tokenizer = origin.tokenizer ? &origin.tokenizer->files() : nullptr,
                          .weights = weights,
                          .optimizer_state = states_of(weights, endings)});
  replaced.erase(iteration);
  folder.discard(std::vector(replaced.begin(), replaced.end()));
  note("wrote {}", saved.string());
}

}  // namespace megalith::cli
