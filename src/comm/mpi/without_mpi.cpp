#include "comm/mpi/start.h"

namespace megalith {

std::string mpi_library() { return {}; }

std::unique_ptr<World> start_mpi() { return std::make_unique<World>(); }

}  // namespace megalith
