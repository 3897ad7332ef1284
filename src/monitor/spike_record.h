// What a run reports when it rolls back from a spike.
#pragma once

#include <string>

#include "monitor/records.h"

namespace megalith {

struct SpikeRecord {
  int64_t iteration = 0;  ///< Of the spike, and the last that is passed over.
  std::string measure;    ///< "lm_loss" or "grad_norm".
  double value = 0;
  double median = 0;

  int64_t first_iteration = 0;  ///< That is passed over.
  int64_t first_sample = 0;     ///< Of that iteration, counted from 0.
  int64_t samples = 0;
  std::string command;  ///< For a shell; it prints those samples.

  Moment checkpoint;  ///< From which the run goes on.
};

}  // namespace megalith
