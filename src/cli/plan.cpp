// megalith plan: checks and sizes a job without running it, or searches for its layout.
#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "config/flags/fp8.h"
#include "config/flags/plan.h"
#include "config/inheritance.h"
#include "config/job.h"
#include "config/options/options.h"
#include "plan/report.h"

namespace megalith::cli {
namespace {

void drop_absent_tokenizer(TokenizerSettings& tokenizer) {
  if (!tokenizer.vocab_size) return;
  for (const Path& file : {tokenizer.model, tokenizer.vocab_file}) {
    if (file.empty() || is_present(file)) continue;
    note("{} does not exist; using --vocab-size instead of the tokenizer", file.string());
    tokenizer = {.vocab_size = tokenizer.vocab_size};
  }
}

/// With --vocab-size, a job can be planned without its tokenizer and token files.
Origin planned_origin(Options& options, TrainFlags& flags, int64_t ranks) {
  drop_absent_tokenizer(flags.origin.tokenizer);
  const auto drop_data = [&] {
    if (flags.origin.tokenizer.vocab_size) drop_absent_data(flags.data);
  };
  Problems problems = options.problems();
  if (!problems.empty()) {
    problems.check(drop_data);
    refuse_job(ranks, options, flags, problems);
  }
  World world(static_cast<int>(ranks));
  Origin origin;
  if (!problems.check([&] { origin = find_origin(world, flags.origin); })) {
    problems.check(drop_data);
    refuse_job_without_origin(ranks, options, flags, problems);
  }
  inherit_flags(options, origin);
  drop_data();
  return origin;
}

Job checked_job(const Options& options, const TrainFlags& flags, const Origin& origin,
                int64_t ranks) {
  World world(static_cast<int>(ranks));
  try {
    protect_saved_work(flags.origin, origin);
  } catch (const InputError& error) {
    note("warning: train would refuse to start: {}", error.what());
  }
  return to_job(world, options, flags, origin);
}

Cluster cluster_for(const Job& job, const TrainFlags& flags, const ClusterFlags& cluster_flags) {
  const Cluster cluster = to_cluster(cluster_flags, flags.device_settings(), job.trainer.precision);
  if (flags.fp8) check_fp8_for(cluster.rank.kind);
  return cluster;
}

Json plan_job(const Options& options, const TrainFlags& flags, const Origin& origin,
              const ClusterFlags& cluster_flags) {
  const Job job = checked_job(options, flags, origin, cluster_flags.ranks);
  const Cluster cluster = cluster_for(job, flags, cluster_flags);
  const auto samples =
      static_cast<double>(to_run_length(flags.batch, job.batch_sizes, job.data.seq_length).samples);
  const auto corpora =
      job.data.paths.empty() ? std::vector<CorpusUse>() : corpus_uses(job.data, samples);
  World alone;
  DryRunner dry_runner(cluster.rank, cluster.speeds);
  return plan_report(job, make_plan(dry_runner, workload_of(alone, job), cluster.speeds), cluster,
                     corpora);
}

Json search_layouts(Options& options, TrainFlags flags, const Origin& origin,
                    const ClusterFlags& cluster_flags) {
  if (!flags.batch.global_size) refuse("--search needs --global-batch-size, which it holds fixed");
  // The job is validated on one rank, where many flags that matter to the search have no effect.
  options.stop_reporting_ignored();
  flags.layout = {};
  flags.recompute = {};
  flags.batch.micro_size = 1;
  flags.batch.accumulation_steps.reset();
  const Job job = checked_job(options, flags, origin, 1);
  const Cluster cluster = cluster_for(job, flags, cluster_flags);
  const std::vector<Candidate> candidates = layout_candidates(
      job.trainer, job.batch_sizes, cluster_flags.ranks, cluster.speeds.ranks_per_node);
  World alone;
  return search_report(search(workload_of(alone, job), candidates, cluster), cluster);
}

}  // namespace

std::string plan_output(Arguments arguments) {
  Options options(
      "plan",
      "Validates a job without running it, and estimates its memory, FLOPs, communication volume "
      "and step time. It takes all the flags of train and needs no GPU. With --vocab-size it needs "
      "no data either.",
      "megalith plan --num-layers 32 --hidden-size 4096 --num-attention-heads 32 \\\n"
      "    --seq-length 4096 --vocab-size 32000 --bf16 --lr 3e-4 --train-iters 1000 \\\n"
      "    --global-batch-size 512 --device cuda --world-size 64 --search");
  bool as_json = false;
  bool searches = false;
  options.toggle("--json", as_json, "Prints one JSON object.");
  options.toggle(
      "--search", searches,
      "Lists the fastest layouts that fit in memory, each with its flags for parallelism, "
      "micro-batch size, activation recomputation and offloading. Use them in place of your own.");
  ClusterFlags cluster;
  add_cluster_flags(options, cluster);
  TrainFlags flags;
  add_train_flags(options, flags);
  // A search chooses the layout, so what is wrong with the given one does not matter.
  if (const Problems problems = options.try_parse(arguments); searches) problems.refuse_any();

  const Json report = with_sources(options, [&] {
    const Origin origin = planned_origin(options, flags, cluster.ranks);
    return searches ? search_layouts(options, flags, origin, cluster)
                    : plan_job(options, flags, origin, cluster);
  });
  if (as_json) return to_json_line(report) + "\n";
  return searches ? search_text(report) : plan_text(report);
}

void run_plan(Arguments arguments) { fmt::print("{}", plan_output(arguments)); }

}  // namespace megalith::cli
