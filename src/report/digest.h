// A run's history as the JSON that the page draws, of a size that does not grow with the run.
//
// Each list of readings becomes a table: equal columns with a row for each point. A point is one
// reading, or several in a row if there are too many. The table has
//   iteration, consumed_tokens  those of the point's last reading
//   first, count, skipped       its first iteration, its readings, and how many were skipped
//   curves                      for each metric that is there: mean, low, high, and peak_at, the
//                               iteration of the highest value, so that no spike is lost
// Where each point is one reading, `first`, `count`, `low`, `high` and `peak_at` are left out.
#pragma once

#include <cstdint>

#include "base/json.h"
#include "report/history.h"

namespace megalith {

/// The tables `steps`, `validations`, `final_draws`, `tests` and `corpora`, the latest `seams`, and
/// a `summary` of all readings. A table has at most `most_points` rows, and the corpora share that
/// many.
Json digest_of(const History& history, int64_t most_points);

}  // namespace megalith
