// generation_config.json: a model's stop tokens and sampling defaults. It is kept whole, also in
// checkpoints, so that what came in with a model goes out with it.
#pragma once

#include <optional>
#include <vector>

#include "base/json.h"

namespace megalith {

inline constexpr const char* kGenerationConfigFile = "generation_config.json";

/// The ids that begin and end a document. Chat models have several that end one.
struct SpecialTokenIds {
  std::optional<int32_t> bos;
  std::vector<int32_t> eods;
  std::optional<int32_t> pad;
  std::vector<int32_t> decoder_start;  ///< For T5 and BART: one token, and perhaps a forced second.
};

/// Whether the key is a setting of generation, which old models have in config.json.
bool is_generation_key(std::string_view key);

/// A folder's generation_config.json, with the special ids that only its config.json names. Without
/// that file, all of config.json's settings of generation.
Json read_generation_config(const Path& folder);

/// Leaves out any id that is not below `vocabulary`.
SpecialTokenIds special_ids_in(const Json& generation_config, int64_t vocabulary);

/// Writes the ids into config.json or generation_config.json.
void set_special_ids(Json& config, const SpecialTokenIds& special_ids);

}  // namespace megalith
