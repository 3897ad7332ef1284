#include "comm/world.h"

#include "comm/failure.h"
#include "comm/pulse.h"

namespace megalith {

World::World(int size, int rank) : World(size, rank, std::make_shared<Heartbeat>()) {}

World::World(int size, int rank, std::shared_ptr<Heartbeat> pulse)
    : size_(size), rank_(rank), pulse_(std::move(pulse)) {}

void World::together(const std::function<void()>& action) {
  if (size_ == 1) return action();
  const Failure own = attempt(action);
  if (sum(own ? 1 : 0) > 0) raise_again(failure_of_job(exchange(to_text(own, *this))));
}

}  // namespace megalith
