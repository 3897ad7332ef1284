#include "train/scheduler_times.h"

#include <cstdint>
#include <sstream>

namespace megalith {
namespace {

/// In the lines "    name = value" of qstat -f.
std::string attribute(const std::string& report, const std::string& name) {
  const std::string label = " " + name + " = ";
  const size_t at = report.find(label);
  if (at == std::string::npos) return "";
  return report.substr(at + label.size(), report.find('\n', at) - at - label.size());
}

/// The job's own count of its time is brought up to date only every two minutes, so its start is
/// the better guide.
std::chrono::duration<double> time_used(const std::string& report) {
  std::tm start{};
  start.tm_isdst = -1;
  if (strptime(attribute(report, "stime").c_str(), "%a %b %d %T %Y", &start) != nullptr)
    return time_since(std::mktime(&start));
  return duration_in(attribute(report, "resources_used.walltime"))
      .value_or(std::chrono::seconds(0));
}

}  // namespace

std::optional<std::chrono::duration<double>> duration_in(const std::string& text) {
  constexpr int kMostFields = 4;
  std::istringstream fields(text);
  double days = 0;
  double seconds = 0;
  uint32_t number = 0;
  for (int field = 0; field < kMostFields && fields >> number; ++field) {
    const int next = fields.get();
    if (next == '-') {
      days = number;
      continue;
    }
    seconds = 60 * seconds + number;
    if (next != ':') return std::chrono::duration<double>(86400 * days + seconds);
  }
  return std::nullopt;
}

std::optional<std::chrono::duration<double>> time_left_in(const std::string& report) {
  const auto limit = duration_in(attribute(report, "Resource_List.walltime"));
  return limit ? std::optional(*limit - time_used(report)) : std::nullopt;
}

std::chrono::duration<double> time_since(std::time_t moment) {
  // The clock's own nanoseconds span only five centuries.
  const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
  return now - std::chrono::duration<double>(moment);
}

}  // namespace megalith
