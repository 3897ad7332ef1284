// Checks speak of flags, even where the user wrote a key of a JSON file.
#pragma once

#include "base/error.h"
#include "config/options/options.h"

namespace megalith {

/// Runs `action`. If that refuses a flag which a file gave, the message gets the key as well.
template <class Action>
auto with_sources(const Options& options, const Action& action) {
  try {
    return action();
  } catch (const InputError& error) {
    throw InputError(options.with_sources(error.what()));
  }
}

}  // namespace megalith
