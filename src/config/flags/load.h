// The flag with which eval, generate and export name their model.
#pragma once

#include "config/options/options.h"

namespace megalith {

inline void add_load_flag(Options& options, Path& folder) {
  options.add("--load", folder, "A --save folder, one checkpoint in it, or a Hugging Face folder.");
  options.require({"--load"});
}

}  // namespace megalith
