// The report: a self-contained HTML page with its style, scripts and data. Its sources are the
// files in page/, which the build embeds.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/files.h"
#include "base/json.h"
#include "report/history.h"

namespace megalith {

/// The tables `steps`, `validations`, `final_draws`, `tests`, `corpora`, `scores` and `layers`, the
/// latest restarts as `seams`, the latest `diagnoses`, and a `summary` of all readings. A table has
/// at most `max_points` rows. The corpora share that many, and so do the scores.
Json digest_of(const History& history, int64_t max_points);

/// To each digest whose metrics file lies in its --save folder, adds the `settings` in which it
/// differs from another. A run that resumed another's checkpoint also gets a `branch`.
void add_settings_and_parents(Json& runs, const std::vector<Path>& metrics_files);

/// `runs` is a list of digests from digest_of(), each with a `name`. Whatever text they hold is
/// shown as text.
std::string report_page(const Json& runs);

/// Names each run by the shortest suffix of its path that is unique: `a/metrics.jsonl` and
/// `b/long.jsonl` are "a" and "long". A file called `usual_name` is named after its folder.
std::vector<std::string> names_from_paths(const std::vector<Path>& files, const Path& usual_name);

/// Appends " (2)", " (3)" and so on to repeated names.
std::vector<std::string> distinct_names(const std::vector<std::string>& names);

}  // namespace megalith
