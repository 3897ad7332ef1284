// What a run starts from (nothing, saved weights, or a checkpoint to resume), and the tokenizer and
// vocabulary that follow from it.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "checkpoint/save_folder.h"
#include "config/options/options.h"
#include "infer/saved_model.h"
#include "train/progress.h"

namespace megalith {

/// The flags' values as they were typed.
struct OriginFlags {
  Path save;
  Path load;
  Path init_from;
  Path model_config;
  std::string load_tag;
  bool resumes = false;
  bool finetune = false;
  bool drops_optimizer = false;
  bool resets_iteration = false;
  bool needs_checkpoint = false;
  TokenizerSettings tokenizer;
  std::optional<int64_t> padded_vocabulary;
  bool verifies = true;  ///< Whether a run that resumes looks for damage, which can take minutes.

  bool names_model() const {
    return resumes || !load.empty() || !init_from.empty() || !model_config.empty();
  }
};

struct Origin {
  std::optional<SavedModel> model;
  std::optional<SavedModel> architecture;      ///< Of a new model, from --model-config.
  std::optional<Checkpoint> resumed;           ///< The model's checkpoint, if its run resumes.
  std::optional<Checkpoint> optimizer;         ///< The same, if its optimizer is loaded.
  Progress progress;                           ///< Zero, except for the counters that resume.
  std::shared_ptr<const Tokenizer> tokenizer;  ///< Optional.
  int64_t vocabulary = 0;
  std::vector<Damage> damage;  ///< Of the newer checkpoints that were skipped.

  /// Whichever of the two describes the model; null if only the flags do.
  const SavedModel* described() const {
    return model ? &*model : architecture ? &*architecture : nullptr;
  }
};

void add_origin_flags(Options& options, OriginFlags& flags);

/// A checkpoint under --load comes first, then --init-from or --model-config. A --load without a
/// checkpoint is refused unless it is the --save folder, so that one command line can start a run
/// and resume it. A run that resumes skips damaged checkpoints, unless it names one.
Origin find_origin(World& world, const OriginFlags& flags);

/// Reports the flags that have no effect with this origin.
void report_ignored_origin_flags(const Options& options, const Origin& origin);

/// Refuses a --save folder that holds checkpoints which this run does not continue.
void protect_saved_work(const OriginFlags& flags, const Origin& origin);

}  // namespace megalith
