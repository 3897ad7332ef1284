// DeepSpeed's JSON: which flag each key stands for, and which keys mean nothing here.
#pragma once

#include "config/options/options.h"

namespace megalith {

/// The flags' values as they were typed.
struct DeepSpeedFlags {
  bool is_enabled = false;
  Path config;
};

/// The table's parse() then also reads the file, and gives the other flags its values.
void add_deepspeed_config_flags(Options& options, DeepSpeedFlags& flags);

}  // namespace megalith
