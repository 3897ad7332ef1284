// Megatron-LM's patterns of layers, which are Python lists of 0 and 1 joined by + and repeated by
// *: "[0,1,1]", "([0]*3+[1]*58)" or "([1]*3+[0])*12".
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace megalith {

/// An entry for each layer; or nothing if the text has no list, since each flag gives a bare number
/// a meaning of its own. Refusals name `flag`.
std::optional<std::vector<int64_t>> parse_layer_pattern(std::string_view flag,
                                                        std::string_view text, int64_t layers);

}  // namespace megalith
