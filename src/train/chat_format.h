// Stores the chat template of a run's conversations in its checkpoints.
#pragma once

#include "data/dataset.h"
#include "train/job.h"

namespace megalith {

/// If the job trains on conversations, gives its tokenizer their chat template, and makes its
/// generation config stop at the token that ends the assistant's turn.
void adopt_chat_format(const Dataset& dataset, Job& job);

}  // namespace megalith
