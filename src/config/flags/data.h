// The flags that say what to train on.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "config/flags/noise.h"
#include "config/options/options.h"
#include "data/data_settings.h"

namespace megalith {

/// The flags' values as they were typed.
struct DataFlags {
  std::vector<std::string> paths;
  Path list;
  std::array<std::vector<std::string>, 3> split_paths;  ///< In the order of Split.
  std::optional<int64_t> seq_length;
  std::optional<int64_t> encoder_length;
  std::string split = "969,30,1";
  DataOrder order = DataOrder::kStream;
  bool is_cyclic = false;
  MegatronSettings megatron;
  EodRules eod_rules;
  NoiseFlags noise;
};

void add_data_flags(Options& options, DataFlags& flags);

/// Two of those, which `eval` takes too: --reset-position-ids and --reset-attention-mask.
void add_reset_flags(Options& options, EodRules& rules);

/// Checks the flags, and fills in the paths, the split, the order and the eod rules. job_data.h
/// adds the rest.
DataSettings to_data_settings(const DataFlags& flags);

/// Says which flags mean nothing for the final settings.
void report_idle_data_flags(const Options& options, const DataFlags& flags,
                            const DataSettings& data);

/// For planning far from the data: if a file is absent, says so and forgets them all.
void drop_absent_data(DataFlags& flags);

}  // namespace megalith
