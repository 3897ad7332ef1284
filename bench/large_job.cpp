// The start of one rank of a very large job that resumes, through the code of `megalith train`:
//
//   large_job_bench FOLDER [RANKS [TOKEN_FILES [HIDDEN_SIZE]]]
//
// It fills the new FOLDER with token files and with a checkpoint that all the ranks have written,
// 12 on each host. That takes 4 GB and some 50,000 syncs, so choose a folder in /dev/shm. It then
// times the first rank, one in the middle and the last, each alone in a process. What the other
// ranks would tell it comes from a recording, and tensors are not exchanged.
#include <fmt/format.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <iterator>
#include <nlohmann/json.hpp>
#include <random>
#include <sstream>

#include "base/machine.h"
#include "comm/failure.h"
#include "config/commands.h"
#include "data/files/token_file_writer.h"
#include "fiber_world.h"
#include "train/run.h"

namespace megalith {
namespace {

constexpr int kRanksPerHost = 12;
constexpr int32_t kVocabulary = 1024;

struct Sizes {
  int ranks = 24576;
  int token_files = 2419;
  int hidden = 512;
};

/// A rank whose broadcasts and shared work are first recorded on rank 0, and then replayed.
class SimulatedRank final : public World {
 public:
  SimulatedRank(int size, int rank, Json& recording)
      : World(size, rank),
        recording_(recording),
        records_(recording.empty()),
        host_(kRanksPerHost, rank % kRanksPerHost) {}

  World& host() override { return host_; }

  std::string broadcast(const std::string& text, int /*root*/) override {
    if (records_) recording_.push_back(text);
    return recording_.at(next_++);
  }

  std::vector<std::string> share_work(int64_t count, const IndexedWork& work) override {
    if (records_) recording_.push_back(World::share_work(count, work));
    for (int64_t item = 0; item < count; ++item) {
      if (item * size() / count == rank()) work(item);
    }
    return recording_.at(next_++);
  }

 private:
  Json& recording_;
  bool records_;
  size_t next_ = 0;
  World host_;
};

std::vector<std::string> job_flags(const Sizes& sizes, const std::string& more) {
  std::istringstream words(fmt::format(
      "--num-layers 32 --hidden-size {} --num-attention-heads 4 --swiglu --normalization rmsnorm "
      "--disable-bias-linear --use-rotary-position-embeddings --vocab-size {} --seq-length 4096 "
      "--max-position-embeddings 4096 --bf16 --micro-batch-size 1 --train-iters 1000 --lr 1e-4 "
      "--train-range-to-skip 1 1 --data-file-list list --split 98,2 --recompute-granularity full "
      "--override-opt_param-scheduler --device cpu --threads 1 {}",
      sizes.hidden, kVocabulary, more));
  return {std::istream_iterator<std::string>(words), {}};
}

/// In 15 corpora, as Dolma's are.
void write_token_files(int count) {
  std::minstd_rand random(1);  // NOLINT(bugprone-random-generator-seed): the runs must repeat.
  std::string list;
  for (int file = 0; file < count; ++file) {
    TokenFileWriter writer(fmt::format("tokens{}", file), {kAnyTokenizer, kVocabulary});
    for (int document = 0; document < 4096; ++document) {
      const auto id = static_cast<int32_t>(random() % kVocabulary);
      writer.append(std::vector(1 + random() % 80, id));
      writer.end_document();
    }
    writer.commit();
    list += fmt::format("{} tokens{} corpus{}\n", 1 + file % 7, file, file % 15);
  }
  write_file("list", list);
}

/// The settings and the data position are those of a small job that skipped its first step.
void write_large_checkpoint(const Sizes& sizes) {
  World alone;
  const auto flags = job_flags(sizes, "--global-batch-size 64 --exit-interval 1 --save small");
  train_from_flags(alone, flags, [&](ReadyJob ready) {
    Device& device = *ready.device;
    run_job(alone, device, ready.job, {});
    const Checkpoint small(find_checkpoint("small").value());
    const Lineage lineage = small.lineage();
    Mesh mesh(alone, device, {});
    Trainer trainer(device, mesh, ready.job.trainer, ready.job.recipe.optimizer);
    const Fibers job(sizes.ranks, kRanksPerHost, [&](World& world) {
      std::vector<PlacedTensor> weights;
      std::vector<PlacedTensor> state;
      for (const Shard& whole : trainer.weights().shards()) {
        const int64_t each = round_up(divide_up(whole.held.count, sizes.ranks), Unit::kAlignment);
        Shard shard = whole;
        shard.owned = overlap(whole.held, {world.rank() * each, each});
        shard.list(shard.master, "", Holding::kOwned, weights);
        for (const std::string_view suffix : state_names(OptimizerKind::kAdam))
          shard.list(shard.master, suffix, Holding::kOwned, state);
      }
      SaveFolder(world, "run")
          .save(device, {small.iteration(), small.model(), small.training(), nullptr, weights,
                         state, &lineage});
    });
  });
  std::filesystem::remove_all("small");
}

/// Returns a line of the table.
std::string start_rank(const Sizes& sizes, int rank, Json& recording) {
  write_file("run/.lock", host_name());  // The first rank would have made it.
  const auto start = std::chrono::steady_clock::now();
  SimulatedRank world(sizes.ranks, rank, recording);
  const auto flags = job_flags(
      sizes,
      fmt::format("--global-batch-size {} --zero-stage 1 --load run --save run --keep-last 1",
                  sizes.ranks));
  std::string line;
  train_from_flags(world, flags, [&](ReadyJob ready) {
    Run run(world, *ready.device, std::move(ready.job), std::move(ready.save_folder));
    run.start();
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    expect(run.progress().iteration == 1, "the rank has resumed");
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    line = fmt::format("{:>8}{:>12.2f}{:>22}{:>16}\n", rank, time.count(), usage.ru_maxrss / kKiB,
                       ready.device->memory().peak / kMiB);
  });
  return line;
}

/// Each has its own peak of memory. The job's log goes to the file `log`.
void in_child_process(const std::function<std::string()>& action) {
  std::fflush(stdout);
  if (fork() == 0) {
    const int output = dup(STDOUT_FILENO);
    const Failure failure = attempt([&] {
      expect(std::freopen("log", "a", stdout) != nullptr, "the log can be written");
      stderr = stdout;
      dprintf(output, "%s", action().c_str());
    });
    if (failure) print_error(failure.message);
    std::exit(failure.status);
  }
  int status = 0;
  wait(&status);
  if (status != 0) fail("a part of the benchmark has failed");
}

void benchmark(const Sizes& sizes) {
  in_child_process([&] {
    write_token_files(sizes.token_files);
    write_large_checkpoint(sizes);
    return fmt::format("{} writers, {} token files\n", sizes.ranks, sizes.token_files);
  });
  in_child_process([&] {
    Json recording = Json::array();
    start_rank(sizes, 0, recording);
    write_file("recording", to_json_line(recording));
    return fmt::format("{:>8}{:>12}{:>22}{:>16}\n", "Rank", "Seconds", "Peak resident (MiB)",
                       "Tensors (MiB)");
  });
  for (const int rank : {0, sizes.ranks / 2 + 1, sizes.ranks - 1}) {
    in_child_process([&] {
      Json recording = read_json_file("recording");
      return start_rank(sizes, rank, recording);
    });
  }
}

}  // namespace
}  // namespace megalith

int main(int count, char** words) {
  using namespace megalith;
  const Failure failure = attempt([&] {
    if (count < 2 || !std::filesystem::create_directory(words[1]))
      refuse("usage: large_job_bench NEW_FOLDER [RANKS [TOKEN_FILES [HIDDEN_SIZE]]]");
    std::filesystem::current_path(words[1]);
    Sizes sizes;
    for (int word = 2; int* size : {&sizes.ranks, &sizes.token_files, &sizes.hidden}) {
      if (word < count) *size = std::stoi(words[word++]);
    }
    benchmark(sizes);
  });
  if (failure) print_error(failure.message);
  return failure.status;
}
