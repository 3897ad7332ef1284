#include "infer/saved_model.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/files.h"
#include "checkpoint/save_folder.h"
#include "hugging_face/weight_files.h"
#include "models/hugging_face.h"
#include "models/registry.h"
#include "optim/optimizer_settings.h"
#include "text/tokenizers/chat_templates.h"

namespace megalith {
namespace {

void set_generation_config(SavedModel& saved, Json config) {
  saved.special_ids = special_ids_in(config, saved.config->vocabulary.size);
  saved.generation_config = std::make_shared<const Json>(std::move(config));
}

SavedModel open_hugging_face(const Path& folder) {
  const auto [config, weights] = import_model(folder);
  SavedModel saved{folder, config, weights,
                   [folder] { return load_hugging_face_tokenizer(folder); }};
  set_generation_config(saved, read_generation_config(folder));
  return saved;
}

/// Megatron's tokenizer flags name a vocabulary alone, without the model's chat templates.
void inherit_chat_templates(std::unique_ptr<Tokenizer>& given, const Tokenizer& own) {
  if (!chat_templates_of(given->files()).empty()) return;
  FileContents templates = chat_templates_of(own.files());
  if (templates.empty()) return;
  TokenizerFiles files = given->files();
  files.contents.merge(templates);
  given = load_tokenizer(std::move(files));
}

/// Megatron's WordPiece appends a decoder's special tokens, for which BERT needs no rows.
int64_t ids_in_use(const Tokenizer& tokenizer, Objective objective) {
  int64_t count = tokenizer.size();
  if (!predicts_in_place(objective)) return count;
  const TokenRoles roles = tokenizer.roles();
  const auto is_spare = [&](int64_t id) {
    return id == roles.bos || id == roles.eos || std::ranges::count(roles.sentinels, id) > 0;
  };
  while (is_spare(count - 1)) --count;
  return count;
}

}  // namespace

SavedModel open_checkpoint(World& world, const Checkpoint& checkpoint) {
  const Path& folder = checkpoint.folder();
  SavedModel saved{folder, model_from_json(checkpoint.model(), (folder / kManifestFile).string()),
                   checkpoint.weights(world), [files = checkpoint.tokenizer()] {
                     return files ? load_tokenizer(*files) : nullptr;
                   }};
  saved.is_checkpoint = true;
  const Json& training = checkpoint.training();
  if (const auto length = training.find("seq_length");
      length != training.end() && length->is_number_integer() && *length > 0) {
    saved.seq_length = length->get<int64_t>();
  }
  if (const auto config = training.find("generation_config");
      config != training.end() && config->is_object()) {
    set_generation_config(saved, *config);
  }
  return saved;
}

SavedModel open_model(World& world, const Path& path, std::string_view flag) {
  std::error_code ignored;
  if (!std::filesystem::is_directory(path, ignored)) {
    if (const std::optional<Path> cached = find_in_hub_cache(path.string()))
      return open_hugging_face(*cached);
    refuse(
        "{} {}: there is no such folder, and nothing is ever downloaded; `hf download NAME` "
        "fetches a published model",
        flag, path.string());
  }
  // A --save folder may hold a DeepSpeed config.json, and a model's folder some manifest.json.
  const bool has_config = is_present(path / kModelConfigFile);
  const std::optional<Path> checkpoint = find_checkpoint(world, path);
  if (checkpoint && !(has_config && *checkpoint == path))
    return open_checkpoint(world, Checkpoint(*checkpoint));
  if (has_config) return open_hugging_face(path);
  if (is_present(path / kAdapterConfigFile)) {
    refuse("{} {} is a PEFT adapter, not a whole model; give its run, or the merged model", flag,
           path.string());
  }
  refuse("{} {} holds no model: no iter_ folder, no {} and no {}", flag, path.string(),
         kManifestFile, kModelConfigFile);
}

void use_ema(World& world, SavedModel& saved) {
  const TensorSource state =
      saved.is_checkpoint ? Checkpoint(saved.folder).optimizer_state(world) : TensorSource("");
  bool has_any = false;
  for (const auto& [name, shape] : saved.weights.shapes()) {
    if (!state.has(name + kEmaSuffix)) continue;
    saved.weights.replace(name, state, name + kEmaSuffix);
    has_any = true;
  }
  if (has_any) return;
  refuse("--use-ema: {} has no running average of its weights; a run keeps one with --ema-decay",
         saved.folder.string());
}

SavedModel open_architecture(const Path& path, bool takes_tokenizer) {
  std::error_code ignored;
  const std::optional<Path> place = is_present(path) ? path : find_in_hub_cache(path.string());
  if (!place) {
    refuse(
        "--model-config {0}: there is no such file or folder, and nothing is ever downloaded; `hf "
        "download {0} config.json` fetches a published config",
        path.string());
  }
  SavedModel saved{*place, read_architecture(*place), TensorSource(place->string()),
                   [] { return std::unique_ptr<Tokenizer>(); }};
  if (!takes_tokenizer || !std::filesystem::is_directory(*place, ignored)) return saved;
  saved.load_tokenizer = [folder = *place] { return load_hugging_face_tokenizer(folder); };
  set_generation_config(saved, read_generation_config(*place));
  return saved;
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
    if (flags.vocab_size && *flags.vocab_size != saved.config->vocabulary.size) {
      refuse("--vocab-size {} contradicts {}, which has {}", *flags.vocab_size,
             saved.folder.string(), saved.config->vocabulary.size);
    }
    return saved.load_tokenizer();
  }
  if (auto own = supported_tokenizer(saved)) {
    if (own->fingerprint() != given->fingerprint()) {
      refuse(
          "--tokenizer-type and its files give another tokenizer than that of {}; leave them out",
          saved.folder.string());
    }
    if (given->size() > saved.config->vocabulary.size) return own;
    inherit_chat_templates(given, *own);
  }
  if (ids_in_use(*given, saved.objective()) > saved.config->vocabulary.size) {
    refuse("the tokenizer of the flags has {} ids, but the model {} has only {}", given->size(),
           saved.folder.string(), saved.config->vocabulary.size);
  }
  return given;
}

SpecialTokenIds special_token_ids(const SavedModel& saved, const Tokenizer* tokenizer) {
  const TokenRoles roles = tokenizer != nullptr ? tokenizer->roles() : TokenRoles();
  const bool has_new_end = roles.eos && std::ranges::count(saved.special_ids.eods, *roles.eos) == 0;
  // Every target of T5 and BART ends with the tokenizer's token, so training unlearns any other.
  const bool was_retrained = saved.is_checkpoint && has_source(saved.objective()) && has_new_end;
  SpecialTokenIds ids = was_retrained ? SpecialTokenIds() : saved.special_ids;
  if (!ids.pad) ids.pad = saved.config->vocabulary.padding_id;
  const auto is_known = [&](std::optional<int32_t> id) {
    return id && *id < saved.config->vocabulary.size;
  };
  if (!ids.bos && is_known(roles.bos)) ids.bos = roles.bos;
  if (has_new_end && is_known(roles.eos) && (ids.eods.empty() || saved.is_checkpoint))
    ids.eods.push_back(*roles.eos);
  // A model that packs its documents needs no pad token.
  if (!ids.pad && !packs_documents(saved.objective()) && is_known(roles.pad)) ids.pad = roles.pad;
  if (const auto start = roles.decoder_start(); has_source(saved.objective()) && is_known(start)) {
    if (ids.decoder_start.empty() || (saved.is_checkpoint && ids.decoder_start[0] != *start))
      ids.decoder_start = {*start};
  }
  return ids;
}

TemplateTokens input_template(const SavedModel& saved, const Tokenizer& tokenizer) {
  const TokenRoles roles = tokenizer.roles();
  const Objective objective = saved.objective();
  if (predicts_in_place(objective) && roles.cls && roles.sep)
    return {{*roles.cls}, {*roles.sep}, true};
  if (saved.is_checkpoint && has_source(objective)) {
    return ends_source_with_eos(objective, roles) ? TemplateTokens{.end = {*roles.eos}}
                                                  : TemplateTokens();
  }
  const auto copy = [](std::span<const int32_t> ids) {
    return std::vector(ids.begin(), ids.end());
  };
  return {copy(tokenizer.prefix_ids()), copy(tokenizer.suffix_ids())};
}

void check_positions(const ModelConfig& settings, int64_t length, std::string_view request) {
  if (length <= settings.max_positions || settings.positions == nn::Positions::kRelative) return;
  if (settings.positions == nn::Positions::kLearned) {
    refuse("{} needs {} positions, but the model has learned only {}; ask for {} fewer", request,
           length, settings.max_positions, length - settings.max_positions);
  }
  note("warning: {} needs {} positions, and the model was built for {}", request, length,
       settings.max_positions);
}

std::unique_ptr<Engine> load_model(Device& device, Mesh& mesh, const SavedModel& saved, DType type,
                                   int64_t longest, const Layout& layout) {
  EngineSettings settings{
      .model = saved.config, .precision = type, .seq_length = longest, .layout = layout};
  // The compute weights are their own masters, which are loaded through the optimizer's tier.
  settings.layout.offload.optimizer = layout.offload.parameters;
  auto engine = std::make_unique<Engine>(device, mesh, settings, Purpose::kInference);
  if (OffloadStore* offload = engine->offload()) mesh.world.together([&] { offload->open(); });
  const Weights& weights = engine->weights();
  load_tensors(weights.memory(), saved.weights, weights.list(Holding::kHeld));
  return engine;
}

}  // namespace megalith
