#include <cmath>
#include <nlohmann/json.hpp>

#include "base/json_values.h"
#include "models/registry.h"
#include "plan/report.h"

namespace megalith {
namespace {

Json to_json(const Layout& layout) {
  Recomputation recomputation = layout.recomputation;
  Json json{{"tensor", layout.mesh.tensor},      {"ulysses", layout.mesh.sequence},
            {"data", layout.mesh.data},          {"pipeline", layout.mesh.pipeline},
            {"experts", layout.mesh.experts},    {"sequence_parallel", layout.sequence_parallel},
            {"zero_stage", layout.zero_stage},   {"chunks_per_stage", layout.chunks},
            {"zero_bubble", layout.zero_bubble}, {"context", layout.mesh.context}};
  json["recompute"] = JsonEnum<Recomputation::Granularity>{recomputation.granularity,
                                                           {"none", "selective", "full"}};
  if (recomputation.granularity == Recomputation::Granularity::kFull) {
    json["recompute_method"] =
        JsonEnum<Recomputation::Method>{recomputation.method, {"uniform", "block"}};
    json["recompute_layers"] = recomputation.layers;
  }
  if (layout.eager_1f1b) json["eager_1f1b"] = true;
  if (layout.overlap_chunks > 0) json["tp_comm_overlap_chunks"] = layout.overlap_chunks;
  if (layout.mesh.shards > 0) json["zero_shard_size"] = layout.mesh.shards;
  if (recomputation.offloads) json["checkpoint_in_cpu"] = true;
  if (recomputation.partitions) json["partition_activations"] = true;
  if (recomputation.chunk_tokens > 0) {
    json["fpdt_chunk_size"] = recomputation.chunk_tokens;
    json["fpdt_offloading"] = recomputation.offloads_chunks;
  }
  if (OffloadSettings offload = layout.offload; offload.any()) {
    json["offload_optimizer"] = JsonEnum<MemoryTier>{offload.optimizer, {"none", "cpu", "nvme"}};
    json["offload_param"] = JsonEnum<MemoryTier>{offload.parameters, {"none", "cpu", "nvme"}};
  }
  return json;
}

Json to_json(const Speeds& speeds) {
  return {{"gemm_tflops", speeds.gemm_tflops},     {"memory_gb_per_s", speeds.memory_gb_per_s},
          {"link_gb_per_s", speeds.link_gb_per_s}, {"network_gb_per_s", speeds.network_gb_per_s},
          {"latency_us", speeds.latency_us},       {"ranks_per_node", speeds.ranks_per_node}};
}

Json to_json(const DryRun& rank) {
  Json traffic = Json::array();
  for (const TrafficCost& flow : rank.update.flows) {
    if (flow.calls == 0) continue;
    traffic.push_back({{"group", flow.group},
                       {"collective", collective_name(flow.kind)},
                       {"calls", std::llround(flow.calls)},
                       {"bytes", std::llround(flow.bytes)},
                       {"seconds", flow.seconds},
                       {"exposed_seconds", flow.exposed_seconds}});
  }
  const RankMemory& memory = rank.memory;
  return {{"peak_memory_bytes", memory.peak},
          {"reserved_bytes", memory.reserved},
          {"device_bytes", memory.on_device()},
          {"host_memory_bytes", memory.host},
          {"disk_bytes", memory.disk},
          {"memory_bytes",
           {{"weights", memory.weights},
            {"master_weights", memory.master_weights},
            {"gradients", memory.gradients},
            {"optimizer_state", memory.optimizer_state},
            {"activations", memory.activations},
            {"workspace", memory.workspace}}},
          {"flops", rank.update.work.flops},
          {"kernel_bytes", rank.update.work.bytes},
          {"launches", std::llround(rank.update.work.launches)},
          {"traffic", traffic}};
}

Json settings_of(const Job& job, const Workload& workload, const Hardware& hardware) {
  const EngineSettings& engine = workload.engine;
  return {{"run",
           {{"device", DryDevice(hardware).description()},
            {"world_size", workload.mesh().ranks()},
            {"precision", name_of(engine.precision)},
            {"seq_length", engine.seq_length},
            {"global_batch_size", workload.global_batch_size},
            {"micro_batch_size", workload.micro_batch_size},
            {"micro_batches", workload.micro_batches()},
            {"iterations", job.loop.iterations},
            {"first_iteration", job.start.progress.iteration + 1},
            {"seed", engine.seed}}},
          {"layout", to_json(engine.layout)},
          {"model", megalith::to_json(*engine.model)},
          {"recipe", megalith::to_json(job.recipe)}};
}

Json prediction_of(const Plan& plan) {
  const double tokens = static_cast<double>(plan.workload.global_batch_size) *
                        static_cast<double>(plan.workload.engine.seq_length);
  return {{"step_seconds", plan.time.total()},
          {"compute_seconds", plan.time.compute},
          {"communication_seconds", plan.time.communication},
          {"hidden_communication_seconds", plan.time.hidden},
          {"bubble_seconds", plan.time.bubble},
          {"tokens_per_second", tokens / plan.time.total()}};
}

const char* attention_of(const Plan& plan, const Hardware& hardware) {
  if (hardware.kind == DeviceKind::kCpu || !plan.attention_fallback.empty()) return "own";
  return hardware.kind == DeviceKind::kXpu ? "onednn" : "cudnn";
}

/// The keys that the plan and search reports share.
Json outline(const Plan& plan, const Cluster& cluster) {
  return {{"parameters", plan.stages.front().parameters},
          {"mtp_parameters", plan.stages.front().mtp_parameters},
          {"available_memory_bytes", cluster.rank.memory_bytes},
          {"speeds", to_json(cluster.speeds)}};
}

}  // namespace

Json plan_report(const Job& job, const Plan& plan, const Cluster& cluster,
                 std::span<const CorpusUse> corpora) {
  const Workload& workload = plan.workload;
  const int64_t ranks_per_stage = workload.mesh().ranks() / workload.mesh().pipeline;
  Json report = outline(plan, cluster);
  report["settings"] = settings_of(job, workload, cluster.rank);
  report["peak_memory_bytes"] = plan.peak_memory_bytes;
  report["device_bytes"] = plan.device_bytes;
  report["host_memory_bytes"] = plan.host_memory_bytes;
  report["disk_bytes"] = plan.disk_bytes;
  // A CPU offloads to its own memory.
  const int64_t shared = cluster.rank.kind == DeviceKind::kCpu ? plan.host_memory_bytes : 0;
  report["fits"] = plan.device_bytes + shared <= cluster.rank.memory_bytes;
  report["device"] = name_of(cluster.rank.kind);
  report["attention"] = attention_of(plan, cluster.rank);
  if (!plan.attention_fallback.empty()) report["attention_fallback"] = plan.attention_fallback;
  report["pipeline_bubble"] = plan.bubble;
  report["prediction"] = prediction_of(plan);
  double flops = 0;
  for (const DryRun& rank : plan.stages) {
    report["stages"].push_back(to_json(rank));
    flops += rank.update.work.flops * static_cast<double>(ranks_per_stage);
  }
  report["flops_per_step"] = flops;
  report["corpora"] = Json::array();
  for (const auto& [path, tokens, share, epochs] : corpora) {
    report["corpora"].push_back(
        {{"path", path}, {"tokens", tokens}, {"share", share}, {"epochs", epochs}});
  }
  return report;
}

Json search_report(std::span<const SearchResult> results, const Cluster& cluster) {
  Json report = outline(results.front().plan, cluster);
  report["peak_memory_bytes"] = results.front().plan.peak_memory_bytes;
  for (const auto& [flags, plan] : results) {
    report["layouts"].push_back({{"flags", flags},
                                 {"layout", to_json(plan.workload.engine.layout)},
                                 {"peak_memory_bytes", plan.peak_memory_bytes},
                                 {"device_bytes", plan.device_bytes},
                                 {"attention", attention_of(plan, cluster.rank)},
                                 {"host_memory_bytes", plan.host_memory_bytes},
                                 {"disk_bytes", plan.disk_bytes},
                                 {"prediction", prediction_of(plan)}});
  }
  return report;
}

}  // namespace megalith
