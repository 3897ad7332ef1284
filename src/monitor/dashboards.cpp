#include "monitor/dashboards.h"

#include <utility>

#include "base/error.h"
#include "monitor/sink.h"

namespace megalith {
namespace {

constexpr std::chrono::seconds kFileSinkTimeout{10};

}  // namespace

Dashboards::Dashboards(MonitorSettings settings, RunInfo run, const RunStart& start)
    : settings_(std::move(settings)), run_(std::move(run)), position_(start.position) {
  if (const Path& folder = settings_.tensorboard.folder; !folder.empty()) {
    tensorboard_.emplace_back("TensorBoard", make_tensorboard_sink(folder, ".megalith", start),
                              kFileSinkTimeout);
  }
  if (const Path& folder = settings_.deepspeed.tensorboard_folder; !folder.empty()) {
    deepspeed_.emplace_back("DeepSpeed's TensorBoard monitor",
                            make_tensorboard_sink(folder, ".megalith-ds", start), kFileSinkTimeout);
  }
  if (const Path& folder = settings_.deepspeed.csv_folder; !folder.empty())
    deepspeed_.emplace_back("the CSV monitor", make_csv_sink(folder, start), kFileSinkTimeout);
  if (!settings_.wandb.project.empty()) open_wandb(start);
}

void Dashboards::open_wandb(const RunStart& start) {
  try {
    wandb_.emplace_back("Weights & Biases", make_wandb_sink(settings_.wandb, start),
                        std::chrono::duration<double>(settings_.wandb.timeout_seconds));
  } catch (const Error& error) {
    note("warning: training continues without Weights & Biases: {}", error.what());
  }
}

void Dashboards::add(const IterationRecord& record) {
  position_ = record.end;
  evaluated_.clear();
  if (!deepspeed_.empty()) send(deepspeed_, deepspeed_points(settings_.deepspeed, run_, record));
  if (!settings_.charts(position_.iteration)) return;
  ChartPoints points = megatron_points(settings_.tensorboard, run_, record);
  send(tensorboard_, points);
  for (ChartPoint& point : wandb_points(run_, record)) points.push_back(std::move(point));
  send(wandb_, points);
}

void Dashboards::add(const EvaluationRecord& record) {
  // The final validation may repeat a periodic one, but a chart has one value for each step.
  if (!evaluated_.insert(record.split + "/" + record.corpus).second) return;
  send_megatron_points(megatron_points(settings_.tensorboard, record));
  send(deepspeed_, deepspeed_points(record));
}

void Dashboards::add(std::span<const RankTimes> ranks) {
  if (settings_.tensorboard.has_timers && settings_.charts(position_.iteration))
    send_megatron_points(timer_points(settings_.timers, ranks));
}

void Dashboards::add_iteration_time(double seconds) {
  if (settings_.tensorboard.has_timers) send_megatron_points(iteration_time_points(seconds));
}

void Dashboards::end(RunStatus status) {
  for (std::deque<SinkThread>* sinks : {&tensorboard_, &wandb_, &deepspeed_}) {
    for (SinkThread& sink : *sinks) sink.close(status);
  }
}

void Dashboards::send(std::deque<SinkThread>& sinks, const ChartPoints& points) {
  if (points.empty()) return;
  for (SinkThread& sink : sinks) sink.add({position_, points});
}

void Dashboards::send_megatron_points(const ChartPoints& points) {
  send(tensorboard_, points);
  send(wandb_, points);
}

}  // namespace megalith
