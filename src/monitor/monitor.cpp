#include "monitor/monitor.h"

#include <cstdio>
#include <utility>

#include "base/error.h"

namespace megalith {
namespace {

std::optional<MetricsFile> open_metrics(const Path& path, int64_t iteration) {
  if (path.empty()) return std::nullopt;
  return MetricsFile(path, iteration);
}

}  // namespace

Monitor::Monitor(const MonitorSettings& settings, const RunInfo& run, const RunStart& start)
    : settings_(settings),
      run_(run),
      start_(start),
      iteration_(start.position.iteration),
      line_(run),
      bar_(iteration_, run.iterations),
      metrics_(open_metrics(settings.metrics_file, iteration_)),
      dashboards_(std::in_place, settings, run, start) {
  for (const auto& [path, problem] : start.damage) {
    if (metrics_) metrics_->add_damage(path, problem);
  }
}

void Monitor::print(std::string_view line) {
  bar_.hide();
  std::printf("%.*s\n", static_cast<int>(line.size()), line.data());
  std::fflush(stdout);
}

void Monitor::add(const IterationRecord& record) {
  iteration_ = record.end.iteration;
  if (metrics_) metrics_->add(record);
  dashboards_->add(record);
  print_deepspeed_lines(record);
  line_.add(record);
  if (settings_.logs(iteration_)) {
    dashboards_->add_iteration_time(line_.seconds_per_iteration());
    print(line_.take());
    has_logged_ = true;
  }
  bar_.show(iteration_, record.losses.lm(), static_cast<double>(record.tokens) / record.seconds);
}

void Monitor::add(const EvaluationRecord& record) {
  if (metrics_) metrics_->add(record);
  dashboards_->add(record);
  print(evaluation_lines(record));
}

void Monitor::add(const TaskRecord& record) {
  if (metrics_) metrics_->add(record);
  dashboards_->add(record);
  print(fmt::format("  task {} after {} steps | {} |", record.task, record.iteration,
                    task_metrics_text(record)));
}

void Monitor::add(const SpikeRecord& record) {
  print(spike_lines(record));
  if (metrics_) metrics_->add(record);
  iteration_ = record.checkpoint.iteration;
  line_ = IterationLine(run_);
  bar_.restart_at(iteration_);
  start_.position = record.checkpoint;
  start_.resumed_folder = start_.save_folder;
  dashboards_->end(RunStatus::kPaused);
  dashboards_.emplace(settings_, run_, start_);
}

void Monitor::add(const JobTimes& times) {
  dashboards_->add(times);
  if (settings_.logs(iteration_)) print(timer_lines(settings_.timers, times));
}

void Monitor::add(const LayerNormsRecord& record) {
  if (metrics_) metrics_->add(record);
  if (record.iteration == iteration_) dashboards_->add(record);
}

void Monitor::add(const DiagnosisRecord& record) {
  print(diagnosis_lines(record));
  if (metrics_) metrics_->add(record);
}

void Monitor::end_training() {
  if (!has_logged_ && iteration_ > start_.position.iteration) print(line_.take());
}

void Monitor::end(RunStatus status, std::string_view reason) {
  bar_.hide();
  if (metrics_) metrics_->end(status, iteration_, reason);
  dashboards_->end(status);
}

void Monitor::print_deepspeed_lines(const IterationRecord& record) {
  const DeepSpeedReports& reports = settings_.deepspeed;
  if (reports.print_interval && iteration_ % *reports.print_interval == 0)
    print(deepspeed_progress_line(run_, record));
  if (!record.was_run) return;
  if (reports.has_breakdown) print(breakdown_line(record.phases));
  if (++iterations_run_ == reports.profile_step) report_profile(record);
}

void Monitor::report_profile(const IterationRecord& record) {
  const std::string report = profile_lines(run_, record);
  const Path& path = settings_.deepspeed.profile_file;
  if (path.empty()) return print(report);
  try {
    make_folder(path.parent_path());
    write_file(path, report + "\n");
  } catch (const Error& error) {
    note("warning: {}; the FLOP profile goes to standard output", error.what());
    print(report);
  }
}

}  // namespace megalith
