// Plans as JSON, and that JSON as text for people. docs/guides/parallelism.md explains the keys.
#pragma once

#include <span>
#include <string>

#include "base/json.h"
#include "plan/plan.h"
#include "plan/search.h"
#include "train/job.h"

namespace megalith {

/// The number alone: "17,399" or "7.37".
std::string mebibytes(int64_t bytes);

Json plan_report(const Job& job, const Plan& plan, const Cluster& cluster,
                 std::span<const CorpusUse> corpora);
std::string plan_text(const Json& report);

/// There is at least one finding.
Json search_report(std::span<const Finding> findings, const Cluster& cluster);
std::string search_text(const Json& report);

}  // namespace megalith
