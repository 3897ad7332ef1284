// Preprocessing for a corpus of many files: an output for each input, made by any number of
// processes, and a data list of them all. Beside each output lies a record of what it was made
// from, so a job that was stopped goes on with the files that it had not finished.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/share.h"
#include "text/corpus/preprocess.h"

namespace megalith {

/// The processes that share the files out.
struct Crew {
  Share own;

  /// Runs `work` on each, and gives all of them all the results in order, or the first failure.
  std::function<std::vector<std::string>(const std::function<std::string()>& work)> gather;
};

/// Every process calls it. The first writes the lists and gets a summary; the others get nothing.
std::string preprocess_each(const PreprocessSettings& settings, const Tokenizer& tokenizer,
                            const Crew& crew);

}  // namespace megalith
