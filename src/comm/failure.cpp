#include "comm/failure.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <new>
#include <thread>

#include "base/error.h"
#include "base/machine.h"

namespace megalith {
namespace {

constexpr int kBadInputStatus = 2;

// A text is the digit of the status, the host, a line break, and the message.

std::string_view host_in(std::string_view text) { return text.substr(1, text.find('\n') - 1); }
std::string_view message_in(std::string_view text) { return text.substr(text.find('\n') + 1); }

std::string located(int64_t rank, std::string_view host, std::string_view message) {
  return fmt::format("rank {} on {}: {}", rank, host, message);
}

/// On the descriptor, because `stderr` is silent on most ranks.
void print_error(const std::string& message) {
  std::fflush(stdout);
  dprintf(STDERR_FILENO, "megalith: error: %s\n", message.c_str());
}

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

std::string to_text(const Failure& failure) {
  return failure ? fmt::format("{}{}\n{}", failure.status, host_name(), failure.message) : "";
}

Failure failure_of_job(std::span<const std::string> texts) {
  const auto first = std::ranges::find_if_not(texts, &std::string::empty);
  if (first == texts.end()) return {};
  const std::string_view message = message_in(*first);
  const bool all_met_it = std::ranges::all_of(
      texts, [&](const std::string& text) { return !text.empty() && message_in(text) == message; });
  return {first->front() - '0', all_met_it
                                    ? std::string(message)
                                    : located(first - texts.begin(), host_in(*first), message)};
}

int end_job(World& world, const Failure& own) {
  std::vector<std::string> texts;
  const Failure of_mpi = attempt([&] { texts = world.last_words(to_text(own)); });
  if (!texts.empty()) {
    const Failure failure = failure_of_job(texts);
    if (failure && world.is_first()) print_error(failure.message);
    return failure.status;
  }
  const Failure& failure = own ? own : of_mpi;
  print_error(located(world.rank(), host_name(), failure.message));
  // A launcher that is told to abort drops the output that it has not passed on yet.
  std::this_thread::sleep_for(std::chrono::milliseconds(200));
  world.abort(std::max(failure.status, 1));
  return failure.status;
}

}  // namespace megalith
