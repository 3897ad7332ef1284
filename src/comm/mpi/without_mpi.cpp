#include "comm/transport.h"

namespace megalith {

std::string mpi_library() { return {}; }

std::unique_ptr<World> start_mpi(const std::shared_ptr<Heartbeat>& heartbeat) {
  return std::make_unique<World>(1, 0, heartbeat);
}

}  // namespace megalith
