#include "monitor/monitor.h"

#include <cstdio>

namespace megalith {

Monitor::Monitor(const MonitorSettings& settings, const RunShape& run, int64_t iteration,
                 bool is_silent)
    : is_silent_(is_silent),
      log_interval_(settings.log_interval),
      iteration_(iteration),
      line_(run),
      bar_(iteration, run.iterations) {
  if (is_silent) return;
  if (!settings.metrics_file.empty()) metrics_.emplace(settings.metrics_file, iteration);
}

void Monitor::print(std::string_view line) {
  if (is_silent_) return;
  bar_.hide();
  std::printf("%.*s\n", static_cast<int>(line.size()), line.data());
  std::fflush(stdout);
}

void Monitor::add(const IterationRecord& record) {
  if (is_silent_) return;
  iteration_ = record.iteration;
  if (metrics_) metrics_->add(record);
  line_.add(record);
  if (record.iteration % log_interval_ == 0) print(line_.take());
  bar_.show(record.iteration, record.losses.lm,
            static_cast<double>(record.tokens) / record.seconds);
}

void Monitor::add(const EvaluationRecord& record) {
  if (metrics_) metrics_->add(record);
  print(evaluation_lines(record));
}

void Monitor::end(RunStatus status, std::string_view reason) {
  bar_.hide();
  if (metrics_) metrics_->end(status, iteration_, reason);
}

}  // namespace megalith
