// The world over MPI. It makes only non-blocking calls, because blocking ones busy-wait on a core
// that another rank may need, and would stall the other transfers in flight.
#include <algorithm>
#include <array>
#include <numeric>
#include <sstream>
#include <thread>
#include <utility>

#include "base/error.h"
#include "comm/mpi/mpi_control_channel.h"
#include "comm/mpi/mpi_link.h"
#include "comm/transport.h"

namespace megalith {
namespace {

using TimePoint = MpiProgress::Clock::time_point;

/// One buffer for concatenated strings of known lengths.
struct JoinedTexts {
  explicit JoinedTexts(const std::vector<int>& lengths) : starts(lengths.size() + 1) {
    const int64_t total = std::reduce(lengths.begin(), lengths.end(), int64_t{0});
    expect(std::in_range<int>(total), "the texts of all ranks take less than 2 GiB");
    std::partial_sum(lengths.begin(), lengths.end(), starts.begin() + 1);
    bytes.resize(total);
  }

  std::vector<std::string> split() const {
    std::vector<std::string> texts(starts.size() - 1);
    for (size_t i = 0; i < texts.size(); ++i)
      texts[i].assign(bytes, starts[i], starts[i + 1] - starts[i]);
    return texts;
  }

  std::vector<int> starts;
  std::string bytes;
};

class MpiWorld final : public World {
 public:
  MpiWorld(int size, int rank, const std::shared_ptr<Heartbeat>& heartbeat)
      : World(size, rank, heartbeat), progress_(*heartbeat), control_(duplicate_world()) {}

  ~MpiWorld() override {
#if defined(MPICH_NUMVERSION) && MPICH_NUMVERSION < 40200000
    // In these versions a rank stops answering once it has closed its connections, and a rank that
    // starts closing later hangs. The pause lets all ranks leave their last collective first.
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
#endif
    MPI_Finalize();
  }

  std::unique_ptr<Link> connect(Device& device, const GroupPlace& place) override {
    const std::array<int, 2> own = {place.color, place.rank};
    std::vector<std::array<int, 2>> all(size());
    complete("create a group", MPI_Iallgather, own.data(), 2, MPI_INT, all.data(), 2, MPI_INT,
             MPI_COMM_WORLD);
    // MPI_Comm_split has no non-blocking form.
    Peers peers{.communicator = duplicate_world(), .own = place.rank};
    peers.ranks.resize(place.size);
    for (int rank = 0; rank < size(); ++rank) {
      if (all[rank][0] == place.color) peers.ranks.at(all[rank][1]) = rank;
    }
    auto host = std::make_unique<MpiLink>(progress_, peers);
    if (!transport().wrapper) return host;
    return transport().wrapper(device, std::move(host), place);
  }

  std::vector<std::string> exchange(const std::string& text) override {
    return gather_texts(text, MPI_COMM_WORLD, TimePoint::max());
  }

  std::vector<std::string> gather(const std::string& text) override {
    const int length = static_cast<int>(text.size());
    std::vector<int> lengths(is_first() ? size() : 0);
    complete("gather strings", MPI_Igather, &length, 1, MPI_INT, lengths.data(), 1, MPI_INT, 0,
             MPI_COMM_WORLD);
    JoinedTexts all(lengths);
    complete("gather strings", MPI_Igatherv, text.data(), length, MPI_CHAR, all.bytes.data(),
             lengths.data(), all.starts.data(), MPI_CHAR, 0, MPI_COMM_WORLD);
    return all.split();
  }

  int64_t sum(int64_t number) override {
    complete("all-reduce a number", MPI_Iallreduce, MPI_IN_PLACE, &number, 1, MPI_INT64_T, MPI_SUM,
             MPI_COMM_WORLD);
    return number;
  }

  void add_up(std::span<double> numbers) override {
    complete("all-reduce numbers", MPI_Iallreduce, MPI_IN_PLACE, numbers.data(),
             static_cast<int>(numbers.size()), MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  }

  void poll() override {
    heartbeat().tick();
    progress_.poll();
  }

  std::vector<std::string> final_exchange(const std::string& failure) override {
    if (progress_.is_broken()) return {};
    return gather_texts(failure, control_,
                        failure.empty() ? TimePoint::max() : progress_.failure_deadline());
  }

  std::unique_ptr<ControlChannel> open_control_channel() override {
    return std::make_unique<MpiControlChannel>(progress_, control_);
  }

 private:
  /// Starts a non-blocking call.
  template <class Call, class... Arguments>
  MPI_Request begin(const char* action, Call call, Arguments... arguments) {
    const auto lock = progress_.lock();
    MPI_Request request = MPI_REQUEST_NULL;
    check_mpi(call(arguments..., &request), action);
    return request;
  }

  /// Starts a non-blocking call and waits for it.
  template <class Call, class... Arguments>
  void complete(const char* action, Call call, Arguments... arguments) {
    MPI_Request request = begin(action, call, arguments...);
    progress_.wait_until([&] { return test(request); });
  }

  MPI_Comm duplicate_world() {
    MPI_Comm copy = MPI_COMM_NULL;
    complete("create a communicator", MPI_Comm_idup, MPI_COMM_WORLD, &copy);
    return copy;
  }

  /// Empty if some rank has not joined by the deadline.
  std::vector<std::string> gather_texts(const std::string& text, MPI_Comm ranks,
                                        TimePoint deadline) {
    lengths_.assign(size(), static_cast<int>(text.size()));
    MPI_Request request = begin("all-gather strings", MPI_Iallgather, MPI_IN_PLACE, 1, MPI_INT,
                                lengths_.data(), 1, MPI_INT, ranks);
    if (!progress_.wait_until([&] { return test(request); }, deadline)) return {};

    JoinedTexts all(lengths_);
    complete("all-gather strings", MPI_Iallgatherv, text.data(), lengths_[rank()], MPI_CHAR,
             all.bytes.data(), lengths_.data(), all.starts.data(), MPI_CHAR, ranks);
    return all.split();
  }

  MpiProgress progress_;
  MPI_Comm control_;          // For the final exchange and the control channel.
  std::vector<int> lengths_;  // It must outlive an exchange that timed out.
};

}  // namespace

std::string mpi_library() {
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
  int length = 0;
  MPI_Get_library_version(text.data(), &length);
  // Keep the first clause of: "Open MPI v4.1.4, package: ..." or "MPICH Version:\t4.0.2\n...".
  const std::string whole = text.data();
  std::istringstream words(whole.substr(0, whole.find_first_of(",\n")));
  std::string name;
  for (std::string word; words >> word;) {
    if (word != "Version:") name += (name.empty() ? "" : " ") + word;
  }
  return name;
}

std::unique_ptr<World> start_mpi(const std::shared_ptr<Heartbeat>& heartbeat) {
  int granted = 0;
  check_mpi(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &granted), "start");
  if (granted < MPI_THREAD_SERIALIZED) {
    fail(
        "{} does not support MPI_THREAD_SERIALIZED, which the watchdog thread needs; use an MPI "
        "library that does",
        mpi_library());
  }
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  int size = 0;
  int rank = 0;
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  return std::make_unique<MpiWorld>(size, rank, heartbeat);
}

}  // namespace megalith
