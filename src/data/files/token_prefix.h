// From a path that the user gave as token data to the prefix of its two files.
#pragma once

#include "base/files.h"

namespace megalith {

/// `given` may be the prefix, or the name of either file. Refuses whatever else exists under that
/// name, such as text or ids without an index, with what it is and what to run.
Path find_token_prefix(const Path& given);

}  // namespace megalith
