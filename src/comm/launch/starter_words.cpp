#include "comm/launch/starter_words.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <set>

#include "base/environment.h"
#include "base/error.h"

namespace megalith {
namespace {

using Words = std::vector<std::string>;

void append(Words& words, const Words& more) {
  words.insert(words.end(), more.begin(), more.end());
}

/// 0 for no binding.
int64_t cores_per_rank(const Allocation& allocation) {
  return allocation.is_even() ? allocation.cores / allocation.most_ranks_per_host() : 0;
}

std::string host_names(const Allocation& allocation, bool with_ranks) {
  std::string list;
  for (const auto& [name, ranks] : allocation.hosts) {
    list += with_ranks ? fmt::format(",{}:{}", name, ranks) : "," + name;
  }
  return list.substr(1);
}

/// For a launcher that takes one count for all hosts.
std::string ranks_per_host(const Allocation& allocation, const Starter& starter) {
  if (!allocation.is_even()) {
    refuse("{} needs as many ranks on every host; give --ranks-per-node", starter.program);
  }
  return std::to_string(allocation.most_ranks_per_host());
}

/// PBS names the cards of this host by ids that mean nothing on another.
bool names_own_cards(const Allocation& allocation) {
  const std::string_view cards = env_string("CUDA_VISIBLE_DEVICES");
  return allocation.hosts.size() > 1 && (cards.starts_with("GPU-") || cards.starts_with("MIG-"));
}

/// Open MPI passes on to other hosts only the variables that it is told to.
std::set<std::string> variables_to_pass_on(const Allocation& allocation) {
  constexpr std::array<std::string_view, 17> kBeginnings = {
      "PATH=",   "LD_LIBRARY_PATH=", "PYTHON",      "VIRTUAL_ENV=", "MEGALITH_", "CUDA_",
      "CUBLAS_", "CUDNN_",           "NCCL_",       "UCX_",         "FI_",       "OMP_",
      "HF_",     "WANDB_",           "http_proxy=", "https_proxy=", "no_proxy="};
  std::set<std::string> names;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const auto begins = [&](std::string_view beginning) { return text.starts_with(beginning); };
    if (std::ranges::any_of(kBeginnings, begins)) names.emplace(text.substr(0, text.find('=')));
  }
  if (names_own_cards(allocation)) names.erase("CUDA_VISIBLE_DEVICES");
  return names;
}

Words for_open_mpi(const Allocation& allocation) {
  Words words = {"--oversubscribe"};  // The counts are ours, and are checked.
  if (geteuid() == 0) words.emplace_back("--allow-run-as-root");
  if (allocation.source != HostSource::kThisMachine) {
    append(words, {"--host", host_names(allocation, true)});
    for (const std::string& name : variables_to_pass_on(allocation)) append(words, {"-x", name});
  }
  if (const int64_t cores = cores_per_rank(allocation); cores > 0) {
    append(words, {"--use-hwthread-cpus", "--map-by",
                   fmt::format("ppr:{}:node:PE={}", allocation.most_ranks_per_host(), cores)});
  } else {
    append(words, {"--map-by", "slot", "--bind-to", "none"});
  }
  return words;
}

Words for_hydra(const Allocation& allocation) {
  const int64_t cores = cores_per_rank(allocation);
  Words words = {"-bind-to", cores > 0 ? fmt::format("hwthread:{}", cores) : "none"};
  if (allocation.source != HostSource::kThisMachine) {
    append(words, {"-hosts", host_names(allocation, true)});
  }
  return words;
}

/// Its own way is to give each rank an equal block of cores.
Words for_intel(const Allocation& allocation, const Starter& starter) {
  return {"-hosts", host_names(allocation, false), "-ppn", ranks_per_host(allocation, starter)};
}

Words for_pals(const Allocation& allocation, const Starter& starter) {
  Words words = {"--ppn", ranks_per_host(allocation, starter)};
  // It knows the hosts of a PBS job, whose list can outgrow a word of a command line.
  if (allocation.source != HostSource::kPbs) {
    append(words, {"--hosts", host_names(allocation, false)});
  }
  const int64_t cores = cores_per_rank(allocation);
  append(words, cores > 0 ? Words{"--depth", std::to_string(cores), "--cpu-bind", "depth"}
                          : Words{"--cpu-bind", "none"});
  return words;
}

Words for_srun(const Allocation& allocation, std::string_view library) {
  Words words = {fmt::format("--nodes={}", allocation.hosts.size()),
                 fmt::format("--ntasks-per-node={}", allocation.most_ranks_per_host()),
                 "--kill-on-bad-exit=1"};
  if (allocation.source == HostSource::kHostFile) {
    words.push_back("--nodelist=" + host_names(allocation, false));
  }
  // Cray's library speaks the protocol that its sites make the default.
  if (!has_env("SLURM_MPI_TYPE") && library.find("CRAY") == std::string_view::npos) {
    words.emplace_back(is_open_mpi(library) ? "--mpi=pmix" : "--mpi=pmi2");
  }
  const int64_t cores = cores_per_rank(allocation);
  if (cores > 0) words.push_back(fmt::format("--cpus-per-task={}", cores));
  if (allocation.cores > 0 && allocation.cores < allocation.most_ranks_per_host()) {
    words.emplace_back("--overcommit");
  }
  words.emplace_back(cores > 0 ? "--cpu-bind=cores" : "--cpu-bind=none");
  return words;
}

Words placing_words(const Starter& starter, const Allocation& allocation,
                    std::string_view library) {
  switch (starter.kind) {
    case StarterKind::kOpenMpi:
      return for_open_mpi(allocation);
    case StarterKind::kHydra:
      return for_hydra(allocation);
    case StarterKind::kIntel:
      return for_intel(allocation, starter);
    case StarterKind::kPals:
      return for_pals(allocation, starter);
    case StarterKind::kSrun:
      return for_srun(allocation, library);
  }
  return {};
}

}  // namespace

Words starter_words(const Starter& starter, const Allocation& allocation,
                    std::string_view library) {
  Words words;
  if (names_own_cards(allocation)) words = {"env", "-u", "CUDA_VISIBLE_DEVICES"};
  append(words, {starter.program, "-n", std::to_string(allocation.ranks())});
  append(words, placing_words(starter, allocation, library));
  return words;
}

}  // namespace megalith
