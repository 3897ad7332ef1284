// How to recognise the files in which an earlier run reported, for the rule of base/output.h.
#include "monitor/monitor_settings.h"

#include <algorithm>

#include "base/integers.h"

namespace megalith {
namespace {

/// Enough of a file to recognize its kind.
std::string_view head_of(std::string_view contents) { return contents.substr(0, 64 * kKiB); }

bool contains_text(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

/// Tolerates the partial line of a killed job, and the zeros that a crashed host leaves.
bool log_starts_with(std::string_view contents, std::string_view start) {
  const std::string_view text = contents.substr(0, std::min(start.size(), contents.find('\0')));
  if (text.empty()) return contents.find_first_not_of('\0') == std::string_view::npos;
  return start.starts_with(text);
}

bool is_metrics_file(std::string_view contents) {
  if (!log_starts_with(contents, R"({"iteration")") && !log_starts_with(contents, R"({"event")"))
    return false;
  // Other programs' logs have those two keys as well.
  const std::string_view head = head_of(contents);
  const auto own_keys = {R"("lm_loss")", R"("after_iteration")", R"("damaged_checkpoint")"};
  return !contains_text(head, "}") ||
         std::ranges::any_of(own_keys, [&](const char* word) { return contains_text(head, word); });
}

bool is_csv_log(std::string_view contents) { return log_starts_with(contents, "step,"); }

bool is_profile(std::string_view contents) {
  return contents.starts_with('{') && contains_text(head_of(contents), R"("first_update":)") &&
         contains_text(head_of(contents), R"("ops":)");
}

bool is_flops_profile(std::string_view contents) {
  // DeepSpeed's own has an empty line before the header.
  const std::string_view head = head_of(contents);
  const std::string_view heading = head.substr(0, head.find('\n', 1));
  return contains_text(heading, " Flops Profiler ---");
}

}  // namespace

const FileKind kMetricsFileKind{"a metrics file", is_metrics_file};
const FileKind kCsvLogKind{"a log of the CSV monitor", is_csv_log};
const FileKind kProfileKind{"a profile", is_profile};
const FileKind kFlopsProfileKind{"a FLOP profile", is_flops_profile};

}  // namespace megalith
