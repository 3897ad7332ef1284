// The data flags of a run that was converted from Megatron-DeepSpeed. Its checkpoint has no digest
// of the token files, so the job that resumes it is checked against these instead.
#pragma once

#include "base/json.h"
#include "checkpoint/checkpoint.h"
#include "config/flags/data.h"
#include "models/model_settings.h"

namespace megalith {

/// In a checkpoint's `training`. Only a conversion has it.
inline constexpr const char* kConvertedDataKey = "converted_data";

/// What the old run's training samples depended on. It opens no token file.
Json describe_converted_data(const Options& options, DataFlags flags, const ModelSettings& model);

/// Refuses settings that give other training samples than the old run's, unless they allow that.
/// Token files count by their names, so they may have moved.
void require_converted_data(const Checkpoint& resumed, const DataSettings& data);

}  // namespace megalith
