#include "comm/failure.h"

#include <unistd.h>

#include <algorithm>
#include <new>

#include "base/error.h"
#include "base/machine.h"
#include "comm/pulse.h"

namespace megalith {
namespace {

/// A text is the digit of the status, then the rest with line breaks between.
struct ToldFailure {
  explicit ToldFailure(std::string_view text) : status(text.front() - '0') {
    const size_t first = text.find('\n');
    const size_t second = text.find('\n', first + 1);
    host = text.substr(1, first - 1);
    during = text.substr(first + 1, second - first - 1);
    message = text.substr(second + 1);
  }

  Failure of_rank(int64_t rank) const {
    return {status, with_activity(fmt::format("rank {} on {}: {}", rank, host, message), during)};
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

void raise_again(const Failure& failure) {
  if (failure.status == kBadInputStatus) throw InputError(failure.message);
  throw Error(failure.message);
}

std::string to_text(const Failure& failure, const World& world) {
  if (!failure) return "";
  return fmt::format("{}{}\n{}\n{}", failure.status, host_name(), world.pulse().during(),
                     failure.message);
}

Failure failure_of_job(std::span<const std::string> texts) {
  const auto first = std::ranges::find_if_not(texts, &std::string::empty);
  if (first == texts.end()) return {};
  const ToldFailure told(*first);
  const bool all_met_it = std::ranges::all_of(texts, [&](const std::string& text) {
    return !text.empty() && ToldFailure(text).message == told.message;
  });
  return all_met_it ? Failure{told.status, std::string(told.message)}
                    : told.of_rank(first - texts.begin());
}

int end_job(World& world, const Failure& own) {
  std::vector<std::string> texts;
  const Failure of_mpi = attempt([&] { texts = world.last_words(to_text(own, world)); });
  std::fflush(stdout);
  if (!texts.empty()) {
    const Failure failure = failure_of_job(texts);
    if (failure && world.is_first()) print_error(failure.message);
    return failure.status;
  }
  const Failure failure = ToldFailure(to_text(own ? own : of_mpi, world)).of_rank(world.rank());
  world.abort(failure);
  return failure.status;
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
