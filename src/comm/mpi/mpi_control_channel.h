// The control channel over MPI. It shares the MPI lock with the main thread, whose calls never
// block. MPI errors are ignored: the watchdog reports an unreachable rank with a better message.
#pragma once

#include <list>
#include <utility>

#include "comm/control_channel.h"
#include "comm/mpi/progress.h"

namespace megalith {

class MpiControlChannel final : public ControlChannel {
 public:
  /// Nothing else may send or receive on the communicator, though collectives may use it.
  MpiControlChannel(MpiProgress& progress, MPI_Comm communicator)
      : progress_(progress), communicator_(communicator) {}

  bool send(int rank, std::string text) override {
    const auto lock = progress_.try_lock();
    if (!lock || progress_.is_broken()) return false;
    Outgoing& message = outgoing_.emplace_back(Outgoing{std::move(text)});
    MPI_Isend(message.text.data(), static_cast<int>(message.text.size()), MPI_CHAR, rank, 0,
              communicator_, &message.request);
    return true;
  }

  std::optional<std::vector<ControlMessage>> receive() override {
    const auto lock = progress_.try_lock();
    if (!lock || progress_.is_broken()) return std::nullopt;
    outgoing_.remove_if([](Outgoing& message) {
      int is_sent = 0;
      return MPI_Test(&message.request, &is_sent, MPI_STATUS_IGNORE) != MPI_SUCCESS || is_sent != 0;
    });
    std::vector<ControlMessage> messages;
    // A probe that finds nothing still drives MPI's progress, so the next one may succeed.
    for (int misses = 0; misses < 2;) misses = receive_one(messages) ? 0 : misses + 1;
    return messages;
  }

  bool has_sent_all() const override { return outgoing_.empty(); }

  void abort(int status) override {
    const auto lock = progress_.try_lock();  // It goes ahead if the main thread is stuck in MPI.
    MPI_Abort(MPI_COMM_WORLD, status);
  }

 private:
  struct Outgoing {
    std::string text;
    MPI_Request request = MPI_REQUEST_NULL;
  };

  bool receive_one(std::vector<ControlMessage>& messages) const {
    int has_arrived = 0;
    MPI_Status status;
    MPI_Iprobe(MPI_ANY_SOURCE, 0, communicator_, &has_arrived, &status);
    if (has_arrived == 0) return false;
    int length = 0;
    MPI_Get_count(&status, MPI_CHAR, &length);
    std::string text(length, ' ');
    if (MPI_Recv(text.data(), length, MPI_CHAR, status.MPI_SOURCE, 0, communicator_,
                 MPI_STATUS_IGNORE) != MPI_SUCCESS) {
      return false;
    }
    messages.push_back({status.MPI_SOURCE, std::move(text)});
    return true;
  }

  MpiProgress& progress_;
  MPI_Comm communicator_;
  std::list<Outgoing> outgoing_;
};

}  // namespace megalith
