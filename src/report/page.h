// The report: one HTML page that holds its style, its script and its data, and loads nothing.
// Its parts are the files of page/, which the build embeds.
#pragma once

#include <string>

#include "base/json.h"

namespace megalith {

/// `runs` is a list of digests (report/digest.h), each with a `name`. Whatever text they hold is
/// shown as text.
std::string report_page(const Json& runs);

}  // namespace megalith
