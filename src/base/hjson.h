// Settings files that people write by hand: JSON, with the liberties of Hjson that DeepSpeed takes.
//
// Those are comments (#, // and /* */), trailing commas, a line end in place of a comma, single
// quotes or none, and no braces around the whole. Of two equal keys the last counts.
#pragma once

#include <string_view>

#include "base/json.h"

namespace megalith {

/// Refuses broken or absurdly nested text, naming `source` and the line. The result is an object.
Json parse_hjson(std::string_view text, std::string_view source);

}  // namespace megalith
