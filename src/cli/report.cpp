// megalith report: plots runs from their metrics files, on one page.
#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>

#include "base/output.h"
#include "cli/commands.h"
#include "config/flags/files.h"
#include "monitor/monitor_settings.h"
#include "report/report.h"

namespace megalith::cli {
namespace {

Path metrics_file_of(const Path& input) {
  std::error_code ignored;
  if (!std::filesystem::is_directory(input, ignored)) return input;
  if (!is_present(input / kMetricsFileName)) {
    refuse("{} holds no {}; give a --save folder or a metrics file", input.string(),
           kMetricsFileName);
  }
  return input / kMetricsFileName;
}

bool is_report(std::string_view page) {
  return page.starts_with("<!doctype html>") &&
         page.substr(0, 4096).find("<title>Megalith report</title>") != std::string_view::npos;
}

/// More points than a screen has pixels, unless there are so many runs that the page would be
/// large.
int64_t default_points(int64_t runs) { return std::clamp<int64_t>(32768 / runs, 512, 4096); }

Json digest_of_file(const Path& file, int64_t most_points) {
  LineReader lines(file);
  const History history = read_history(lines, input_name(file));
  if (history.steps.empty()) note("{} has no iterations yet", input_name(file));
  return digest_of(history, most_points);
}

}  // namespace

void run_report(Arguments arguments) {
  Options options("report",
                  "Plots runs from their metrics files, as one HTML page that opens offline. The "
                  "runs may still be in progress.",
                  "megalith report baseline/ wider/metrics.jsonl --output report.html");
  std::vector<std::string> inputs;
  std::vector<std::string> names;
  Path output;
  bool overwrites = false;
  std::optional<int64_t> most_points;
  options.add("--input", inputs,
              "A metrics file or --save folder for each run. The paths may also be given without "
              "the flag.");
  options.take_positional("--input");
  options.add("--output", output, "The page to write. An earlier report there is replaced.");
  add_overwrite_flag(options, overwrites);
  options.require({"--output"});
  options.add("--names", names, "A name for each run. Default: the end of its path.");
  options.add("--max-points", most_points, kPositive,
              "Longer curves are downsampled to this many bins, each with its mean, minimum and "
              "maximum. Default: 4096, and fewer for more than 8 runs.");
  options.parse(arguments);
  if (inputs.empty()) refuse("report needs a metrics file or a --save folder");
  if (!names.empty() && names.size() != inputs.size()) {
    refuse("--names needs one name for each run: it has {} for {}", names.size(), inputs.size());
  }

  std::vector<Path> files(inputs.size());
  std::ranges::transform(inputs, files.begin(), metrics_file_of);
  const Path page =
      claim_output({"--output", output, overwrites, files}, FileKind{"a report", is_report});
  Json runs;
  for (const Path& file : files) {
    runs.push_back(digest_of_file(file, most_points.value_or(default_points(std::ssize(files)))));
  }
  names = names.empty() ? names_from_paths(files, kMetricsFileName) : distinct_names(names);
  for (size_t run = 0; run < names.size(); ++run) runs[run]["name"] = names[run];
  add_settings_and_parents(runs, files);

  make_folder(page.parent_path());
  write_file(page, report_page(runs));
  fmt::print("wrote {}\n", output.string());
}

}  // namespace megalith::cli
