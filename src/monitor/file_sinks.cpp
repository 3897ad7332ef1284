#include "monitor/file_sinks.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <utility>

#include "base/machine.h"
#include "monitor/chart_folder.h"
#include "monitor/event_records.h"
#include "monitor/history_file.h"

namespace megalith {
namespace {

std::vector<Path> files_in(const Path& folder, std::string_view start, std::string_view end) {
  std::vector<Path> files;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    const std::string name = entry.path().filename().string();
    if (entry.is_regular_file() && name.starts_with(start) && name.ends_with(end))
      files.push_back(entry.path());
  }
  return files;
}

class TensorBoardSink final : public Sink {
 public:
  TensorBoardSink(Path folder, std::string suffix, RunStart start)
      : folder_(std::move(folder)), suffix_(std::move(suffix)), start_(std::move(start)) {}

  void open() override {
    const int64_t iteration = start_.moment.iteration;
    folder_ = claim_chart_folder(folder_, start_);
    const std::vector<Path> earlier = files_in(folder_, kPrefix, suffix_);
    for (const Path& file : earlier) {
      if (start_.trains) set_aside(file, bytes_up_to(MappedFile(file).bytes(), iteration));
    }
    std::string events = version_event() + iteration_mark(iteration);
    for (const auto& [flag, value, source] : start_.settings) {
      events += text_event(iteration, argument_name(flag),
                           fmt::format("{}  ({})", to_text(value), source));
    }
    if (iteration > 0 || !earlier.empty())
      events += text_event(iteration, "restart", fmt::format("after iteration {}", iteration));
    path_ = folder_ / new_name();
    append_to_file(path_, events);
  }

  void add(const ChartUpdate& update) override {
    using enum ChartAxis;
    std::string events = iteration_mark(update.moment.iteration);
    for (const ChartAxis axis : {kIterations, kSamples, kTokens}) {
      std::vector<NamedValue> scalars;
      for (const ChartPoint& point : update.points) {
        if (point.axis == axis) scalars.push_back({point.tag, point.value});
      }
      if (!scalars.empty()) events += scalars_event(update.step(axis), scalars);
    }
    append_to_file(path_, events);
  }

 private:
  static constexpr std::string_view kPrefix = "events.out.tfevents.";

  /// Readers take the files in the order of their names.
  std::string new_name() const {
    const int64_t now =
        std::chrono::system_clock::now().time_since_epoch() / std::chrono::microseconds(1);
    return fmt::format("{}{}.{:06}.{}{}", kPrefix, now / 1'000'000, now % 1'000'000, host_name(),
                       suffix_);
  }

  Path folder_;
  std::string suffix_;
  RunStart start_;
  Path path_;
};

/// How many bytes come before the first row of a later step, or before half a row.
size_t rows_up_to(std::string_view file, int64_t last_step) {
  size_t at = 0;
  for (size_t end = file.find('\n'); end != std::string_view::npos; end = file.find('\n', at)) {
    int64_t step = 0;
    std::from_chars(file.data() + at, file.data() + end, step);
    if (step > last_step) break;
    at = end + 1;
  }
  return at;
}

class CsvSink final : public Sink {
 public:
  CsvSink(Path folder, RunStart start) : folder_(std::move(folder)), start_(std::move(start)) {}

  void open() override {
    folder_ = claim_chart_folder(folder_, start_);
    if (!start_.trains) return;
    for (const Path& file : files_in(folder_, "Train_Samples_", ".csv"))
      set_aside(file, rows_up_to(MappedFile(file).bytes(), start_.moment.samples));
  }

  void add(const ChartUpdate& update) override {
    for (const auto& [tag, value, axis] : update.points) {
      std::string name = tag + ".csv";
      std::ranges::replace(name, '/', '_');
      const Path path = folder_ / name;
      const bool is_new = !std::filesystem::exists(path) || std::filesystem::is_empty(path);
      const std::string header = is_new ? "step," + tag.substr(tag.rfind('/') + 1) + "\n" : "";
      append_to_file(path, fmt::format("{}{},{}\n", header, update.step(axis), value));
    }
  }

 private:
  Path folder_;
  RunStart start_;
};

}  // namespace

std::unique_ptr<Sink> make_tensorboard_sink(Path folder, std::string suffix, RunStart start) {
  return std::make_unique<TensorBoardSink>(std::move(folder), std::move(suffix), std::move(start));
}

std::unique_ptr<Sink> make_csv_sink(Path folder, const RunStart& start) {
  return std::make_unique<CsvSink>(std::move(folder), start);
}

}  // namespace megalith
