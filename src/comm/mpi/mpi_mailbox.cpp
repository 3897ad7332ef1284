#include "comm/mpi/mpi_mailbox.h"

#include <list>
#include <mutex>
#include <utility>

namespace megalith {
namespace {

// Errors are ignored: a rank that cannot be reached falls silent, which says more.
class MpiMailbox final : public ControlChannel {
 public:
  MpiMailbox(MpiProgress& progress, MPI_Comm communicator)
      : progress_(progress), communicator_(communicator) {}

  bool send(int rank, std::string text) override {
    const auto turn = progress_.try_turn();
    if (!turn || progress_.is_stranded()) return false;
    Outgoing& letter = outgoing_.emplace_back(Outgoing{std::move(text)});
    MPI_Isend(letter.text.data(), static_cast<int>(letter.text.size()), MPI_CHAR, rank, 0,
              communicator_, &letter.request);
    return true;
  }

  std::optional<std::vector<Letter>> collect() override {
    const auto turn = progress_.try_turn();
    if (!turn || progress_.is_stranded()) return std::nullopt;
    outgoing_.remove_if([](Outgoing& letter) {
      int has_left = 0;
      return MPI_Test(&letter.request, &has_left, MPI_STATUS_IGNORE) != MPI_SUCCESS ||
             has_left != 0;
    });
    std::vector<Letter> letters;
    // A probe that finds nothing may have brought something in for the next.
    for (int misses = 0; misses < 2;) misses = receive(letters) ? 0 : misses + 1;
    return letters;
  }

  bool has_sent_all() const override { return outgoing_.empty(); }

  void abort(int status) override {
    const auto turn = progress_.try_turn();  // If the main thread is stuck in MPI, without one.
    MPI_Abort(MPI_COMM_WORLD, status);
  }

 private:
  struct Outgoing {
    std::string text;
    MPI_Request request = MPI_REQUEST_NULL;
  };

  bool receive(std::vector<Letter>& letters) const {
    int has_come = 0;
    MPI_Status status;
    MPI_Iprobe(MPI_ANY_SOURCE, 0, communicator_, &has_come, &status);
    if (has_come == 0) return false;
    int length = 0;
    MPI_Get_count(&status, MPI_CHAR, &length);
    std::string text(length, ' ');
    if (MPI_Recv(text.data(), length, MPI_CHAR, status.MPI_SOURCE, 0, communicator_,
                 MPI_STATUS_IGNORE) != MPI_SUCCESS) {
      return false;
    }
    letters.push_back({status.MPI_SOURCE, std::move(text)});
    return true;
  }

  MpiProgress& progress_;
  MPI_Comm communicator_;
  std::list<Outgoing> outgoing_;
};

}  // namespace

std::unique_ptr<ControlChannel> open_mailbox(MpiProgress& progress, MPI_Comm communicator) {
  return std::make_unique<MpiMailbox>(progress, communicator);
}

}  // namespace megalith
