#include "hugging_face/generation_config.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/files.h"
#include "hugging_face/config_fields.h"

namespace megalith {
namespace {

constexpr std::string_view kSpecialIdKeys[] = {"bos_token_id", "eos_token_id", "pad_token_id",
                                               "decoder_start_token_id", "forced_bos_token_id"};

constexpr std::string_view kSamplingKeys[] = {"bad_words_ids",
                                              "begin_suppress_tokens",
                                              "diversity_penalty",
                                              "do_sample",
                                              "early_stopping",
                                              "encoder_no_repeat_ngram_size",
                                              "encoder_repetition_penalty",
                                              "epsilon_cutoff",
                                              "eta_cutoff",
                                              "exponential_decay_length_penalty",
                                              "forced_eos_token_id",
                                              "length_penalty",
                                              "max_length",
                                              "max_new_tokens",
                                              "min_length",
                                              "min_new_tokens",
                                              "min_p",
                                              "no_repeat_ngram_size",
                                              "num_beam_groups",
                                              "num_beams",
                                              "num_return_sequences",
                                              "output_scores",
                                              "remove_invalid_values",
                                              "repetition_penalty",
                                              "return_dict_in_generate",
                                              "suppress_tokens",
                                              "temperature",
                                              "top_k",
                                              "top_p",
                                              "typical_p"};

bool is_special_id_key(std::string_view key) { return std::ranges::count(kSpecialIdKeys, key) > 0; }

Json read_json_object(const Path& path) {
  Json object = parse_json(read_settings_file(path), path.string());
  if (!object.is_object()) refuse("{} must hold a JSON object", path.string());
  return object;
}

}  // namespace

bool is_generation_key(std::string_view key) {
  return is_special_id_key(key) || std::ranges::count(kSamplingKeys, key) > 0;
}

Json read_generation_config(const Path& folder) {
  const Path path = folder / kGenerationConfigFile;
  const bool has_file = is_present(path);
  Json generation = has_file ? read_json_object(path) : Json::object();
  // These say how the file was made, which is no longer true of ours.
  for (const char* key : {"_from_model_config", "_commit_hash", "transformers_version"})
    generation.erase(key);
  Json model = read_json_object(folder / kModelConfigFile);
  if (model["force_bos_token_to_be_generated"] == true && model["forced_bos_token_id"].is_null())
    model["forced_bos_token_id"] = model.value("bos_token_id", Json());
  for (const auto& [key, value] : model.items()) {
    const bool is_wanted = has_file ? is_special_id_key(key) : is_generation_key(key);
    if (is_wanted && !value.is_null() && generation[key].is_null()) generation[key] = value;
  }
  return generation;
}

SpecialTokenIds special_ids_in(const Json& generation_config, int64_t vocabulary) {
  const ConfigFields fields(generation_config);
  const auto first_id = [&](const char* key) {
    const std::vector<int32_t> ids = fields.ids(key, vocabulary);
    return ids.empty() ? std::nullopt : std::optional(ids.front());
  };
  SpecialTokenIds special_ids{.bos = first_id("bos_token_id"),
                              .eods = fields.ids("eos_token_id", vocabulary),
                              .pad = first_id("pad_token_id")};
  for (const char* key : {"decoder_start_token_id", "forced_bos_token_id"}) {
    const std::optional<int32_t> id = first_id(key);
    if (!id) break;
    special_ids.decoder_start.push_back(*id);
  }
  return special_ids;
}

void set_special_ids(Json& config, const SpecialTokenIds& special_ids) {
  // Null rather than absent, which would mean the ids of the published models.
  config["bos_token_id"] = special_ids.bos ? Json(*special_ids.bos) : Json();
  config["pad_token_id"] = special_ids.pad ? Json(*special_ids.pad) : Json();
  config["eos_token_id"] = special_ids.eods.empty() ? Json() : Json(special_ids.eods);
  if (special_ids.eods.size() == 1) config["eos_token_id"] = special_ids.eods[0];
  if (special_ids.decoder_start.empty()) return;
  config["decoder_start_token_id"] = special_ids.decoder_start[0];
  const Json forced_end = config.value("forced_eos_token_id", Json());
  if (forced_end.is_number() && std::ranges::count(special_ids.eods, forced_end.get<double>()) == 0)
    config.erase("forced_eos_token_id");
  config.erase("forced_bos_token_id");
  if (special_ids.decoder_start.size() > 1)
    config["forced_bos_token_id"] = special_ids.decoder_start[1];
}

}  // namespace megalith
