// What the sinks learn as a job begins.
#pragma once

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "base/files.h"
#include "base/setting.h"
#include "monitor/records.h"

namespace megalith {

struct RunStart {
  Moment moment;
  bool trains = true;  ///< And so replaces what earlier jobs reported after that moment.
  std::vector<Setting> settings;
  Path save_folder;     ///< Empty for none.
  Path resumed_folder;  ///< The --save folder of the job that this one continues, if any.
  std::vector<std::pair<Path, std::string>> damage;  ///< What it has passed over, and why.
};

/// Megatron's name for a flag's value: "num_layers" for "--num-layers".
inline std::string argument_name(std::string flag) {
  flag.erase(0, flag.find_first_not_of('-'));
  std::ranges::replace(flag, '-', '_');
  return flag;
}

}  // namespace megalith
