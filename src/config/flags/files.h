// The flags that name a command's files: input text, the tokenizer, the model to load, and outputs.
#pragma once

#include "config/options/options.h"
#include "text/corpus/corpus.h"
#include "text/tokenizers/tokenizer.h"

namespace megalith {

/// Adds the Input section, in which --input is required.
void add_corpus_flags(Options& options, CorpusSettings& settings);

/// After parsing: expands the patterns of --input, and refuses flags that contradict each other.
void finish_corpus_flags(const Options& options, CorpusSettings& settings);

/// Adds the Tokenizer section. load_tokenizer() validates the combination of flags.
void add_tokenizer_flags(Options& options, TokenizerSettings& settings);

/// The required --load of eval, generate and export, with its --load-tag.
void add_load_flag(Options& options, Path& folder);

inline constexpr const char* kLoadTagHelp =
    "The checkpoint to take in place of the latest: global_step200, iter_0000200 or 200.";

/// If the flag is given, parse() replaces `folder` by that checkpoint in it.
void add_load_tag_flag(Options& options, Path& folder);

/// A tag is global_step200, global_step200_universal, iter_0000200 or 200.
Path tagged_checkpoint(const Path& save, const std::string& tag);

/// Adds --use-ema, which asks for use_ema().
void add_ema_flag(Options& options, bool& uses_ema);

void add_overwrite_flag(Options& options, bool& overwrites);

}  // namespace megalith
