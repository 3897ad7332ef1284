#include "plan/dry_run.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "base/error.h"
#include "comm/nccl/limits.h"
#include "data/objectives/objective.h"

namespace megalith {
namespace {

/// Each token takes 40 bytes of host memory.
constexpr int64_t kMostTokensInPass = 1 << 26;

constexpr std::pair<Collective, std::string_view> kCollectives[] = {
    {Collective::kAllReduce, "all_reduce"},
    {Collective::kAllGather, "all_gather"},
    {Collective::kReduceScatter, "reduce_scatter"},
    {Collective::kAllToAll, "all_to_all"},
    {Collective::kSend, "send"}};

/// Adds up the GPU memory that NCCL would use for a mesh's process groups.
class DryWorld final : public World {
 public:
  using World::World;

  std::unique_ptr<Link> connect(Device& /*device*/, const GroupPlace& place) override {
    nccl_bytes_ += nccl_bytes(place);
    return nullptr;
  }

  int64_t transport_bytes() const { return size() > 1 ? kRootCommunicatorBytes + nccl_bytes_ : 0; }

 private:
  int64_t nccl_bytes_ = 0;
};

bool has_ragged_batches(const DataSettings& samples) {
  return !packs_documents(samples.objective) || samples.eod_rules.reset_attention;
}

Costs costs_so_far(const DryDevice& device, const Mesh& mesh) {
  Costs costs{device.cost()};
  size_t next = 0;
  const auto add = [&](std::string_view name, const Group& group, int64_t step) {
    for (const auto& [kind, collective] : kCollectives) {
      const auto [calls, bytes] = group.traffic(kind);
      costs.flows.at(next++) = {.group = name,
                                .collective = collective,
                                .ranks = kind == Collective::kSend ? 2 : group.size(),
                                .reach = step * group.size(),
                                .calls = static_cast<double>(calls),
                                .bytes = static_cast<double>(bytes)};
    }
  };
  add("tensor", mesh.tensor, 1);
  add("sequence", mesh.sequence, mesh.tensor.size());
  add("context", mesh.context, int64_t{mesh.tensor.size()} * mesh.sequence.size());
  add("replicas", mesh.replicas, mesh.tensor.size());
  add("pipeline", mesh.pipeline, mesh.all.size() / mesh.pipeline.size());
  add("experts", mesh.experts, mesh.tensor.size());
  const int64_t expert_step = int64_t{mesh.tensor.size()} * mesh.experts.size();
  add("expert_replicas", mesh.expert_replicas, expert_step);
  add("shards", mesh.hybrid.shards, mesh.tensor.size());
  add("shard_copies", mesh.hybrid.copies, int64_t{mesh.tensor.size()} * mesh.hybrid.shards.size());
  add("expert_shards", mesh.expert_hybrid.shards, expert_step);
  add("expert_copies", mesh.expert_hybrid.copies, expert_step * mesh.expert_hybrid.shards.size());
  add("all", mesh.all, 1);
  return costs;
}

/// Applies `formula` to each pair of counts.
template <class Formula>
Costs combine(Costs a, const Costs& b, const Formula& formula) {
  a.work = {formula(a.work.launches, b.work.launches), formula(a.work.flops, b.work.flops),
            formula(a.work.bytes, b.work.bytes)};
  for (size_t i = 0; i < a.flows.size(); ++i) {
    a.flows.at(i).calls = formula(a.flows.at(i).calls, b.flows.at(i).calls);
    a.flows.at(i).bytes = formula(a.flows.at(i).bytes, b.flows.at(i).bytes);
  }
  return a;
}

/// The number of micro-batches at which the pipeline and its sends are full, and memory peaks.
int64_t micro_batches_to_fill(const Layout& layout) {
  const int64_t stages = layout.mesh.pipeline;
  if (stages == 1) return 2;
  return layout.chunks > 1 ? 4 * stages : stages + 3;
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
  memory.activations = memory.peak - memory.weights - memory.master_weights - memory.gradients -
                       memory.optimizer_state - memory.workspace;
  return memory;
}

}  // namespace

DryRun DryRunner::run(const Workload& workload, int64_t stage) {
  const MeshShape& shape = workload.mesh();
  const int64_t wanted = workload.micro_batches();
  const int64_t several = std::min(wanted, micro_batches_to_fill(workload.engine.layout));
  if (workload.micro_batch_size * workload.engine.seq_length > kMostTokensInPass / several) {
    refuse(
        "--micro-batch-size {} times --seq-length {} is too large to plan: the {} micro-batches "
        "in flight may hold at most {} tokens",
        workload.micro_batch_size, workload.engine.seq_length, several, kMostTokensInPass);
  }

  DryDevice device(hardware_, has_ragged_batches(workload.samples));
  DryWorld world(static_cast<int>(shape.ranks()),
                 static_cast<int>(stage * shape.ranks() / shape.pipeline));
  Mesh mesh(world, device, shape, workload.engine.layout.gathers_while_reducing());
  Trainer trainer(device, mesh, workload.engine, workload.optimizer);
  const auto costs_of_update = [&](int64_t micro_batches) {
    const Costs before = costs_so_far(device, mesh);
    update(trainer, workload, micro_batches);
    return combine(costs_so_far(device, mesh), before, std::minus());
  };

  // Cost is linear in the number of micro-batches, so two steps are enough to extrapolate.
  const Costs of_one = costs_of_update(1);
  const Costs of_several = costs_of_update(several);
  RankMemory memory = memory_by_kind(device, mesh, workload, trainer);
  if (hardware_.kind != DeviceKind::kCpu) {
    memory.reserved = device.memory().reserved;
    memory.overhead = hardware_.occupied_bytes + kGpuLibrariesBytes + world.transport_bytes();
  }
  const Costs each =
      combine(several > 1 ? of_several : costs_of_update(2), of_one, [&](double more, double one) {
        return (more - one) / static_cast<double>(std::max<int64_t>(several - 1, 1));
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
