// The tags of the chart points are those that Megatron and DeepSpeed use.
#include "monitor/dashboards.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "monitor/log_lines.h"

namespace megalith {
namespace {

using enum ChartAxis;

template <class Number>
void add(ChartPoints& points, std::string tag, Number value, ChartAxis axis = kIterations) {
  points.push_back({std::move(tag), static_cast<double>(value), axis});
}

template <class Number>
void add_on_all_axes(ChartPoints& points, const std::string& tag, Number value) {
  add(points, tag, value);
  add(points, tag + " vs samples", value, kSamples);
  add(points, tag + " vs tokens", value, kTokens);
}

void add_counters(ChartPoints& points, const RunPosition& position) {
  add(points, "steps-vs-samples/y=steps,x=samples", position.iteration, kSamples);
  add(points, "steps-vs-samples/y=samples,x=steps", position.samples);
  add(points, "steps-vs-tokens/y=steps,x=tokens", position.iteration, kTokens);
  add(points, "steps-vs-tokens/y=tokens,x=steps", position.tokens);
}

void add_results(ChartPoints& points, const IterationRecord& record) {
  for (const auto& [name, loss] : record.losses.terms)
    add_on_all_axes(points, fmt::format("lm-loss-training/{} loss", name), loss);
  if (!record.skipped) add_on_all_axes(points, "grad-norm/grad-norm", record.gradient_norm);
  if (record.largest_logit) add(points, "max_attention_logit", *record.largest_logit);
  if (record.zero_gradients) add_on_all_axes(points, "num-zeros/num-zeros", *record.zero_gradients);
}

constexpr std::chrono::seconds kFileSinkTimeout{10};

ChartPoints megatron_points(const TensorBoardSettings& settings, const RunInfo& run,
                            const IterationRecord& record) {
  ChartPoints points;
  const auto add_if = [&](bool is_wanted, const std::string& name, auto value) {
    if (is_wanted) add_on_all_axes(points, name + "/" + name, value);
  };
  add_counters(points, record.end);
  if (record.was_run) add_results(points, record);
  add_on_all_axes(points, "seqlen/actual_seq_length", run.seq_length_in(record));
  if (record.curriculum_length)
    add_on_all_axes(points, "seqlen/curriculum_seqlen", *record.curriculum_length);
  add_if(settings.has_learning_rate, "learning-rate", record.next_learning_rate);
  add_if(settings.has_loss_scale && run.is_fp16, "loss-scale", record.next_loss_scale);
  add_if(record.weight_norm.has_value(), "params-norm", record.weight_norm.value_or(0));
  add_if(settings.has_batch_size, "batch-size", record.samples);
  add_if(settings.has_world_size, "world-size", run.ranks);
  if (settings.has_memory) {
    add(points, "mem-reserved-bytes", record.reserved_bytes);
    add(points, "mem-allocated-bytes", record.allocated_bytes);
    add(points, "mem-max-allocated-bytes", record.peak_memory_bytes);
  }
  for (const auto& [name, value] : record.optimizer_states) {
    add(points, "optimizer/" + name, value);
    add(points, "optimizer/" + name + " vs tokens", value, kTokens);
  }
  return points;
}

ChartPoints megatron_points(const TensorBoardSettings& settings, const EvaluationRecord& record) {
  const std::string group =
      record.corpus.empty() ? "lm-loss-validation" : "lm-loss-validation/" + record.corpus;
  ChartPoints points;
  for (const auto& [name, loss] : record.losses.terms) {
    const std::string tag = fmt::format("{}/{} loss {}", group, name, record.split);
    add_on_all_axes(points, tag, loss);
    if (settings.has_perplexity) add_on_all_axes(points, tag + " ppl", perplexity(loss));
  }
  return points;
}

/// The slowest rank's seconds.
ChartPoints timer_points(const TimerSettings& settings, const JobTimes& times) {
  ChartPoints points;
  for (const auto& [name, phase] : read_timers(settings.level, times))
    add(points, name + "-time", times.most[phase]);
  return points;
}

/// The points that Megatron-DeepSpeed sends only to Weights & Biases.
ChartPoints wandb_points(const RunInfo& run, const IterationRecord& record) {
  if (!record.was_run) return {};
  ChartPoints points;
  for (const auto& [name, loss] : record.losses.terms)
    add(points, fmt::format("loss/{} loss", name), loss);
  const auto ranks = static_cast<double>(run.ranks);
  const double tokens_per_second = static_cast<double>(record.tokens) / record.seconds;
  add(points, "throughput/iteration-time", record.seconds);
  add(points, "throughput/samples_per_sec", static_cast<double>(record.samples) / record.seconds);
  add(points, "throughput/tokens_per_sec", tokens_per_second);
  add(points, "throughput/tokens_per_gpu_per_sec", tokens_per_second / ranks);
  add(points, "throughput/tflops",
      tokens_per_second / ranks * run.flops_per_token_in(record) / 1e12);
  add(points, "throughput/model_tflops", record.model_flops() / record.seconds / ranks / 1e12);
  add(points, "throughput/approx_params_in_billions", static_cast<double>(run.parameters) / 1e9);
  return points;
}

ChartPoints deepspeed_points(const DeepSpeedReports& settings, const RunInfo& run,
                             const IterationRecord& record) {
  ChartPoints points;
  if (record.was_run) add(points, "Train/Samples/train_loss", record.losses.total(), kSamples);
  add(points, "Train/Samples/lr", record.next_learning_rate, kSamples);
  if (run.is_fp16) add(points, "Train/Samples/loss_scale", record.next_loss_scale, kSamples);
  if (!settings.has_breakdown) return points;
  for (const BreakdownPart& part : breakdown_of(record.phases))
    add(points, fmt::format("Train/Samples/elapsed_time_ms_{}", part.tag), part.milliseconds,
        kSamples);
  return points;
}

ChartPoints deepspeed_points(const EvaluationRecord& record) {
  if (record.split != "validation" || !record.corpus.empty()) return {};
  return {{"Train/Samples/eval_loss", record.losses.total(), kSamples}};
}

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

void Dashboards::add(const TaskRecord& record) {
  ChartPoints points;
  for (const auto& [name, value] : record.metrics)
    points.push_back({fmt::format("tasks/{}/{}", record.task, name), value});
  send_megatron_points(points);
}

void Dashboards::add(const JobTimes& times) {
  if (settings_.tensorboard.has_timers && settings_.charts(position_.iteration))
    send_megatron_points(timer_points(settings_.timers, times));
}

void Dashboards::add(const LayerNormsRecord& record) {
  ChartPoints points;
  for (const auto& [name, values] : record.layers) {
    for (size_t kind = 0; kind < values.size(); ++kind) {
      if (!values.at(kind)) continue;
      points.push_back(
          {fmt::format("layer_{}/{}", LayerNorms::kKeys.at(kind), name), *values.at(kind)});
    }
  }
  send_megatron_points(points);
}

void Dashboards::add_iteration_time(double seconds) {
  if (!settings_.tensorboard.has_timers) return;
  ChartPoints points;
  add_on_all_axes(points, "iteration-time/iteration-time", seconds);
  send_megatron_points(points);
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
