// The file of --data-file-list: lines of `weight prefix`, or of `weight prefix corpus`.
#pragma once

#include <vector>

#include "config/options/options.h"
#include "data/data_settings.h"

namespace megalith {

/// Of a weight or a share. The upper limit keeps sums finite.
inline constexpr Range kShareRange{.least = 0, .most = 1e30};

/// Takes the file as any editor saves it. A field that holds a space stands in double quotes, and
/// `#` begins a comment. Refuses a broken line by its number.
std::vector<WeightedPath> read_data_list(const Path& file);

}  // namespace megalith
