// The TensorBoard and CSV sinks. A job that resumes from an earlier step first moves the later
// points to a backup file, so that readers find one value for each step. TensorBoard's own restart
// event cannot do this: it would also drop valid points from the charts whose x axis counts samples
// or tokens.
#include "monitor/sink.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <fstream>
#include <memory>
#include <utility>

#include "base/error.h"
#include "base/files.h"
#include "base/machine.h"
#include "monitor/tensorboard_events.h"

namespace megalith {
namespace {

/// Records which run owns a chart folder, as the absolute path of its --save folder.
constexpr const char* kOwnerFile = ".megalith-run";

/// Empty if the folder has no owner, or if the owner's --save folder is gone.
Path owner_of(const Path& folder) {
  if (!is_present(folder / kOwnerFile)) return {};
  const Path owner = read_file(folder / kOwnerFile);
  std::error_code ignored;
  return std::filesystem::canonical(owner, ignored);
}

bool holds_charts(const Path& folder) {
  std::error_code ignored;
  return std::ranges::any_of(
      std::filesystem::directory_iterator(folder, ignored), [](const Path& file) {
        return file.filename().string().starts_with("events.out.tfevents.") ||
               file.extension() == ".csv";
      });
}

/// Creates and returns `folder`, or a subfolder if `folder` has the charts of another run that
/// still exists. A job overwrites the later points in its folder, so a run that branches off must
/// not share its parent's. A job without --save belongs to the run that it loaded.
Path claim_chart_folder(const Path& folder, const RunStart& start) {
  std::error_code ignored;
  const Path run = std::filesystem::canonical(
      start.save_folder.empty() ? start.resumed_folder : start.save_folder, ignored);
  const Path name = run.filename().empty() ? "unsaved" : run.filename();
  const bool is_branch = !start.save_folder.empty() && !start.resumed_folder.empty() &&
                         !std::filesystem::equivalent(start.resumed_folder, run, ignored);
  const auto is_taken = [&](const Path& place) {
    const Path owner = owner_of(place);
    if (owner == run && !run.empty()) return false;
    if (is_branch && holds_charts(place)) return true;  // An older release marked no owner.
    // A run keeps its subfolder even after the owner of the parent folder is gone.
    return !owner.empty() || (!run.empty() && owner_of(place / name) == run);
  };
  Path place = folder;
  while (is_taken(place)) place /= name;
  if (place != folder)
    note("{} has the charts of another run, so this one's go to {}", folder.string(),
         place.string());
  make_folder(place);
  if (!start.save_folder.empty() && owner_of(place) != run)
    std::ofstream(place / kOwnerFile) << run.string();
  return place;
}

std::vector<Path> files_in(const Path& folder, std::string_view start, std::string_view end) {
  std::vector<Path> files;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    const std::string name = entry.path().filename().string();
    if (entry.is_regular_file() && name.starts_with(start) && name.ends_with(end))
      files.push_back(entry.path());
  }
  return files;
}

/// Creates the file if it does not exist.
void append_to_file(const Path& path, std::string_view bytes) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "ae"),
                                                             std::fclose);
  if (!file || std::fwrite(bytes.data(), 1, bytes.size(), file.get()) != bytes.size() ||
      std::fflush(file.get()) != 0) {
    fail("cannot write {}: {}", path.string(), system_reason());
  }
}

class TensorBoardSink final : public Sink {
 public:
  TensorBoardSink(Path folder, std::string suffix, RunStart start)
      : folder_(std::move(folder)), suffix_(std::move(suffix)), start_(std::move(start)) {}

  void open() override {
    const int64_t iteration = start_.position.iteration;
    folder_ = claim_chart_folder(folder_, start_);
    const std::vector<Path> earlier = files_in(folder_, kPrefix, suffix_);
    for (const Path& file : earlier) {
      if (start_.trains)
        truncate_with_backup(file, bytes_up_to(MappedFile(file).bytes(), iteration));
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
    std::string events = iteration_mark(update.position.iteration);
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
      truncate_with_backup(file, rows_up_to(MappedFile(file).bytes(), start_.position.samples));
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

void truncate_with_backup(const Path& path, size_t kept) {
  if (kept == std::filesystem::file_size(path)) return;
  // TensorBoard reads every file that has this word in its name.
  constexpr std::string_view kEventWord = "tfevents";
  std::string name = path.filename().string() + ".superseded";
  if (const size_t at = name.find(kEventWord); at != std::string::npos)
    name.replace(at, kEventWord.size(), "old");
  append_to_file(path.parent_path() / name, MappedFile(path).bytes().substr(kept));
  std::filesystem::resize_file(path, kept);
  note("moved the points in {} that are later than this job's start to {}", path.string(), name);
}

std::unique_ptr<Sink> make_tensorboard_sink(Path folder, std::string suffix, RunStart start) {
  return std::make_unique<TensorBoardSink>(std::move(folder), std::move(suffix), std::move(start));
}

std::unique_ptr<Sink> make_csv_sink(Path folder, const RunStart& start) {
  return std::make_unique<CsvSink>(std::move(folder), start);
}

}  // namespace megalith
