// The report: one HTML page that holds its style, its script and its data, and loads nothing.
// Its parts are the files of page/, which the build embeds.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/files.h"
#include "base/json.h"
#include "report/history.h"

namespace megalith {

/// The tables `steps`, `validations`, `final_draws`, `tests` and `corpora`, the latest `restarts`,
/// and a `summary` of all readings. A table has at most `max_points` rows, and the corpora share
/// that many.
Json digest_of(const History& history, int64_t max_points);

/// `runs` is a list of digests from digest_of(), each with a `name`. Whatever text they hold is
/// shown as text.
std::string report_page(const Json& runs);

/// As much of each path's end as tells it from the others: `a/metrics.jsonl` and `b/long.jsonl` are
/// "a" and "long". A file called `usual_name` goes by its folder.
std::vector<std::string> names_from_paths(const std::vector<Path>& files, const Path& usual_name);

/// Puts " (2)", " (3)" and so on after a name that comes again.
std::vector<std::string> distinct_names(const std::vector<std::string>& names);

}  // namespace megalith
