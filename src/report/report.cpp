#include "report/report.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <span>

#include "embedded/axes.js.h"
#include "embedded/chart.js.h"
#include "embedded/curve.js.h"
#include "embedded/download.js.h"
#include "embedded/elements.js.h"
#include "embedded/heat_map.js.h"
#include "embedded/page.css.h"
#include "embedded/page.html.h"
#include "embedded/page.js.h"
#include "embedded/plot.js.h"
#include "embedded/tables.js.h"
#include "embedded/tooltip.js.h"
#include "text/utf8.h"

namespace megalith {
namespace {

using PathParts = std::vector<std::string>;

PathParts name_parts(const Path& file, const Path& usual_name) {
  Path path = std::filesystem::absolute(file).lexically_normal();
  if (path.filename() == usual_name) {
    path = path.parent_path();
  } else if (path.extension() == usual_name.extension()) {
    path.replace_extension();
  }
  path = path.relative_path();
  if (path.empty()) return {usual_name.stem()};
  return {path.begin(), path.end()};
}

std::string last_parts(std::span<const std::string> parts, size_t count) {
  return fmt::to_string(fmt::join(parts.last(std::min(count, parts.size())), "/"));
}

}  // namespace

std::string report_page(const Json& runs) {
  // Only a "<" can end a script element or change how it is read, and JSON has it only in strings.
  const std::string data = replace_all(to_json_line(runs), "<", "\\u003c");
  const std::string script = std::string(kAxesScript) + kCurveScript + kElementsScript +
                             kTooltipScript + kDownloadScript + kPlotScript + kChartScript +
                             kHeatMapScript + kTablesScript + kPageScript;
  return fmt::format(fmt::runtime(kPageHtml), fmt::arg("style", kPageStyle), fmt::arg("data", data),
                     fmt::arg("script", script));
}

std::vector<std::string> names_from_paths(const std::vector<Path>& files, const Path& usual_name) {
  std::vector<PathParts> paths(files.size());
  std::ranges::transform(files, paths.begin(),
                         [&](const Path& file) { return name_parts(file, usual_name); });
  std::vector<std::string> names;
  for (const PathParts& path : paths) {
    size_t count = 1;
    for (const PathParts& other : paths) {
      while (other != path && last_parts(other, count) == last_parts(path, count)) ++count;
    }
    names.push_back(last_parts(path, count));
  }
  return distinct_names(names);
}

std::vector<std::string> distinct_names(const std::vector<std::string>& names) {
  std::vector<std::string> distinct;
  for (const std::string& bytes : names) {
    const std::string name = repair_utf8(bytes);
    std::string numbered = name;
    for (int number = 2; std::ranges::count(distinct, numbered) > 0; ++number) {
      numbered = fmt::format("{} ({})", name, number);
    }
    distinct.push_back(numbered);
  }
  return distinct;
}

}  // namespace megalith
