#include "comm/failure.h"

#include <unistd.h>

#include <new>

#include "base/error.h"
#include "base/machine.h"
#include "comm/heartbeat.h"

namespace megalith {
namespace {

/// The format is one digit for the status, then the other fields separated by newlines.
struct ParsedFailure {
  explicit ParsedFailure(std::string_view text) : status(text.front() - '0') {
    const size_t first = text.find('\n');
    const size_t second = text.find('\n', first + 1);
    host = text.substr(1, first - 1);
    during = text.substr(first + 1, second - first - 1);
    message = text.substr(second + 1);
  }

  int status;
  std::string_view host;
  std::string_view during;
  std::string_view message;
};

}  // namespace

Failure attempt(const std::function<void()>& action) {
  try {
    action();
    return {};
  } catch (const InputError& error) {
    return {kBadInputStatus, error.what()};
  } catch (const std::bad_alloc&) {
    return {1, "out of memory"};
  } catch (const std::exception& error) {
    return {1, error.what()};
  }
}

void rethrow(const Failure& failure) {
  if (failure.status == kBadInputStatus) throw InputError(failure.message);
  throw Error(failure.message);
}

std::string serialize_failure(const Failure& failure, const World& world) {
  if (!failure) return "";
  return fmt::format("{}{}\n{}\n{}", failure.status, host_name(),
                     world.heartbeat().state().during(), failure.message);
}

Failure failure_of_rank(int64_t rank, std::string_view serialized) {
  const auto [status, host, during, message] = ParsedFailure(serialized);
  return {status, with_activity(fmt::format("rank {} on {}: {}", rank, host, message), during)};
}

Failure failure_of_job(World& world, const Failure& own) {
  const std::optional<int> first = world.first_rank_where(static_cast<bool>(own));
  if (!first) return {};
  const std::string serialized = world.broadcast(serialize_failure(own, world), *first);
  const ParsedFailure parsed(serialized);
  const bool is_common = world.sum(own && own.message == parsed.message ? 1 : 0) == world.size();
  return is_common ? Failure{parsed.status, std::string(parsed.message)}
                   : failure_of_rank(*first, serialized);
}

std::string with_activity(std::string_view message, std::string_view during) {
  return during.empty() ? std::string(message) : fmt::format("{} ({})", message, during);
}

std::string error_line(std::string_view message) {
  return fmt::format("megalith: error: {}", message);
}

void print_error(std::string_view message) {
  dprintf(STDERR_FILENO, "%s\n", error_line(message).c_str());
}

}  // namespace megalith
