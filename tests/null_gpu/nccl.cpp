// An NCCL that sends nothing. With NULL_GPU_NCCL_FAULT set, its first all-reduce hangs as it would
// on a broken network.
#include <nccl.h>

#include <atomic>
#include <chrono>
#include <thread>

#include "counts.h"

using megalith::null_gpu::count;

namespace {

std::atomic<ncclResult_t> background_state = ncclSuccess;

ncclResult_t create(ncclComm_t* communicator, const ncclConfig_t& config) {
  count("nccl_communicators");
  count("nccl_ctas", config.maxCTAs);
  *communicator = reinterpret_cast<ncclComm_t>(new char);
  return ncclSuccess;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): NCCL's are not in our style.
#define DO_NOTHING(function, ...) \
  ncclResult_t function(__VA_ARGS__) { return ncclSuccess; }

ncclResult_t ncclGetVersion(int* version) {
  *version = NCCL_VERSION_CODE;
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t) { return "a remote process exited"; }
const char* ncclGetLastError(ncclComm_t) { return "the null network is down"; }

ncclResult_t ncclCommInitRankConfig(ncclComm_t* made, int, ncclUniqueId, int,
                                    ncclConfig_t* config) {
  count("nccl_initialisations");
  return create(made, *config);
}

ncclResult_t ncclCommSplit(ncclComm_t, int colour, int, ncclComm_t* made, ncclConfig_t* config) {
  count("nccl_splits");
  *made = nullptr;
  return colour == NCCL_SPLIT_NOCOLOR ? ncclSuccess : create(made, *config);
}

ncclResult_t ncclCommDestroy(ncclComm_t communicator) {
  delete reinterpret_cast<char*>(communicator);
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t communicator) { return ncclCommDestroy(communicator); }

ncclResult_t ncclCommGetAsyncError(ncclComm_t, ncclResult_t* state) {
  *state = background_state;
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void*, void*, size_t, ncclDataType_t, ncclRedOp_t, ncclComm_t,
                           cudaStream_t) {
  if (std::getenv("NULL_GPU_NCCL_FAULT") != nullptr) {
    background_state = ncclRemoteError;
    std::this_thread::sleep_for(std::chrono::minutes(2));
  }
  return ncclSuccess;
}

DO_NOTHING(ncclGetUniqueId, ncclUniqueId*)
DO_NOTHING(ncclGroupStart)
DO_NOTHING(ncclGroupEnd)
DO_NOTHING(ncclAllGather, const void*, void*, size_t, ncclDataType_t, ncclComm_t, cudaStream_t)
DO_NOTHING(ncclReduceScatter, const void*, void*, size_t, ncclDataType_t, ncclRedOp_t, ncclComm_t,
           cudaStream_t)
DO_NOTHING(ncclSend, const void*, size_t, ncclDataType_t, int, ncclComm_t, cudaStream_t)
DO_NOTHING(ncclRecv, void*, size_t, ncclDataType_t, int, ncclComm_t, cudaStream_t)
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
