// A job's effective settings as text, and the file in --save that keeps them.
#pragma once

#include <string>
#include <vector>

#include "base/files.h"
#include "base/setting.h"

namespace megalith {

inline constexpr const char* kSettingsFileName = "settings.txt";

/// One line for each setting that is set, with its source, between Megatron's two rows of dashes.
std::string settings_text(const std::vector<Setting>& settings);

/// Replaces only an earlier job's file. A failure is a warning, since checkpoints hold the same.
void write_settings_file(const Path& save_folder, const std::vector<Setting>& settings);

}  // namespace megalith
