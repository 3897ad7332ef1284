// The flags that name text files and say how to read them, shared by tokenizer and preprocess.
#pragma once

#include "config/options/options.h"
#include "text/corpus/corpus.h"

namespace megalith {

/// Adds a section of its own, in which --input is required.
void add_corpus_flags(Options& options, CorpusSettings& settings);

/// After parsing: expands the patterns of --input, and refuses flags that contradict each other.
void finish_corpus_flags(const Options& options, CorpusSettings& settings);

}  // namespace megalith
