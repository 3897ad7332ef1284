#include "config/flags/layout.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/integers.h"

namespace megalith {
namespace {

constexpr const char* kOptimizer = "--offload-optimizer";
constexpr const char* kParameters = "--offload-param";
constexpr const char* kFolder = "--nvme-path";

constexpr const char* kTensor = "--tensor-model-parallel-size";
constexpr const char* kPipeline = "--pipeline-model-parallel-size";
constexpr const char* kUlysses = "--ds-sequence-parallel-size";
constexpr const char* kContext = "--context-parallel-size";
constexpr const char* kExperts = "--moe-expert-parallel-size";
constexpr const char* kOverlapChunks = "--tp-comm-overlap-chunks";
constexpr const char* kEager = "--enable-eager-1f1b";
constexpr const char* kShards = "--zero-shard-size";

/// "1, 2 or 4": the divisors of `value` up to `most`.
std::string divisors_of(int64_t value, int64_t most) {
  std::vector<int64_t> sizes = divisors(value, most);
  const int64_t last = sizes.back();
  sizes.pop_back();
  return sizes.empty() ? "1" : fmt::format("{} or {}", fmt::join(sizes, ", "), last);
}

void check_model_divides(const LayoutFlags& flags, const ModelConfig& model, int64_t ranks) {
  const int64_t heads = model.attention.heads.queries;
  const NamedWidth mlp = model.narrowest_mlp();
  const int64_t narrowest = std::min(mlp.width, model.vocabulary.size);
  const std::string tensor_sizes = divisors_of(std::gcd(heads, ranks), narrowest);
  if (heads % flags.tensor != 0) {
    refuse("{} {} must divide --num-attention-heads {}; try {}", kTensor, flags.tensor, heads,
           tensor_sizes);
  }
  if (flags.tensor > narrowest) {
    refuse("{} {} must not be above {} {} or the vocabulary of {}; try {}", kTensor, flags.tensor,
           mlp.flag, mlp.width, model.vocabulary.size, tensor_sizes);
  }
  if (const int64_t own = heads / flags.tensor; own % flags.ulysses != 0) {
    refuse(
        "{} {} must divide the {} heads per tensor-parallel rank (--num-attention-heads {}); try "
        "{}",
        kUlysses, flags.ulysses, own, heads, divisors_of(std::gcd(own, ranks), own));
  }
  if (const int64_t keys = model.delta_net.heads.keys;
      model.delta_net.is_enabled && keys % (flags.tensor * flags.ulysses * flags.context) != 0) {
    refuse(
        "{} {} times {} {} times {} {} must divide --linear-num-key-heads {}; try a product of {}",
        kTensor, flags.tensor, kUlysses, flags.ulysses, kContext, flags.context, keys,
        divisors_of(std::gcd(std::gcd(heads, keys), ranks), keys));
  }
}

void check_pipeline(const LayoutFlags& flags, const ModelConfig& model, int64_t ranks) {
  if (flags.no_pipeline && flags.pipeline > 1)
    refuse("--no-pipeline-parallel contradicts {} {}", kPipeline, flags.pipeline);
  if (flags.pipeline > model.blocks()) {
    refuse("{} {} must not be above --num-layers {}; try {}", kPipeline, flags.pipeline,
           model.blocks(), divisors_of(ranks, model.blocks()));
  }
}

/// `most` limits the sizes that are suggested.
void check_divides_replicas(const char* flag, int64_t size, int64_t replicas, int64_t most) {
  if (replicas % size == 0) return;
  refuse(
      "{} {} must divide the number of ranks divided by the tensor and pipeline sizes, {}; "
      "try {}",
      flag, size, replicas, divisors_of(replicas, most));
}

/// The experts need not divide evenly, but each rank needs at least one in every MoE layer.
int64_t expert_ranks(const LayoutFlags& flags, const nn::MoeSettings& experts, int64_t replicas) {
  if (!experts.any()) return 1;
  const int64_t fewest = std::ranges::min(experts.sparse_counts());
  if (flags.experts > fewest) {
    refuse("{} {} must not be above --num-experts {}; try {}", kExperts, flags.experts, fewest,
           divisors_of(replicas, fewest));
  }
  check_divides_replicas(kExperts, flags.experts, replicas, fewest);
  return flags.experts;
}

/// Returns the ranks that split its experts.
int64_t check_teacher_divides(const LayoutFlags& flags, const ModelConfig& teacher,
                              const MeshShape& mesh) try {
  check_pipeline(flags, teacher, mesh.ranks());
  check_model_divides(flags, teacher, mesh.ranks());
  return expert_ranks(flags, teacher.experts, mesh.replicas());
} catch (const InputError& error) {
  refuse("the teacher is split as the student is, and for the teacher {}", error.what());
}

/// For MeshShape::shards. A job that has shrunk below the shard size shards over all its replicas.
int64_t shard_ranks(const LayoutFlags& flags, int64_t replicas) {
  if (flags.shards.value_or(replicas) >= replicas) return 0;
  check_divides_replicas(kShards, *flags.shards, replicas, replicas);
  return *flags.shards;
}

/// The requested ZeRO stage, if any.
std::optional<int64_t> zero_stage(const LayoutFlags& flags) {
  if (flags.distributed_optimizer && flags.zero_stage.value_or(1) != 1) {
    refuse("--use-distributed-optimizer is ZeRO stage 1, which contradicts --zero-stage {}",
           *flags.zero_stage);
  }
  return flags.distributed_optimizer ? 1 : flags.zero_stage;
}

/// Enough virtual stages that none exceeds the requested size, as long as each gets a block.
int64_t chunks_per_stage(const LayoutFlags& flags, int64_t layers) {
  if (!flags.layers_per_chunk || flags.pipeline == 1) return 1;
  return std::min(divide_up(layers, flags.pipeline * *flags.layers_per_chunk),
                  layers / flags.pipeline);
}

void add_offload_flags(Options& options, LayoutFlags& flags) {
  const std::vector<std::pair<std::string, MemoryTier>> tiers = {{"cpu", MemoryTier::kHost},
                                                                 {"nvme", MemoryTier::kDisk}};
  options.choice(kOptimizer, flags.offload.optimizer, tiers,
                 "ZeRO-Offload: keeps the master weights and optimizer state in host memory or on "
                 "NVMe, and runs the optimizer step on the CPU.");
  options.toggle("--cpu-optimizer", flags.cpu_optimizer, "The same as --offload-optimizer cpu.");
  options.choice(kParameters, flags.offload.parameters, tiers,
                 "ZeRO-Infinity: also keeps the weights there between uses. It implies "
                 "--zero-stage 3, and sets the default of --offload-optimizer.");
  options.add(kFolder, flags.nvme_path,
              "The folder for NVMe offloading. No files are left behind in it.");
}

OffloadSettings to_offload(const LayoutFlags& flags, std::optional<int64_t> zero_stage) {
  if (flags.offload.parameters != MemoryTier::kDevice && zero_stage.value_or(3) != 3) {
    refuse("{} needs --zero-stage 3, not {}; or offload the optimizer alone", kParameters,
           *zero_stage);
  }
  OffloadSettings offload = flags.offload;
  offload.folder = flags.nvme_path;
  // DeepSpeed jobs pass --cpu-optimizer whichever device their JSON names.
  if (!offload.any())
    offload.optimizer = flags.cpu_optimizer ? MemoryTier::kHost : flags.offload.parameters;
  if (offload.uses(MemoryTier::kDisk) && offload.folder.empty()) {
    refuse("{} nvme needs {}, a folder on a local disk",
           flags.offload.optimizer == MemoryTier::kDisk ? kOptimizer : kParameters, kFolder);
  }
  return offload;
}

}  // namespace

void check_offload(const Options& options, const OffloadSettings& offload, OptimizerKind kind) {
  if (offload.any() && kind == OptimizerKind::kMuon) {
    refuse(
        "--optimizer muon multiplies whole matrices on the device, so it does not work with {}, "
        "--cpu-optimizer or {}; try another optimizer, or --zero-stage 3 on more ranks",
        kOptimizer, kParameters);
  }
  if (!offload.uses(MemoryTier::kDisk))
    options.report_ignored({kFolder}, "with nothing offloaded to nvme");
  if (offload.optimizer == MemoryTier::kDisk)
    options.report_ignored({"--cpu-optimizer"}, "with --offload-optimizer nvme");
}

std::vector<int64_t> divisors(int64_t value, int64_t most) {
  std::vector<int64_t> found;
  for (int64_t divisor = 1; divisor <= std::min(value, most); ++divisor) {
    if (value % divisor == 0) found.push_back(divisor);
  }
  return found;
}

void add_layout_flags(Options& options, LayoutFlags& flags) {
  options.section(
      "Parallelism and offloading (results do not change; the remaining ranks are data-parallel)",
      OnResume::kPerJob);
  options.add(kTensor, flags.tensor, kRankCounts,
              "The tensor-parallel size. It must divide the number of attention heads.");
  options.toggle("--sequence-parallel", flags.sequence_parallel,
                 "Megatron's sequence parallelism: the tensor-parallel ranks also split the "
                 "activations of norms and dropout by token.");
  options.add(kOverlapChunks, flags.overlap_chunks, {.least = 1, .most = 64},
              "Tensor parallelism splits a micro-batch into this many chunks of tokens, to overlap "
              "its collectives with GEMMs. 1 turns that off. Default: up to 4, of at least 2048 "
              "tokens on a GPU or 512 on the CPU.");
  options.add(kPipeline, flags.pipeline, kRankCounts, "The number of pipeline stages.");
  options.add("--num-layers-per-virtual-pipeline-stage", flags.layers_per_chunk, kRankCounts,
              "Selects the interleaved 1F1B schedule, with this many layers per virtual stage. It "
              "shrinks the pipeline bubble.");
  options.toggle("--enable-zbh1-pipeline", flags.zero_bubble,
                 "Selects the zero-bubble (ZB-H1) pipeline schedule.");
  options.toggle(kEager, flags.eager_1f1b,
                 "Selects the eager 1F1B schedule, which hides the messages between stages, and "
                 "keeps the activations of about twice as many micro-batches.");
  options.toggle("--no-pipeline-parallel", flags.no_pipeline,
                 "Requires a pipeline-parallel size of 1.");
  options.add(kUlysses, flags.ulysses, kRankCounts,
              "The DeepSpeed-Ulysses sequence-parallel size. These ranks split each sequence by "
              "token, and attention by head.");
  options.add(kContext, flags.context, kRankCounts,
              "The context-parallel size. These ranks split each sequence by token, and pass keys "
              "and values among them. It need not divide the number of attention heads.");
  options.add(kExperts, flags.experts, kRankCounts,
              "The expert-parallel size: how many of the data-parallel, context-parallel and "
              "Ulysses ranks split each layer's experts.");
  options.alias("--expert-model-parallel-size", kExperts);
  options.add("--zero-stage", flags.zero_stage, {.least = 0, .most = 3},
              "The ZeRO stage: 1 shards the optimizer state across data-parallel ranks, 2 also the "
              "gradients, and 3 also the weights, like FSDP. Default: 0.");
  options.add(
      kShards, flags.shards, kRankCounts,
      "Hybrid sharding (HSDP, MiCS): ZeRO shards over this many neighbouring replicas, such "
      "as those of one host, and replicates beyond them. Default: all replicas.");
  options.toggle("--use-distributed-optimizer", flags.distributed_optimizer,
                 "The same as --zero-stage 1.");
  add_offload_flags(options, flags);
  options.no_effect("--enable-expert-tensor-parallelism", Arity::kNone,
                    "tensor parallelism always splits the experts too.");
  options.no_effect(
      "--find-unused-parameters", Arity::kNone,
      "unused parameters are always allowed, and those that never get a gradient are reported.");
  for (const char* name : {"--cp-comm-type", "--hierarchical-context-parallel-sizes"}) {
    options.no_effect(name, Arity::kMany,
                      fmt::format("context parallelism always sends keys and values "
                                  "point to point; {} adds an all-to-all of heads.",
                                  kUlysses));
  }
  options.refused("--model-parallel-size", fmt::format("use {}", kTensor));
}

int64_t data_ranks(const LayoutFlags& flags, int64_t ranks) {
  const int64_t per_copy = flags.tensor * flags.pipeline * flags.ulysses * flags.context;
  if (ranks % per_copy == 0) return ranks / per_copy;
  std::vector<std::string> factors;
  for (const auto& [flag, size] : {std::pair{kTensor, flags.tensor},
                                   {kPipeline, flags.pipeline},
                                   {kUlysses, flags.ulysses},
                                   {kContext, flags.context}}) {
    if (size > 1) factors.push_back(fmt::format("{} {}", flag, size));
  }
  refuse(
      "{} needs a multiple of {} ranks, but the job has {}; start {} (mpiexec -n), or use sizes "
      "whose product is {}",
      fmt::join(factors, " with "), per_copy, ranks, round_up(ranks, per_copy),
      divisors_of(ranks, ranks));
}

Layout to_layout(const LayoutFlags& flags, const ModelConfig& model, int64_t ranks,
                 const ModelConfig* teacher) {
  check_all({[&] { check_pipeline(flags, model, ranks); },
             [&] { check_model_divides(flags, model, ranks); }, [&] { data_ranks(flags, ranks); },
             [&] { to_offload(flags, zero_stage(flags)); }});
  MeshShape mesh{flags.tensor, flags.ulysses, flags.context, data_ranks(flags, ranks),
                 flags.pipeline};
  mesh.experts = expert_ranks(flags, model.experts, mesh.replicas());
  int64_t chunks = chunks_per_stage(flags, model.blocks());
  if (teacher != nullptr) {
    mesh.experts = std::max(mesh.experts, check_teacher_divides(flags, *teacher, mesh));
    chunks = std::min(chunks, teacher->blocks() / flags.pipeline);
  }
  const OffloadSettings offload = to_offload(flags, zero_stage(flags));
  const int64_t stage =
      zero_stage(flags).value_or(offload.parameters == MemoryTier::kDevice ? 0 : 3);
  if (stage > 0) mesh.shards = shard_ranks(flags, mesh.replicas());
  return {.mesh = mesh,
          .sequence_parallel = flags.sequence_parallel && mesh.tensor > 1,
          .zero_stage = mesh.replicas() > 1 ? stage : 0,
          .chunks = chunks,
          .zero_bubble = flags.zero_bubble && mesh.pipeline > 1,
          .offload = offload,
          .eager_1f1b = flags.eager_1f1b && mesh.pipeline > 1 && chunks == 1,
          .overlap_chunks = flags.overlap_chunks.value_or(0)};
}

void report_ignored_layout_flags(const Options& options, const Layout& layout) {
  const MeshShape& mesh = layout.mesh;
  if (mesh.tensor == 1)
    options.report_ignored({"--sequence-parallel", kOverlapChunks}, "without tensor parallelism");
  if (mesh.pipeline == 1)
    options.report_ignored({"--enable-zbh1-pipeline", kEager}, "without a pipeline");
  if (layout.chunks > 1) options.report_ignored({kEager}, "with interleaving, which is eager too");
  if (mesh.experts == 1) options.report_ignored({kExperts}, "without experts to distribute");
  if (mesh.shards == 0) {
    options.report_ignored(
        {kShards}, layout.zero_stage == 0 ? "without ZeRO" : "with no more replicas than that");
  }
  if (layout.chunks == 1)
    options.report_ignored({"--num-layers-per-virtual-pipeline-stage"},
                           "with one virtual stage per rank");
  if (mesh.replicas() == 1 && layout.offload.parameters == MemoryTier::kDevice) {
    options.report_ignored({"--zero-stage", "--use-distributed-optimizer"},
                           "with one copy of the weights");
  }
}

}  // namespace megalith
