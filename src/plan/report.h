// The output of `plan`. A report is built as JSON, and its text is made from that.
#pragma once

#include <span>
#include <string>

#include "base/json.h"
#include "plan/plan.h"
#include "plan/search.h"

namespace megalith {

/// Formats bytes as MiB without the unit: "17,399" or "7.37".
std::string mebibytes(int64_t bytes);

Json plan_report(const Job& job, const Plan& plan, const Cluster& cluster,
                 std::span<const CorpusUse> corpora);
std::string plan_text(const Json& report);

/// `results` must not be empty.
Json search_report(std::span<const SearchResult> results, const Cluster& cluster);
std::string search_text(const Json& report);

}  // namespace megalith
