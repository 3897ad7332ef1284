// How the failure of any rank becomes one message, and one exit status for the whole job.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "comm/world.h"

namespace megalith {

inline constexpr int kBadInputStatus = 2;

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
std::string to_text(const Failure& failure, const World& world);

/// The first failure in the texts of all ranks. Unless all met it, it names its rank, its host
/// and its activity.
Failure failure_of_job(std::span<const std::string> texts);

/// Every rank's last call, whether it failed or not. The first rank prints the job's failure, and
/// all return its status. If the others are still at work, this one ends them with its own.
int end_job(World& world, const Failure& own);

/// `during` is as Heartbeat gives it, and may be empty.
std::string with_activity(std::string_view message, std::string_view during);

std::string error_line(std::string_view message);

/// Any rank and any thread may call it, though `stderr` is silent on most ranks.
void print_error(std::string_view message);

}  // namespace megalith
