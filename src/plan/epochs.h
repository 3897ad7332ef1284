// How often a run reads each of its corpora.
#pragma once

#include <string>
#include <vector>

#include "data/data_settings.h"

namespace megalith {

struct CorpusUse {
  std::string path;
  int64_t tokens = 0;  ///< In its training split.
  double share = 0;    ///< Of the samples.
  double epochs = 0;
};

/// Over a whole run of this many samples. Opens and checks the files as training would.
std::vector<CorpusUse> corpus_uses(const DataSettings& settings, double samples);

}  // namespace megalith
