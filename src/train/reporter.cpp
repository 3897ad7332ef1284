#include "train/reporter.h"

#include <utility>

#include "comm/heartbeat.h"
#include "monitor/monitor.h"
#include "train/job_times.h"
#include "train/megatron_flops.h"

namespace megalith {
namespace {

std::vector<double> momentums_of(const OptimizerSettings& optimizer) {
  using enum OptimizerKind;
  if (optimizer.kind == kSgd || optimizer.kind == kMuon) return {optimizer.momentum};
  if (optimizer.kind == kAdagrad) return {0.0};
  return {optimizer.beta1, optimizer.beta2};
}

RunInfo run_info_of(const Job& job, const Trainer& trainer) {
  EngineSettings shorter = job.trainer;
  --shorter.seq_length;
  const double flops = megatron_flops_per_token(job.monitor.flops_formula, job.trainer);
  return {.iterations = job.loop.iterations,
          .seq_length = job.data.seq_length,
          .flops_per_token = flops,
          .ranks = job.trainer.layout.mesh.ranks(),
          .parameters = trainer.model().parameter_count(),
          .is_fp16 = job.trainer.precision == DType::kF16,
          .momentums = momentums_of(job.recipe.optimizer),
          .flops_per_token_and_key =
              flops - megatron_flops_per_token(job.monitor.flops_formula, shorter)};
}

RunStart run_start_of(const Job& job) {
  const Progress& progress = job.start.progress;
  RunStart start{
      .position = position_of(progress),
      .trains = !job.loop.is_over(progress),
      .settings = job.settings,
      .save_folder = job.save_folder,
      .resumed_folder = progress.iteration > 0 ? job.start.folder.parent_path() : Path()};
  for (const auto& [path, problem] : job.start.damage) start.damage.emplace_back(path, problem);
  return start;
}

void add_magnitudes(std::vector<NamedValue>& values, const std::string& name,
                    const std::optional<Magnitudes>& magnitudes) {
  if (!magnitudes) return;
  values.push_back({name + "_l2", magnitudes->l2});
  values.push_back({name + "_l1", magnitudes->l1});
  values.push_back({name + "_abs_max", magnitudes->largest});
}

}  // namespace

Reporter::Reporter(Device& device, Mesh& mesh, const Job& job, Trainer& trainer,
                   TrafficLog* traffic)
    : device_(device), mesh_(mesh), settings_(job.monitor), trainer_(trainer), traffic_(traffic) {
  const DeepSpeedReports& deepspeed = settings_.deepspeed;
  if (settings_.timers.level > 0 || deepspeed.has_breakdown || deepspeed.profile_step)
    trainer.timers().turn_on(device);
  if (mesh.world.is_first()) trainer.profiler().configure(settings_.profile);
  mesh.world.together([&] {
    if (mesh.world.is_first())
      monitor_ = std::make_unique<Monitor>(settings_, run_info_of(job, trainer), run_start_of(job));
  });
  mesh.world.heartbeat().set_failure_log({settings_.metrics_file, failed_run_line});
}

Reporter::~Reporter() = default;

void Reporter::print(std::string_view line) {
  if (monitor_) monitor_->print(line);
}

void Reporter::milestone(std::string_view event) { print(milestone_line(event)); }

void Reporter::add(IterationRecord record) {
  record.phases = trainer_.timers().take();
  record.allocated_bytes = device_.memory().allocated;
  record.reserved_bytes = device_.memory().reserved;
  add_statistics(record);
  if (traffic_ != nullptr) traffic_->settle();
  if (monitor_) monitor_->add(record);
  const bool logs = settings_.logs(record.end.iteration);
  if (logs && !std::exchange(has_reported_memory_, true)) report_memory(record.end.iteration);
  if (settings_.timers.level > 0) report_timers(record);
  if (logs && traffic_ != nullptr && settings_.deepspeed.has_communication_often)
    print(traffic_->table());
  if (trainer_.profiler().is_due()) print(trainer_.profiler().report());
}

void Reporter::add(const EvaluationRecord& record) {
  if (traffic_ != nullptr) traffic_->settle();
  if (monitor_) monitor_->add(record);
}

void Reporter::add(const TaskRecord& record) {
  if (traffic_ != nullptr) traffic_->settle();
  if (monitor_) monitor_->add(record);
}

void Reporter::add(const SpikeRecord& record) {
  if (monitor_) monitor_->add(record);
}

void Reporter::add(const LayerNormsRecord& record) {
  if (monitor_) monitor_->add(record);
}

void Reporter::add(const DiagnosisRecord& record) {
  if (monitor_) monitor_->add(record);
}

void Reporter::end_training() {
  if (monitor_) monitor_->end_training();
}

void Reporter::end(RunStatus status, std::string_view reason) {
  // A rank that fails alone may still have to write the last metrics line and report its activity.
  Heartbeat& heartbeat = mesh_.world.heartbeat();
  if (monitor_ || status != RunStatus::kFailed) heartbeat.set_failure_log({});
  if (status != RunStatus::kFailed) heartbeat.leave();
  if (traffic_ != nullptr) print(traffic_->table());
  if (trainer_.profiler().has_report_left()) print(trainer_.profiler().report());
  if (monitor_) monitor_->end(status, reason);
}

void Reporter::add_statistics(IterationRecord& record) const {
  const bool charts = settings_.charts(record.end.iteration);
  const bool is_shown = charts || settings_.logs(record.end.iteration);
  const bool with_norm = is_shown && settings_.has_weight_norm;
  const bool with_zeros = is_shown && settings_.has_zero_count && record.was_run;
  const bool with_state = charts && settings_.tensorboard.has_optimizer_states;
  if (!with_norm && !with_zeros && !with_state) return;
  const ModelStatistics statistics = trainer_.optimizer().statistics(with_state);
  if (with_norm) record.weight_norm = statistics.weights.l2;
  if (with_zeros) record.zero_gradients = statistics.zero_gradients;
  if (!with_state) return;
  add_magnitudes(record.optimizer_states, "variance", statistics.second_moment);
  add_magnitudes(record.optimizer_states, "variance_sqrt", statistics.second_moment_root);
  add_magnitudes(record.optimizer_states, "momentum", statistics.first_moment);
  add_magnitudes(record.optimizer_states, "weight", statistics.weights);
}

void Reporter::report_timers(const IterationRecord& record) {
  ++timed_iterations_;
  PhaseTimes means;
  for (size_t i = 0; i < means.seconds.size(); ++i) {
    phase_totals_.seconds[i] += record.phases.seconds[i];
    means.seconds[i] = phase_totals_.seconds[i] / static_cast<double>(timed_iterations_);
  }
  if (settings_.logs(record.end.iteration)) {
    phase_totals_ = {};
    timed_iterations_ = 0;
  } else if (!settings_.tensorboard.has_timers || !settings_.charts(record.end.iteration)) {
    return;
  }
  const JobTimes times =
      reduce_times(mesh_.world, means, settings_.timers.report == TimerSettings::Report::kAll);
  if (monitor_) monitor_->add(times);
}

/// Reports the ranks of one data-parallel replica, as Megatron does.
void Reporter::report_memory(int64_t iteration) {
  const auto [allocated, peak, reserved] = device_.memory();
  const std::string own = memory_line(mesh_.world.rank(), iteration, allocated, peak, reserved);
  const auto join = [](const std::string& lower, const std::string& higher) {
    return lower.empty() || higher.empty() ? lower + higher : lower + '\n' + higher;
  };
  print(mesh_.world.reduce(mesh_.data_rank() == 0 ? own : "", join));
}

}  // namespace megalith
