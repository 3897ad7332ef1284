// Ranks that were started differently would hang, or train nonsense. This refuses them.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "comm/world.h"

namespace megalith {

/// Values by the names that users know them by.
using Facts = std::map<std::string, std::string>;

/// All ranks refuse unless all have the same facts, naming the first rank that differs and in what.
/// `subject` is a word such as "settings". Ranks that agree exchange only a checksum.
void require_same(World& world, std::string_view subject, const Facts& facts);

}  // namespace megalith
