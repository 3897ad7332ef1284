// The flags for the training data: token files, blends, splits and the sample order.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "config/flags/noise.h"
#include "config/flags/packing.h"
#include "config/options/options.h"
#include "data/data_settings.h"

namespace megalith {

/// The ways to give one split its own token files.
struct SplitFlags {
  std::vector<std::string> paths;
  std::vector<std::string> groups;
  Path file_of_groups;
};

struct DataFlags {
  std::vector<std::string> paths;
  Path list;
  std::array<SplitFlags, 3> splits;  ///< In the order of Split.
  std::optional<int64_t> seq_length;
  std::optional<int64_t> encoder_length;
  std::string split = "969,30,1";
  DataOrder order = DataOrder::kStream;
  bool is_cyclic = false;
  MegatronSettings megatron;
  EodRules eod_rules;
  PackingFlags packing;
  NoiseFlags noise;
};

void add_data_flags(Options& options, DataFlags& flags);

/// Adds --reset-position-ids and --reset-attention-mask, which `eval` also takes.
void add_reset_flags(Options& options, EodRules& rules);

/// Validates the flags and fills in the paths, split, order and EOD rules. config/job.h adds the
/// rest.
DataSettings to_data_settings(const DataFlags& flags);

/// Reports the flags that have no effect with the final settings.
void report_ignored_data_flags(const Options& options, const DataFlags& flags,
                               const DataSettings& data);

/// For `plan`: if any data file is missing, prints a note and clears all the paths.
void drop_absent_data(DataFlags& flags);

}  // namespace megalith
