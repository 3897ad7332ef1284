// Megatron-DeepSpeed's data lists, BigScience's weighted split paths, and the data flags of a run
// that was converted from Megatron-DeepSpeed.
#pragma once

#include <vector>

#include "base/json.h"
#include "checkpoint/checkpoint.h"
#include "config/flags/data.h"
#include "config/options/options.h"
#include "data/data_settings.h"
#include "models/model_config.h"

namespace megalith {

/// For blend weights and split proportions. The upper limit keeps sums finite.
inline constexpr Range kProportion{.least = 0, .most = 1e30};

/// Reads a --data-file-list, whose lines are `weight prefix` or `weight prefix corpus`. A field
/// with spaces goes in double quotes, and `#` starts a comment. Errors give the line number.
std::vector<WeightedPath> read_data_list(const Path& file);

/// BigScience's groups, each "NAME: WEIGHT START:END PREFIX, ...". Errors name `place`.
std::vector<WeightedPath> parse_split_groups(const std::string& place,
                                             const std::vector<std::string>& groups, Split split);

/// The groups in a file that has each in double quotes.
std::vector<std::string> read_split_groups(const std::string& flag, const Path& file);

/// A key of a converted checkpoint's `training`. Such a checkpoint has no digest of the token
/// files, so the job that resumes it is checked against these flags instead.
inline constexpr const char* kConvertedDataKey = "converted_data";

/// The settings that determined the old run's training samples. It opens no token file.
Json describe_converted_data(const Options& options, DataFlags flags, const ModelConfig& model);

/// Refuses settings that give different training samples from the old run's, unless
/// --allow-data-reorder is given. Token files are compared by name, so they may have moved.
void require_converted_data(const Checkpoint& resumed, const DataSettings& data);

}  // namespace megalith
