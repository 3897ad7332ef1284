// Megatron-DeepSpeed's data lists, and the data flags of a run that was converted from it.
#pragma once

#include <vector>

#include "base/json.h"
#include "checkpoint/checkpoint.h"
#include "config/flags/data.h"
#include "config/options/options.h"
#include "data/data_settings.h"
#include "models/model_settings.h"

namespace megalith {

/// Of a weight or a share. The upper limit keeps sums finite.
inline constexpr Range kShareRange{.least = 0, .most = 1e30};

/// Takes the file as any editor saves it. A field that holds a space stands in double quotes, and
/// `#` begins a comment. Refuses a broken line by its number.
std::vector<WeightedPath> read_data_list(const Path& file);

/// In a checkpoint's `training`. Only a conversion has it.
inline constexpr const char* kConvertedDataKey = "converted_data";

/// What the old run's training samples depended on. It opens no token file.
Json describe_converted_data(const Options& options, DataFlags flags, const ModelSettings& model);

/// Refuses settings that give other training samples than the old run's, unless they allow that.
/// Token files count by their names, so they may have moved.
void require_converted_data(const Checkpoint& resumed, const DataSettings& data);

}  // namespace megalith
