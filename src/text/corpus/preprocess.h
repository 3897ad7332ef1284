// Text to token files: <output_prefix>_<key>_document.{bin,idx} for each key, or ..._sentence.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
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

/// Each string of a list, or each sentence, is one sequence. The tokenizer's marks and the end
/// token go around a whole document, once; a document without tokens stays empty.
PreprocessCounts preprocess(const PreprocessSettings& settings, const Tokenizer& tokenizer);

/// The processes that share the files out.
struct WorkerGroup {
  Share own;

  /// Runs `work` on each, and gives all of them all the results in order, or the first failure.
  std::function<std::vector<std::string>(const std::function<std::string()>& work)> gather;
};

/// Every process calls it. The first writes the lists and gets a summary; the others get nothing.
std::string preprocess_each(const PreprocessSettings& settings, const Tokenizer& tokenizer,
                            const WorkerGroup& workers);

}  // namespace megalith
