// Turns the flags of `train`, and the model and tokenizer that it starts from, into a Job and its
// effective settings.
#pragma once

#include <string>
#include <vector>

#include "config/flags/train.h"
#include "config/origin.h"
#include "train/job.h"

namespace megalith {

/// Refuses with `problems` and all that it finds itself, in one message.
Job to_job(World& world, const Options& options, const TrainFlags& flags, const Origin& origin,
           Problems problems = {});

/// For flags that did not parse: refuses with `problems` and whatever else is wrong with the job.
/// It involves no other rank, and verifies no checkpoint.
[[noreturn]] void refuse_job(int64_t ranks, Options& options, const TrainFlags& flags,
                             Problems problems);

/// The same after find_origin() has refused. If the architecture was to come from the missing
/// model, it refuses with `problems` alone.
[[noreturn]] void refuse_job_without_origin(int64_t ranks, const Options& options,
                                            const TrainFlags& flags, const Problems& problems);

/// Assumes one data-parallel rank; see set_data_ranks().
DataSettings to_data_settings(const Options& options, const TrainFlags& flags,
                              const Origin& origin);

/// The `megatron` order depends on the global batch, which by default depends on the ranks.
void set_data_ranks(const TrainFlags& flags, int64_t data_ranks, DataSettings& data);

/// The final value of each flag, and its source. Values that were derived from other flags or taken
/// from a loaded model replace those of the option table.
std::vector<Setting> effective_settings(const Options& options, const Origin& origin,
                                        const Job& job);

/// Adds the device and its threads, which are chosen only after the job has been validated.
void add_chosen_device(std::vector<Setting>& settings, const DeviceSettings& chosen);

}  // namespace megalith
