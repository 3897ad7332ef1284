// How the failure of any rank becomes one message, and one exit status for the whole job.
#pragma once

#include <functional>
#include <span>
#include <string>

#include "comm/world.h"

namespace megalith {

struct Failure {
  int status = 0;  ///< 0: there was none.
  std::string message;

  explicit operator bool() const { return status != 0; }
};

/// Runs `action`, and returns what it threw.
Failure attempt(const std::function<void()>& action);

/// Throws it again.
[[noreturn]] void raise_again(const Failure& failure);

/// What a rank tells the others; empty for no failure.
std::string to_text(const Failure& failure);

/// The first failure in the texts of all ranks. Unless all met it, it names its rank and host.
Failure failure_of_job(std::span<const std::string> texts);

/// Every rank's last call, whether it failed or not. The first rank prints the job's failure, and
/// all return its status. If the others are still at work, this one prints its own and ends them.
int end_job(World& world, const Failure& own);

}  // namespace megalith
