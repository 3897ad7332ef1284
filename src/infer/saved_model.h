// A trained model on disk: a --save folder, one checkpoint in it, or a Hugging Face folder.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string_view>

#include "checkpoint/tensor_source.h"
#include "comm/world.h"
#include "engine/engine.h"
#include "hugging_face/generation_config.h"
#include "models/model_config.h"
#include "text/tokenizers/tokenizer.h"
#include "text/tokenizers/tokenizer_export.h"

namespace megalith {

struct SavedModel {
  Path folder;  ///< Of the checkpoint itself, if a --save folder was named.
  ModelConfigPtr config;
  TensorSource weights;

  /// Gives null if the model has no tokenizer, and refuses one that is damaged or not supported.
  std::function<std::unique_ptr<Tokenizer>()> load_tokenizer;

  /// Of the Hugging Face folder, or of the one that the checkpoint's run started from. Else null.
  std::shared_ptr<const Json> generation_config;
  SpecialTokenIds special_ids;  ///< Those that the generation config names.

  /// The sequence length of training, which only a checkpoint knows.
  std::optional<int64_t> seq_length;

  bool is_checkpoint = false;

  Objective objective() const { return config->task().objective; }
};

class Checkpoint;

SavedModel open_checkpoint(World& world, const Checkpoint& checkpoint);

/// `path` may also be the name of a model in the local Hugging Face cache. Refuses one that holds
/// no model, in the name of `flag`.
SavedModel open_model(World& world, const Path& path, std::string_view flag = "--load");

/// Puts a checkpoint's running average in place of its trained weights. Refuses a model without
/// one.
void use_ema(World& world, SavedModel& saved);

/// A model without weights, from a config.json, its folder or a name in that cache. If it
/// `takes_tokenizer`, it has the tokenizer and the generation config of such a folder.
SavedModel open_architecture(const Path& path, bool takes_tokenizer);

/// The model's tokenizer; null if it has none, or, with a warning, if that is not supported.
std::unique_ptr<Tokenizer> supported_tokenizer(const SavedModel& saved);

/// The tokenizer that the flags name, which must fit the model, or else the model's own, if any.
/// Flags that bring no chat templates keep the model's.
std::unique_ptr<Tokenizer> choose_tokenizer(const SavedModel& saved,
                                            const TokenizerSettings& flags);

/// The special tokens that came with the model, or else those of the tokenizer, which may be null.
/// A checkpoint was trained with its tokenizer's, so that end token is added, and that decoder
/// start takes precedence.
SpecialTokenIds special_token_ids(const SavedModel& saved, const Tokenizer* tokenizer);

/// The special tokens before and after the model's input text in training. Where they are not
/// known, they are those that the tokenizer adds.
TemplateTokens input_template(const SavedModel& saved, const Tokenizer& tokenizer);

/// Refuses `length` positions if the model's learned table has fewer, and warns if another kind of
/// model was built for fewer. `request` says in the user's words what asks for them.
void check_positions(const ModelConfig& settings, int64_t length, std::string_view request);

/// LongRoPE has other frequencies for a long sequence, which therefore needs a model of its own.
inline bool needs_long_rope(const ModelConfig& model, int64_t positions) {
  const LongRopeScaling& longrope = model.attention.rotary.longrope;
  return longrope.any() && positions > longrope.original_positions;
}

/// The model with its weights in `type`, for inference at positions below `longest`. All ranks of
/// the mesh call it.
std::unique_ptr<Engine> load_model(Device& device, Mesh& mesh, const SavedModel& saved, DType type,
                                   int64_t longest, const Layout& layout = {});

}  // namespace megalith
