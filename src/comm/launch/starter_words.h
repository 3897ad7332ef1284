// An allocation in the words of each launcher.
//
// Where the job has its cores to itself, each rank is bound to an equal block of them. Elsewhere
// nothing is bound, and the ranks of a host divide its cores by count (seat.h).
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "comm/launch/allocation.h"
#include "comm/launch/starter.h"

namespace megalith {

/// The command line up to the program that is to be started. It names variables of the
/// environment, but holds none of their values.
std::vector<std::string> starter_words(const Starter& starter, const Allocation& allocation,
                                       std::string_view library);

}  // namespace megalith
