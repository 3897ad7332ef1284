// Turns an exception on any rank into one message and one exit status for the whole job.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "comm/world.h"

namespace megalith {

inline constexpr int kBadInputStatus = 2;

struct Failure {
  int status = 0;  ///< The exit status; 0 for no failure.
  std::string message;

  explicit operator bool() const { return status != 0; }
};

/// Runs `action`, and returns what it threw.
Failure attempt(const std::function<void()>& action);

[[noreturn]] void rethrow(const Failure& failure);

/// Serializes a failure with this rank's host and activity; "" for no failure.
std::string serialize_failure(const Failure& failure, const World& world);

/// The reverse. The message names the rank, its host and its activity.
Failure failure_of_rank(int64_t rank, std::string_view serialized);

/// Collective: the first of all ranks' failures. It names its rank unless all ranks had the same.
Failure failure_of_job(World& world, const Failure& own);

/// Appends RankState::during(), unless that is empty.
std::string with_activity(std::string_view message, std::string_view during);

std::string error_line(std::string_view message);

/// Works on any rank and any thread, even though `stderr` is silenced on all ranks but rank 0.
void print_error(std::string_view message);

}  // namespace megalith
