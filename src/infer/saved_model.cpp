#include "infer/saved_model.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "checkpoint/save_folder.h"
#include "hugging_face/import.h"

namespace megalith {
namespace {

SavedModel open_checkpoint(World& world, const Path& folder) {
  const Checkpoint checkpoint(folder);
  SavedModel saved{
      folder, checkpoint.model(), checkpoint.weights(world),
      [files = checkpoint.tokenizer()] { return files ? load_tokenizer(*files) : nullptr; }};
  const Json& training = checkpoint.training();
  if (const auto length = training.find("seq_length");
      length != training.end() && length->is_number_integer() && *length > 0) {
    saved.seq_length = length->get<int64_t>();
  }
  return saved;
}

SavedModel open_hugging_face(const Path& folder) {
  const ModelSettings settings = read_model_config(folder);
  return {folder, settings, import_weights(folder, settings),
          [folder] { return load_hugging_face_tokenizer(folder); },
          read_document_marks(folder, settings.vocabulary)};
}

}  // namespace

SavedModel open_model(World& world, const Path& path, std::string_view flag) {
  std::error_code ignored;
  if (!std::filesystem::is_directory(path, ignored)) {
    refuse("{} {}: there is no such folder, and nothing is ever downloaded", flag, path.string());
  }
  // A --save folder may hold a DeepSpeed config.json, and a model's folder some manifest.json.
  const bool has_config = std::filesystem::exists(path / kModelConfigFile, ignored);
  const std::optional<Path> checkpoint = find_checkpoint(world, path);
  if (checkpoint && !(has_config && *checkpoint == path))
    return open_checkpoint(world, *checkpoint);
  if (has_config) return open_hugging_face(path);
  refuse("{} {} holds no model: no iter_ folder, no {} and no {}", flag, path.string(),
         kManifestFile, kModelConfigFile);
}

std::unique_ptr<Tokenizer> supported_tokenizer(const SavedModel& saved) {
  try {
    return saved.load_tokenizer();
  } catch (const InputError& error) {
    note("warning: going on without the model's tokenizer: {}", error.what());
    return nullptr;
  }
}

std::unique_ptr<Tokenizer> choose_tokenizer(const SavedModel& saved,
                                            const TokenizerSettings& flags) {
  auto given = load_tokenizer(flags);
  if (!given) {
    if (flags.vocab_size && *flags.vocab_size != saved.settings.vocabulary) {
      refuse("--vocab-size {} contradicts {}, which has {}", *flags.vocab_size,
             saved.folder.string(), saved.settings.vocabulary);
    }
    return saved.load_tokenizer();
  }
  if (const auto own = supported_tokenizer(saved);
      own && own->fingerprint() != given->fingerprint()) {
    refuse("--tokenizer-type and its files give another tokenizer than that of {}; leave them out",
           saved.folder.string());
  }
  if (given->size() > saved.settings.vocabulary) {
    refuse("the tokenizer of the flags has {} ids, but the model {} has only {}", given->size(),
           saved.folder.string(), saved.settings.vocabulary);
  }
  return given;
}

DocumentMarks document_marks(const SavedModel& saved, const Tokenizer* tokenizer) {
  DocumentMarks marks = saved.marks;
  if (tokenizer == nullptr) return marks;
  const auto is_known = [&](std::optional<int32_t> id) {
    return id && *id < saved.settings.vocabulary;
  };
  if (!marks.bos && is_known(tokenizer->bos())) marks.bos = tokenizer->bos();
  if (marks.eods.empty() && is_known(tokenizer->eod())) marks.eods = {*tokenizer->eod()};
  return marks;
}

void check_positions(const ModelSettings& settings, int64_t length, std::string_view request) {
  if (length <= settings.max_positions) return;
  if (settings.positions == Positions::kLearned) {
    refuse("{} needs {} positions, but the model has learned only {}; ask for {} fewer", request,
           length, settings.max_positions, length - settings.max_positions);
  }
  note("warning: {} needs {} positions, and the model was built for {}", request, length,
       settings.max_positions);
}

std::unique_ptr<Engine> load_model(Device& device, Mesh& mesh, const SavedModel& saved, DType type,
                                   int64_t longest, const Layout& layout) {
  const EngineSettings settings{
      .model = saved.settings, .precision = type, .seq_length = longest, .layout = layout};
  auto engine = std::make_unique<Engine>(device, mesh, settings, Purpose::kInference);
  load_tensors(device, saved.weights, engine->weights().list(Holding::kHeld));
  return engine;
}

}  // namespace megalith
