#include "plan/plan.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "data/order/sample_stream.h"
#include "pipeline/timeline.h"

namespace megalith {

StepTime time_of(const Costs& costs, const MeshShape& mesh, const Speeds& speeds) {
  const double latency = speeds.latency_us * 1e-6;
  const auto [launches, flops, bytes] = costs.work;
  StepTime time{.compute = flops / (speeds.gemm_tflops * 1e12) +
                           bytes / (speeds.memory_gb_per_s * 1e9) + launches * latency};
  for (const TrafficCost& flow : costs.flows) {
    const bool is_local =
        mesh.ranks() <= speeds.ranks_per_node || speeds.ranks_per_node % flow.reach == 0;
    const double speed = (is_local ? speeds.link_gb_per_s : speeds.network_gb_per_s) * 1e9;
    const double rounds = std::ceil(std::log2(flow.ranks));
    time.communication += flow.bytes / speed + flow.calls * rounds * latency;
  }
  return time;
}

double idle_micro_batches(const Layout& layout, int64_t micro_batches) {
  constexpr int64_t kTicksPerChunk = 3;
  const PipelineShape shape{layout.mesh.pipeline, layout.chunks, layout.zero_bubble};
  // Beyond this, more micro-batches do not change the idle time.
  const int64_t played = std::min(micro_batches, 3 * shape.stages + micro_batches % shape.stages);
  const auto schedule = [&](int64_t stage) { return training_schedule(shape, stage, played); };
  int64_t end = 0;
  for (const auto& tasks : play(shape, played, schedule)) end = std::max(end, tasks.back().end);
  const int64_t ticks_each = kTicksPerChunk * layout.chunks;
  return static_cast<double>(end - played * ticks_each) / static_cast<double>(ticks_each);
}

Workload workload_of(const Job& job) {
  const DataSettings& data = job.data;
  return {job.trainer,
          job.recipe.optimizer,
          job.batch_sizes.global,
          job.batch_sizes.micro,
          {.eod_rules = data.eod_rules,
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
    plan.time =
        std::ranges::max(plan.time, time_of(rank.update, mesh, speeds), {}, &StepTime::total);
    latency += time_of(rank.micro_batch, mesh, speeds).total();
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
    const int64_t tokens = dataset.token_count(*corpus, Split::kTrain);
    const double share = dataset.weight_of(*corpus, Split::kTrain) / total;
    uses.push_back({corpus->file.prefix().string(), tokens, share,
                    run_tokens * share / static_cast<double>(tokens)});
  }
  return uses;
}

}  // namespace megalith
