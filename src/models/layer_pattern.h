// Megatron-LM's patterns of layers, which are Python lists of 0 and 1 joined by + and repeated by
// *: "[0,1,1]", "([0]*3+[1]*58)" or "([1]*3+[0])*12".
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace megalith {

/// An entry for each layer; or nothing if the text has no list, since each flag gives a bare number
/// a meaning of its own. Refusals name `flag`.
std::optional<std::vector<int64_t>> parse_layer_pattern(std::string_view flag,
                                                        std::string_view text, int64_t layers);

/// The indices of the layers whose entry is `mark`; or, for a bare number, of those whose own
/// number, from 1, is a multiple of it.
std::vector<int64_t> layers_in_pattern(std::string_view flag, std::string_view text, int64_t layers,
                                       int64_t mark);

/// The pattern that gives these indices.
std::string layer_pattern_of(const std::vector<int64_t>& indices, int64_t layers, int64_t mark);

}  // namespace megalith
