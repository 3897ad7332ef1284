#include "report/report.h"

#include <fmt/format.h>

#include "embedded/axes.js.h"
#include "embedded/chart.js.h"
#include "embedded/curve.js.h"
#include "embedded/download.js.h"
#include "embedded/elements.js.h"
#include "embedded/page.css.h"
#include "embedded/page.html.h"
#include "embedded/page.js.h"
#include "embedded/tooltip.js.h"
#include "text/utf8.h"

namespace megalith {

std::string report_page(const Json& runs) {
  // Only a "<" can end a script element or change how it is read, and JSON has it only in strings.
  const std::string data = replace_all(to_json_line(runs), "<", "\\u003c");
  const std::string script = std::string(kAxesScript) + kCurveScript + kElementsScript +
                             kTooltipScript + kDownloadScript + kChartScript + kPageScript;
  return fmt::format(fmt::runtime(kPageHtml), fmt::arg("style", kPageStyle), fmt::arg("data", data),
                     fmt::arg("script", script));
}

}  // namespace megalith
