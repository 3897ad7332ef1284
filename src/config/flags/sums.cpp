#include "config/flags/sums.h"

#include "base/error.h"
#include "base/integers.h"

namespace megalith {
namespace {

constexpr const char* kReproducibleFlag = "--reproducible-sums";
constexpr const char* kBf16SumsFlag = "--grad-reduce-in-bf16";

void check_reproducible(const Options& options, const SumFlags& flags, const Job& job) {
  if (flags.are_sent_in_bf16) {
    refuse(
        "{} rounds each rank's partial sum, so it contradicts {}; leave one out, or on a resumed "
        "run turn it off with {} or {}",
        kBf16SumsFlag, kReproducibleFlag, negation_of(kBf16SumsFlag),
        negation_of(kReproducibleFlag));
  }
  if (options.given("--fast-attention")) {
    refuse("--fast-attention is not deterministic, so it contradicts {}; leave one out",
           kReproducibleFlag);
  }
  if (options.is_turned_off("--portable-dropout"))
    refuse("{} needs --portable-dropout; leave out --no-portable-dropout", kReproducibleFlag);
  const BatchSizes& sizes = job.batch_sizes;
  const int64_t share = sizes.global / sizes.data_ranks;
  if (const int64_t micro = job.loop.evaluation_micro_size.value_or(sizes.micro);
      share % micro != 0) {
    refuse(
        "with {}, --eval-micro-batch-size {} must divide each data-parallel rank's {} samples of a "
        "global batch; try {}",
        kReproducibleFlag, micro, share, nearest_divisor(share, micro));
  }
}

}  // namespace

void add_sum_flags(Options& options, SumFlags& flags) {
  options.toggle(kReproducibleFlag, flags.are_reproducible,
                 "Gives the same bits on any number of data-parallel ranks and at any ZeRO stage, "
                 "for one micro-batch size, by summing gradients in 64-bit fixed point. It implies "
                 "--portable-dropout.");
  options.toggle(kBf16SumsFlag, flags.are_sent_in_bf16,
                 "Sends gradients between the replicas in bf16, which halves their traffic. Each "
                 "rank still accumulates them in fp32.");
}

void set_sums(const Options& options, const SumFlags& flags, Job& job) {
  const MeshShape& mesh = job.trainer.layout.mesh;
  if (flags.are_reproducible) {
    check_reproducible(options, flags, job);
    job.trainer.sums = GradientSums::kReproducible;
    job.batch_sizes.is_round_robin = mesh.experts > 1;
  } else if (flags.are_sent_in_bf16) {
    job.trainer.sums = GradientSums::kBf16;
    if (mesh.replicas() == 1)
      options.report_ignored({kBf16SumsFlag}, "with one copy of the weights");
  }
}

}  // namespace megalith
