#include "plan/dry_run.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "base/error.h"
#include "data/objectives/objective.h"

namespace megalith {
namespace {

/// A dry run builds real micro-batches, which take host memory.
constexpr int64_t kMaxTokensInFlight = 1 << 26;

bool has_ragged_batches(const DataSettings& samples) {
  return !packs_documents(samples.objective) || samples.eod_rules.reset_attention;
}

/// Applies `formula` to each pair of counts.
template <class Formula>
Costs combine(Costs a, const Costs& b, const Formula& formula) {
  a.work = {formula(a.work.launches, b.work.launches), formula(a.work.flops, b.work.flops),
            formula(a.work.bytes, b.work.bytes)};
  for (size_t i = 0; i < a.flows.size(); ++i) {
    TrafficCost& flow = a.flows[i];
    const TrafficCost& other = b.flows.at(i);
    flow.calls = formula(flow.calls, other.calls);
    flow.bytes = formula(flow.bytes, other.bytes);
    flow.seconds = formula(flow.seconds, other.seconds);
    flow.exposed_seconds = formula(flow.exposed_seconds, other.exposed_seconds);
  }
  return a;
}

/// The number of micro-batches at which the pipeline and its sends are full, and memory peaks.
int64_t micro_batches_to_fill(const Layout& layout) {
  const int64_t stages = layout.mesh.pipeline;
  if (stages == 1) return 2;
  if (layout.chunks > 1) return 4 * stages;
  return (layout.eager_1f1b ? 2 : 1) * stages + 3;
}

void add_teacher(Engine& teacher, Mesh& mesh, RankMemory& memory) {
  memory.host += teacher.host().memory().peak;
  if (const OffloadStore* offload = teacher.offload()) {
    memory.host += offload->host_bytes();
    memory.disk += offload->disk_bytes();
    return;
  }
  const Weights& weights = teacher.weights();
  for (const Shard& shard : weights.shards()) {
    const bool is_gathered = !shard.is_whole && weights.settings().stage < 3;
    memory.weights +=
        shard.master.bytes() * (is_gathered ? shard_group_of(mesh, *shard.unit).size() : 1);
  }
}

RankMemory memory_by_kind(const Device& device, Mesh& mesh, const Workload& workload,
                          Trainer& trainer) {
  const int64_t stage = workload.engine.layout.zero_stage;
  const int64_t fp32 = size_of(DType::kF32);
  const bool moves_gradients = workload.engine.layout.offload.moves_gradients();
  const bool is_fixed_point = workload.engine.sums == GradientSums::kReproducible;
  RankMemory memory{.optimizer_state = trainer.optimizer().state_bytes(),
                    .workspace = device.workspace_bytes(),
                    .peak = device.memory().peak,
                    .reserved = device.memory().peak,
                    .host = trainer.host().memory().peak};
  for (const Shard& shard : trainer.weights().shards()) {
    const int64_t held = shard.held.count;
    const int64_t whole = held * (stage == 0 ? 1 : shard_group_of(mesh, *shard.unit).size());
    const Tensor& compute = shard.rounded ? shard.rounded : shard.master;
    memory.weights += (stage < 3 ? whole : held) * size_of(compute.type());
    if (shard.rounded) memory.master_weights += shard.master.bytes();
    if (!shard.gradient) continue;
    const int64_t accumulated = stage < 2 && !moves_gradients ? whole : held;
    if (!moves_gradients) memory.gradients += (is_fixed_point ? held : accumulated) * fp32;
    // The sums of a single micro-batch are gone before the next unit's are complete.
    if (is_fixed_point && workload.micro_batches() > 1)
      memory.gradients += accumulated * size_of(DType::kI64);
  }
  if (const OffloadStore* offload = trainer.offload()) {
    memory.master_weights = memory.optimizer_state = 0;
    if (offload->settings().parameters != MemoryTier::kDevice) memory.weights = 0;
    memory.host += offload->host_bytes();
    memory.disk = offload->disk_bytes();
  }
  if (Engine* teacher = trainer.engine().teacher()) add_teacher(*teacher, mesh, memory);
  memory.activations = memory.peak - memory.weights - memory.master_weights - memory.gradients -
                       memory.optimizer_state - memory.workspace;
  return memory;
}

}  // namespace

DryRun DryRunner::run(const Workload& workload, int64_t stage) {
  const Layout& layout = workload.engine.layout;
  const MeshShape& shape = layout.mesh;
  const int64_t wanted = workload.micro_batches();
  const int64_t several = std::min(wanted, micro_batches_to_fill(layout));
  if (workload.micro_batch_size * workload.engine.seq_length > kMaxTokensInFlight / several) {
    refuse(
        "--micro-batch-size {} times --seq-length {} is too large to plan: the {} micro-batches "
        "in flight may hold at most {} tokens",
        workload.micro_batch_size, workload.engine.seq_length, several, kMaxTokensInFlight);
  }

  DryDevice device(hardware_, has_ragged_batches(workload.samples));
  DryWorld world(static_cast<int>(shape.ranks()),
                 static_cast<int>(stage * shape.ranks() / shape.pipeline), device, speeds_);
  Mesh mesh(world, device, shape, layout.gathers_while_reducing());
  Trainer trainer(device, mesh, workload.engine, workload.optimizer);
  const auto costs_of_update = [&](int64_t micro_batches) {
    const Costs before{device.cost(), world.traffic()};
    update(trainer, workload, micro_batches);
    return combine({device.cost(), world.traffic()}, before, std::minus());
  };

  // Cost is linear in the number of micro-batches, so two steps are enough to extrapolate. But a
  // stage that drops its weights fetches more of them while the pipeline fills than afterwards.
  const bool fills_first = speeds_ && shape.pipeline > 1 && !layout.keeps_weights();
  int64_t other = several > 1 ? 1 : 2;
  if (fills_first && wanted > several) other = several + shape.pipeline;
  const std::optional<Costs> of_fewer =
      other < several ? std::optional(costs_of_update(other)) : std::nullopt;
  const Costs of_several = costs_of_update(several);
  RankMemory memory = memory_by_kind(device, mesh, workload, trainer);
  if (hardware_.kind != DeviceKind::kCpu) {
    memory.reserved = device.memory().reserved;
    memory.overhead = hardware_.occupied_bytes + kGpuLibrariesBytes + world.transport_bytes();
  }
  const Costs each = combine(of_several, of_fewer ? *of_fewer : costs_of_update(other),
                             [&](double some, double others) {
                               return (some - others) / static_cast<double>(several - other);
                             });
  return {.parameters = trainer.model().parameter_count(),
          .mtp_parameters = trainer.model().mtp_parameters,
          .memory = memory,
          .update = combine(of_several, each,
                            [&](double some, double one) {
                              return some + one * static_cast<double>(wanted - several);
                            }),
          .micro_batch = each,
          .attention_fallback = device.attention_fallback()};
}

void DryRunner::update(Trainer& trainer, const Workload& workload, int64_t micro_batches) {
  std::vector<HostBatch>& cached = micro_batches_[workload.micro_batch_size];
  if (cached.empty()) {
    cached.push_back(largest_micro_batch(workload.samples, workload.micro_batch_size));
  }
  while (std::ssize(cached) < micro_batches) cached.push_back(cached.front());
  GlobalBatch batch;
  batch.micro_batches.resize(micro_batches);
  std::ranges::swap_ranges(batch.micro_batches, cached);
  trainer.step(batch, {});
  std::ranges::swap_ranges(batch.micro_batches, cached);
}

}  // namespace megalith
