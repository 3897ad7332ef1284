// Megatron's model flags, as an adapter onto the models' field tables. Most flags set one field,
// and come straight from those tables. This adds the ones that do not, and Megatron's derived
// defaults.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "config/megatron/expert_flags.h"
#include "config/megatron/position_flags.h"
#include "config/options/options.h"
#include "models/model_config.h"

namespace megalith {

/// The flags' values as they were typed.
struct ModelFlags {
  /// A flag of a field table uses the member of its kind.
  struct Typed {
    bool is_on = false;
    std::optional<int64_t> integer;
    std::optional<double> number;
    SettingValue choice;
    std::string pattern;
  };

  std::string family;
  std::string form;
  std::map<std::string, Typed> of_fields;  ///< By flag.

  std::optional<int64_t> encoder_layers;
  PositionFlags positions;
  bool openai_gelu = false;
  bool unfused_gelu = false;
  ExpertFlags experts;
};

void add_model_flags(Options& options, ModelFlags& flags);

/// Says which of the flags have no effect on this model.
void report_ignored_model_flags(const Options& options, const ModelFlags& flags,
                                const ModelConfig& model);

/// The flags that describe the model. The source is "default" or "derived".
std::vector<Setting> model_settings(const ModelConfig& model);

/// What the samples depend on, which needs no flag for the model's size. `saved` is the model that
/// the run starts from, if any.
ModelTask task_of(const ModelFlags& flags, const ModelConfig* saved);

/// A model from the flags alone, with Megatron's defaults.
ModelConfigPtr new_model(const ModelFlags& flags, int64_t vocabulary, int64_t seq_length);

/// A model that has no weights yet, with the flags of muP.
ModelConfigPtr with_mup_flags(const ModelFlags& flags, const ModelConfig& described);

/// A saved model, with the flags that may change it. Refuses any other flag that contradicts it,
/// naming `source`.
ModelConfigPtr continued_model(const Options& options, const ModelFlags& flags,
                               const ModelConfig& saved, std::string_view source);

}  // namespace megalith
