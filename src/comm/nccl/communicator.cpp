#include "comm/nccl/communicator.h"

#include <exception>
#include <thread>
#include <utility>

#include "base/error.h"

namespace megalith {
namespace {

/// Communicators that shared their resources would wait for each other.
ncclConfig_t config_of(int max_ctas) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.maxCTAs = max_ctas;
  config.splitShare = 0;
  return config;
}

}  // namespace

void Nccl::check(ncclResult_t status, const char* action) const {
  if (status == ncclSuccess) return;
  fail("NCCL cannot {}: {} ({}); set NCCL_DEBUG=INFO for details, or use --distributed-backend mpi",
       action, error_name(status), last_error(nullptr));
}

std::string Nccl::fault() {
  const std::scoped_lock lock(mutex_);
  for (ncclComm_t communicator : communicators_) {
    ncclResult_t state = ncclSuccess;
    get_async_error(communicator, &state);
    if (state != ncclSuccess && state != ncclInProgress) {
      return fmt::format("has an NCCL error: {} ({}); set NCCL_DEBUG=INFO for details",
                         error_name(state), last_error(communicator));
    }
  }
  return {};
}

void Nccl::abort_all() {
  // In parallel, because each abort frees memory, which waits for the other communicators' kernels.
  std::vector<std::jthread> threads;
  const std::scoped_lock lock(mutex_);
  for (ncclComm_t communicator : std::exchange(communicators_, {})) {
    threads.emplace_back(abort, communicator);
  }
}

Communicator::Communicator(Nccl& nccl, const ncclUniqueId& id, int size, int rank, int max_ctas)
    : nccl_(nccl) {
  ncclConfig_t config = config_of(max_ctas);
  nccl_.check(nccl_.join(&handle_, size, id, rank, &config), "join the other ranks");
  register_handle();
}

Communicator::Communicator(const Communicator& parent, int color, int rank, int max_ctas)
    : nccl_(parent.nccl_) {
  ncclConfig_t config = config_of(max_ctas);
  nccl_.check(nccl_.split(parent.handle_, color, rank, &handle_, &config), "create a group");
  if (handle_ != nullptr) register_handle();
}

void Communicator::register_handle() {
  const std::scoped_lock lock(nccl_.mutex_);
  nccl_.communicators_.push_back(handle_);
}

Communicator::~Communicator() {
  if (std::uncaught_exceptions() > 0) nccl_.abort_all();
  std::unique_lock lock(nccl_.mutex_);
  if (std::erase(nccl_.communicators_, handle_) == 0) return;
  lock.unlock();
  nccl_.destroy(handle_);
}

}  // namespace megalith
