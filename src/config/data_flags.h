// The flags that say what to train on.
#pragma once

#include <string>
#include <vector>

#include "config/options.h"
#include "data/data_settings.h"

namespace megalith {

/// The flags' values as they were typed.
struct DataFlags {
  std::vector<std::string> paths;
  std::optional<int64_t> seq_length;
  std::string split = "969,30,1";
  std::string order = "stream";
  EodRules eod_rules;
};

void add_data_flags(Options& options, DataFlags& flags);

/// Checks the flags, and fills in the paths, the split and the eod rules. The seed, the sequence
/// length and what comes from the tokenizer are the caller's to add.
DataSettings to_data_settings(const DataFlags& flags);

}  // namespace megalith
