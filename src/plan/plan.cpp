#include "plan/plan.h"

#include <algorithm>

#include "base/error.h"
#include "data/order/sample_stream.h"
#include "pipeline/timeline.h"

namespace megalith {
namespace {

constexpr int64_t kTicksPerChunk = 3;

ScheduleOfStage schedule_for(const PipelineShape& shape, int64_t micro_batches) {
  return [=](int64_t stage) { return training_schedule(shape, stage, micro_batches); };
}

double end_of(const std::vector<std::vector<TimedTask>>& timeline) {
  double end = 0;
  for (const std::vector<TimedTask>& tasks : timeline) end = std::max(end, tasks.back().end);
  return end;
}

bool is_between_stages(const TrafficCost& flow) { return flow.kind == Collective::kSend; }

std::vector<StageTimes> stage_times_of(const Plan& plan, const Speeds& speeds) {
  const PipelineShape shape = plan.workload.engine.layout.pipeline();
  std::vector<StageTimes> times;
  for (int64_t stage = 0; stage < shape.stages; ++stage) {
    const Costs& costs = plan.stages[stage].micro_batch;
    double sending = 0;
    for (const TrafficCost& flow : costs.flows)
      sending += is_between_stages(flow) ? flow.seconds : 0;
    const int64_t messages = 2 * shape.chunks - (stage == 0 || stage + 1 == shape.stages ? 1 : 0);
    times.push_back(
        {time_of(costs, speeds).total() / static_cast<double>(kTicksPerChunk * shape.chunks),
         sending / static_cast<double>(messages)});
  }
  return times;
}

/// How much longer a step takes than it would with instant messages between its stages.
double exposed_between_stages(const Plan& plan, const Speeds& speeds) {
  const PipelineShape shape = plan.workload.engine.layout.pipeline();
  const std::vector<StageTimes> times = stage_times_of(plan, speeds);
  std::vector<StageTimes> instant = times;
  for (StageTimes& stage : instant) stage.message = 0;
  const auto exposed = [&](int64_t count) {
    const ScheduleOfStage schedule = with_receives(shape, count, schedule_for(shape, count));
    return end_of(simulate_pipeline(shape, count, schedule, times)) -
           end_of(simulate_pipeline(shape, count, schedule, instant));
  };
  // Once the pipeline is full, each further micro-batch adds the same.
  const int64_t wanted = plan.workload.micro_batches();
  const int64_t round = 8 * shape.stages;
  const int64_t simulated = std::min(wanted, 2 * round + wanted % shape.stages);
  const double so_far = exposed(simulated);
  if (simulated == wanted) return so_far;
  const double rounds_left = static_cast<double>(wanted - simulated) / static_cast<double>(round);
  return so_far + rounds_left * std::max(so_far - exposed(simulated - round), 0.0);
}

/// Whether any token file has a loss mask. Each rank looks at its share of them.
bool has_conversations(World& world, std::span<const WeightedPath> paths) {
  const Extent own = Share{world.rank(), world.size()}.of(std::ssize(paths));
  const bool is_among_own = std::ranges::any_of(paths.subspan(own.first, own.count), has_loss_mask,
                                                &WeightedPath::prefix);
  return world.sum(is_among_own ? 1 : 0) > 0;
}

}  // namespace

StepTime time_of(const Costs& costs, const Speeds& speeds) {
  StepTime time{.compute = speeds.seconds_of(costs.work)};
  for (const TrafficCost& flow : costs.flows) {
    time.communication += flow.exposed_seconds;
    time.hidden += flow.seconds - flow.exposed_seconds;
  }
  time.hidden = std::max(time.hidden, 0.0);
  return time;
}

double idle_micro_batches(const Layout& layout, int64_t micro_batches) {
  const PipelineShape shape = layout.pipeline();
  // Beyond this, more micro-batches do not change the idle time.
  const int64_t simulated =
      std::min(micro_batches, 3 * shape.stages + micro_batches % shape.stages);
  const double end = end_of(simulate_pipeline(shape, simulated, schedule_for(shape, simulated),
                                              std::vector<StageTimes>(shape.stages)));
  return end / static_cast<double>(kTicksPerChunk * layout.chunks) - static_cast<double>(simulated);
}

Workload workload_of(World& world, const Job& job) {
  const DataSettings& data = job.data;
  EodRules rules = data.eod_rules;
  rules.reset_attention |= has_conversations(world, data.paths);
  // Reshaping gives a sample several segments, as document masking does.
  if (const std::optional<Curriculum>& curriculum = job.batch_sizes.curriculum)
    rules.reset_attention |= curriculum->method == Curriculum::Method::kReshape;
  return {job.trainer,
          job.recipe.optimizer,
          job.batch_sizes.global,
          job.batch_sizes.micro,
          {.eod_rules = rules,
           .seq_length = data.seq_length,
           .objective = data.objective,
           .decoder_length = data.decoder_length,
           .noise = data.noise}};
}

Plan make_plan(DryRunner& dry_runner, const Workload& workload, const Speeds& speeds) {
  const MeshShape& mesh = workload.mesh();
  Plan plan{workload};
  double latency = 0;  // One micro-batch's time through all stages.
  for (int64_t stage = 0; stage < mesh.pipeline; ++stage) {
    const DryRun& rank = plan.stages.emplace_back(dry_runner.run(workload, stage));
    plan.peak_memory_bytes = std::max(plan.peak_memory_bytes, rank.memory.peak);
    plan.device_bytes = std::max(plan.device_bytes, rank.memory.on_device());
    if (!rank.attention_fallback.empty()) plan.attention_fallback = rank.attention_fallback;
    plan.host_memory_bytes = std::max(plan.host_memory_bytes, rank.memory.host);
    plan.disk_bytes = std::max(plan.disk_bytes, rank.memory.disk);
    latency += time_of(rank.micro_batch, speeds).total();
  }
  const double between_stages = mesh.pipeline > 1 ? exposed_between_stages(plan, speeds) : 0;
  for (DryRun& rank : plan.stages) {
    for (TrafficCost& flow : rank.update.flows) {
      if (is_between_stages(flow) && flow.calls > 0) flow.exposed_seconds += between_stages;
    }
    plan.time = std::ranges::max(plan.time, time_of(rank.update, speeds), {}, &StepTime::total);
  }
  const double idle = idle_micro_batches(workload.engine.layout, workload.micro_batches());
  plan.bubble = idle / (idle + static_cast<double>(workload.micro_batches()));
  plan.time.bubble = idle * latency / static_cast<double>(mesh.pipeline);
  return plan;
}

std::vector<CorpusUse> corpus_uses(const DataSettings& settings, double samples) {
  const Dataset dataset(settings);
  for (const std::string& warning : dataset.warnings()) note("warning: {}", warning);
  const SampleStream checked(dataset, Split::kTrain);
  const std::vector<const Corpus*> members = dataset.members_of(Split::kTrain);
  double total = 0;
  for (const Corpus* corpus : members) total += dataset.weight_of(*corpus, Split::kTrain);
  const double run_tokens = samples * static_cast<double>(settings.seq_length);
  std::vector<CorpusUse> uses;
  for (const Corpus* corpus : members) {
    const int64_t tokens = corpus->part(Split::kTrain).tokens;
    const double share = dataset.weight_of(*corpus, Split::kTrain) / total;
    uses.push_back(
        {corpus->prefix.string(), tokens, share, run_tokens * share / static_cast<double>(tokens)});
  }
  return uses;
}

}  // namespace megalith
