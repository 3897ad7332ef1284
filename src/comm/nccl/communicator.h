// The dynamically loaded NCCL library, and its communicators.
#pragma once

#include <nccl.h>

#include <mutex>
#include <string>
#include <vector>

#include "device/cuda/runtime.h"

namespace megalith {

/// The loaded library, with all communicators of this process.
class Nccl {
 public:
  explicit Nccl(void* library) : library_(library) {}

  /// Throws "NCCL cannot <action>: ..." unless the status is ncclSuccess.
  void check(ncclResult_t status, const char* action) const;

  /// An asynchronous error, such as a network failure, or "". Any thread may call it.
  std::string fault();

 private:
  friend class Communicator;

  template <class Function>
  Function find(const char* name) const {
    return reinterpret_cast<Function>(find_symbol(library_, name));
  }

  /// After a failure, when kernels may be waiting for ranks that will never answer.
  void abort_all();

  void* library_;
  std::mutex mutex_;  // Guards the list.
  std::vector<ncclComm_t> communicators_;

 public:
#define MEGALITH_NCCL(name, function) \
  decltype(&(function)) const name = find<decltype(&(function))>(#function)
  MEGALITH_NCCL(get_version, ncclGetVersion);
  MEGALITH_NCCL(error_name, ncclGetErrorString);
  MEGALITH_NCCL(last_error, ncclGetLastError);
  MEGALITH_NCCL(get_async_error, ncclCommGetAsyncError);
  MEGALITH_NCCL(get_id, ncclGetUniqueId);
  MEGALITH_NCCL(join, ncclCommInitRankConfig);
  MEGALITH_NCCL(split, ncclCommSplit);
  MEGALITH_NCCL(destroy, ncclCommDestroy);
  MEGALITH_NCCL(abort, ncclCommAbort);
  MEGALITH_NCCL(group_start, ncclGroupStart);
  MEGALITH_NCCL(group_end, ncclGroupEnd);
  MEGALITH_NCCL(all_reduce, ncclAllReduce);
  MEGALITH_NCCL(all_gather, ncclAllGather);
  MEGALITH_NCCL(reduce_scatter, ncclReduceScatter);
  MEGALITH_NCCL(send, ncclSend);
  MEGALITH_NCCL(receive, ncclRecv);
#undef MEGALITH_NCCL
};

class Communicator {
 public:
  /// Returns when all `size` ranks have joined with the same id.
  Communicator(Nccl& nccl, const ncclUniqueId& id, int size, int rank, int max_ctas);

  /// All ranks of `parent` call this together, and those of one color share the result. A rank
  /// with NCCL_SPLIT_NOCOLOR gets none.
  Communicator(const Communicator& parent, int color, int rank, int max_ctas);

  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  ~Communicator();

  Nccl& nccl() const { return nccl_; }
  ncclComm_t get() const { return handle_; }

 private:
  void register_handle();

  Nccl& nccl_;
  ncclComm_t handle_ = nullptr;
};

}  // namespace megalith
