#include "plan/memory_check.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/integers.h"
#include "plan/report.h"

namespace megalith {
namespace {

/// The size of a HostBatch per token.
constexpr int64_t kHostBytesPerToken = 40;

struct Demand {
  int64_t ranks = 0;
  double bytes = 0;  // A double, since the sum of huge sizes may overflow 63 bits.
};

/// Must run before the dry run, which builds real micro-batches.
void require_memory_for_batch(const Workload& workload, const MemoryLimit& limit) {
  const int64_t samples = workload.global_batch_size / workload.mesh().data;
  if (samples <= limit.bytes / kHostBytesPerToken / workload.engine.seq_length) return;
  refuse(
      "a rank's {} samples of {} tokens do not fit in memory: {} has {} MiB; lower "
      "--global-batch-size or --seq-length",
      samples, workload.engine.seq_length, limit.name, mebibytes(limit.bytes));
}

/// The total demand of this host's ranks on each shared limit, by the limit's name.
std::map<std::string, Demand> demands_on_host(World& world, int64_t own_bytes,
                                              std::span<const MemoryLimit> limits) {
  Json own{{"bytes", own_bytes}, {"limits", Json::array()}};
  for (const MemoryLimit& limit : limits) own["limits"].push_back(limit.name);
  const std::vector<std::string> texts = world.host().exchange(to_json_line(own));
  std::map<std::string, Demand> demands;
  for (const std::string& text : texts) {
    const Json received = Json::parse(text);
    for (const Json& name : received.at("limits")) {
      Demand& demand = demands[name.get<std::string>()];
      demand = {demand.ranks + 1, demand.bytes + received.at("bytes").get<double>()};
    }
  }
  return demands;
}

const char* advice_for(const RankMemory& memory) {
  if (2 * (memory.activations + memory.workspace) > memory.peak)
    return "try a smaller --micro-batch-size or --recompute-granularity full";
  return "try more ranks with a higher --zero-stage, --offload-optimizer, or a lower --num-layers "
         "or --hidden-size";
}

std::string other_memory_text(const RankMemory& memory) {
  std::string text;
  if (memory.overhead > 0) {
    text = fmt::format(
        "; fragmentation adds {}, and the GPU's runtime, its libraries and other processes {}",
        mebibytes(memory.reserved - memory.peak), mebibytes(memory.overhead));
  }
  if (memory.host > 0)
    text += fmt::format("; it also offloads {} MiB to the host", mebibytes(memory.host));
  return text;
}

void require_within(const MemoryLimit& limit, const Demand& demand, const RankMemory& memory,
                    const char* advice) {
  if (demand.bytes <= static_cast<double>(limit.bytes)) return;
  const auto needed = static_cast<int64_t>(std::min(demand.bytes, 0x1p62));
  refuse(
      "the job does not fit in memory: {} {} MiB, but {} has {} MiB.\n"
      "A rank's peak is {} MiB: weights {}, masters {}, gradients {}, optimizer {}, "
      "activations {}, workspace {}{}.\n"
      "To fit, {}; megalith plan --search finds layouts that fit. --skip-memory-check starts the "
      "job anyway",
      demand.ranks > 1 ? fmt::format("the {} ranks of a host need", demand.ranks) : "a rank needs",
      mebibytes(needed), limit.name, mebibytes(limit.bytes), mebibytes(memory.peak),
      mebibytes(memory.weights), mebibytes(memory.master_weights), mebibytes(memory.gradients),
      mebibytes(memory.optimizer_state), mebibytes(memory.activations), mebibytes(memory.workspace),
      other_memory_text(memory), advice);
}

}  // namespace

DryRun require_fit(World& world, const Workload& workload, const Hardware& hardware,
                   std::span<const MemoryLimit> limits) {
  DryRun rank;
  world.together([&] {
    for (const MemoryLimit& limit : limits) require_memory_for_batch(workload, limit);
    const int64_t stage = world.rank() * workload.mesh().pipeline / world.size();
    rank = DryRunner(hardware).run(workload, stage);
  });
  const RankMemory& memory = rank.memory;
  const bool is_gpu = hardware.kind != DeviceKind::kCpu;
  const int64_t on_host = memory.host + (is_gpu ? 0 : memory.peak);
  const std::map<std::string, Demand> demands = demands_on_host(world, on_host, limits);
  const auto alone = [](int64_t bytes) { return Demand{1, static_cast<double>(bytes)}; };
  world.together([&] {
    if (is_gpu)
      require_within({"its GPU", hardware.memory_bytes}, alone(memory.on_device()), memory,
                     advice_for(memory));
    const char* advice = 2 * memory.host > on_host ? "try --offload-optimizer nvme or more hosts"
                                                   : advice_for(memory);
    for (const MemoryLimit& limit : limits) {
      require_within(limit, limit.is_shared ? demands.at(limit.name) : alone(on_host), memory,
                     advice);
    }
  });
  return rank;
}

}  // namespace megalith
