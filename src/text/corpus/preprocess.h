// Text to token files: <output_prefix>_<key>_document.{bin,idx} for each key, or ..._sentence.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"
#include "base/share.h"
#include "text/corpus/corpus.h"
#include "text/corpus/counts.h"
#include "text/tokenizers/tokenizer.h"

namespace megalith {

struct PreprocessSettings {
  CorpusSettings corpus;
  Path output_prefix;
  int64_t workers = 1;
  bool append_eod = false;
  bool split_sentences = false;
  bool keep_newlines = false;
  bool special_names_are_text = false;
  bool allows_no_text = false;
  bool overwrites = false;  ///< Whether an output may replace a file of another kind or input.
  int64_t log_interval = 1'000'000;  ///< Documents between lines of progress on standard error.
};

/// The name of a key's token files, without the extension.
Path token_prefix(const PreprocessSettings& settings, const std::string& key);

/// Each string of a list, or each sentence, is one sequence. The tokenizer's special tokens and the
/// EOD token are added once around the whole document. A document without tokens stays empty.
PreprocessCounts preprocess(const PreprocessSettings& settings, const Tokenizer& tokenizer);

/// What preprocess() does for chats. It renders them with the tokenizer's chat template, and writes
/// a loss mask that selects the assistant's turns.
PreprocessCounts preprocess_chats(const PreprocessSettings& settings, const Tokenizer& tokenizer);

/// The processes among which the files are divided.
struct WorkerGroup {
  Share own;

  /// Runs `work` on each process and all-gathers the results, or throws the first failure on all.
  std::function<std::vector<std::string>(const std::function<std::string()>& work)> gather;
};

/// Preprocesses each input into its own token files (--per-file). Collective: rank 0 writes the
/// data lists and returns a summary, and the others return an empty string.
std::string preprocess_each(const PreprocessSettings& settings, const Tokenizer& tokenizer,
                            const WorkerGroup& workers);

/// Splits valid UTF-8 into sentences by a few rules; it is not NLTK's Punkt.
///
/// A sentence ends at a blank line; after 。！ or ？; and after . ! ? … or । if white space and
/// then no lower-case letter follow. Closing quotes and brackets stay with it. The full stop of an
/// initial, of a word like "e.g." and of a common English abbreviation ends nothing.
///
/// White space between sentences is dropped, unless `keep_newlines`: then a sentence keeps what
/// follows it up to the last line end.
std::vector<std::string_view> split_sentences(std::string_view text, bool keep_newlines);

}  // namespace megalith
