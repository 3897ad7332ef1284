// The data settings of a job.
#include "config/job.h"

#include <algorithm>

#include "base/error.h"
#include "config/megatron/data.h"

namespace megalith {
namespace {

int64_t seq_length_of(const DataFlags& flags, const Origin& origin) {
  if (flags.seq_length && flags.encoder_length && flags.seq_length != flags.encoder_length) {
    refuse("--seq-length {} and --encoder-seq-length {} are the same setting; give one",
           *flags.seq_length, *flags.encoder_length);
  }
  const std::optional<int64_t> given = flags.seq_length ? flags.seq_length : flags.encoder_length;
  return required(!given && origin.model ? origin.model->seq_length : given, "--seq-length");
}

DataOrder order_of(const Options& options, const DataFlags& flags, const DataPosition& saved) {
  if (!saved.has_begun() || saved.order == flags.order) return flags.order;
  if (!options.given("--data-order")) return saved.order;
  if (flags.megatron.may_reorder) return flags.order;
  note("the run keeps its --data-order {}; --allow-data-reorder would let it change",
       saved.order == DataOrder::kStream ? "stream" : "megatron");
  return saved.order;
}

int64_t bounded_product(int64_t a, int64_t b) {
  return b == 0 ? 0 : std::min(a, kLargestPosition / b) * b;
}

}  // namespace

DataSettings to_data_settings(const Options& options, const TrainFlags& flags,
                              const Origin& origin) {
  DataSettings data = to_data_settings(flags.data);
  data.seed = flags.seed;
  data.seq_length = seq_length_of(flags.data, origin);
  data.vocabulary_size = origin.vocabulary;
  const DataPosition& saved = origin.progress.training_data;
  data.order = order_of(options, flags.data, saved);
  if (data.order == DataOrder::kMegatron && flags.data.is_cyclic) {
    refuse(
        "--dataloader-type cyclic is not supported, because its order depends on the layout; use "
        "single");
  }
  const SavedModel* described = origin.described();
  const ModelTask task =
      task_of(flags.model, described != nullptr ? described->config.get() : nullptr);
  data.objective = task.objective;
  set_noise(options, flags.data.noise, task.has_sentence_head, data);
  report_ignored_data_flags(options, flags.data, data);
  if (!packs_documents(data.objective)) data.eod_rules = {};
  if (origin.tokenizer) {
    data.eod = origin.tokenizer->eod();
    data.tokenizer_fingerprint = origin.tokenizer->stamp().fingerprint;
    if (!packs_documents(data.objective)) data.roles = origin.tokenizer->roles();
  }
  set_packing(options, flags.data.packing, origin.tokenizer.get(), data);
  const BatchFlags& batch = flags.batch;
  if (saved.megatron.planned_samples && !batch.iterations && !batch.samples && !batch.tokens) {
    data.megatron.planned_samples[0] = *saved.megatron.planned_samples;
  } else {
    set_data_ranks(flags, 1, data);
  }
  if (origin.resumed) require_converted_data(*origin.resumed, data);
  return data;
}

void set_data_ranks(const TrainFlags& flags, int64_t data_ranks, DataSettings& data) {
  if (data.order != DataOrder::kMegatron) return;
  // Only the global batch size matters, so `samples` does not require the others.
  BatchFlags batch = flags.batch;
  if (batch.global_size) batch.accumulation_steps.reset();
  if (batch.global_size || (batch.samples && !batch.micro_size)) batch.micro_size = 1;
  if (!batch.global_size) batch.ramp.clear();
  const BatchSizes sizes = to_batch_sizes(batch, data_ranks, data.seq_length);
  const RunLength length = to_run_length(batch, sizes, data.seq_length);
  const LoopSettings& loop = flags.run.loop;
  const int64_t evaluation = bounded_product(loop.evaluation_batches, sizes.global);
  const int64_t validations =
      std::min(length.iterations, kLargestPosition) / loop.evaluation_interval + 1;
  data.megatron.planned_samples = {std::min(length.samples, kLargestPosition),
                                   bounded_product(validations, evaluation), evaluation};
}

}  // namespace megalith
