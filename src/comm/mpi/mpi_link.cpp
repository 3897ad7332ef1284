#include "comm/mpi/mpi_link.h"

#include <utility>

namespace megalith {
namespace {

// Beyond this size, a group's reductions and gathers use a tree.
constexpr int kMaxDirectRanks = 8;

// MPI guarantees 32767 tags. The lanes use the first, and collectives cycle through the rest.
constexpr int kCollectiveTags = 32767 - kMessageLanes;

class MpiTransfer final : public Transfer {
 public:
  /// It needs the MPI lock.
  MpiTransfer(MpiProgress& progress, std::unique_ptr<TransferTask> task)
      : progress_(progress), task_(std::move(task)) {
    progress_.add(*task_);
  }
  MpiTransfer(const MpiTransfer&) = delete;
  MpiTransfer& operator=(const MpiTransfer&) = delete;
  ~MpiTransfer() override { progress_.abandon(*task_); }

  void wait() override { progress_.finish(*task_); }

 private:
  MpiProgress& progress_;
  std::unique_ptr<TransferTask> task_;
};

}  // namespace

MpiLink::~MpiLink() {
  const auto lock = progress_.lock();
  if (!progress_.is_broken()) MPI_Comm_free(&peers_.communicator);
}

std::unique_ptr<Transfer> MpiLink::start(const Message& message) {
  const int tag = is_point_to_point(message)
                      ? message.lane
                      : kMessageLanes + static_cast<int>(collectives_++ % kCollectiveTags);
  const bool uses_tree = peers_.size() > kMaxDirectRanks && !is_point_to_point(message) &&
                         message.kind != Collective::kAllToAll;
  const auto start_task = uses_tree ? start_tree_transfer : start_direct_transfer;
  const auto lock = progress_.lock();
  return std::make_unique<MpiTransfer>(progress_,
                                       start_task(progress_.scratch(), peers_, message, tag));
}

}  // namespace megalith
