#include "config/job_data.h"

namespace megalith {
namespace {

int64_t seq_length_of(const TrainFlags& flags, const Origin& origin) {
  const bool is_known = !flags.data.seq_length && origin.model;
  return required(is_known ? origin.model->seq_length : flags.data.seq_length, "--seq-length");
}

}  // namespace

DataSettings to_data_settings(const Options& /*options*/, const TrainFlags& flags,
                              const Origin& origin) {
  DataSettings data = to_data_settings(flags.data);
  data.seed = flags.seed;
  data.seq_length = seq_length_of(flags, origin);
  data.vocabulary_size = origin.vocabulary;
  if (origin.tokenizer) {
    data.eod = origin.tokenizer->eod();
    data.tokenizer_fingerprint = origin.tokenizer->stamp().fingerprint;
  }
  return data;
}

}  // namespace megalith
