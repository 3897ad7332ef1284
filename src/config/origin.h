// What a run starts from (nothing, saved weights, or a checkpoint to resume), and the tokenizer and
// vocabulary that follow from it.
#pragma once

#include <memory>
#include <optional>

#include "checkpoint/checkpoint.h"
#include "config/options.h"
#include "infer/saved_model.h"

namespace megalith {

/// The flags' values as they were typed.
struct OriginFlags {
  Path save;
  Path load;
  Path init_from;
  bool finetune = false;
  TokenizerSettings tokenizer;
};

struct Origin {
  std::optional<SavedModel> model;
  std::optional<Checkpoint> resumed;           ///< The model's own checkpoint, if its run goes on.
  std::shared_ptr<const Tokenizer> tokenizer;  ///< Optional.
  int64_t vocabulary = 0;
};

/// A checkpoint under --load comes first, then --init-from. A --load without a checkpoint is
/// refused unless it is the --save folder, so that one command line can start a run and resume it.
Origin find_origin(World& world, const OriginFlags& flags);

/// Refuses a --save folder that holds checkpoints which this run does not continue.
void protect_saved_work(const OriginFlags& flags, const Origin& origin);

}  // namespace megalith
