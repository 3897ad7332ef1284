// The world over MPI. It makes only non-blocking calls, because blocking ones busy-wait on a core
// that another rank may need, and would stall the other transfers in flight.
#include <array>
#include <sstream>
#include <thread>
#include <utility>

#include "base/error.h"
#include "base/machine.h"
#include "comm/mpi/mpi_control_channel.h"
#include "comm/mpi/mpi_link.h"
#include "comm/transport.h"
#include "comm/tree_world.h"
#include "device/gpu/backend.h"

namespace megalith {
namespace {

using TimePoint = MpiProgress::Clock::time_point;

class MpiWorld final : public TreeWorld {
 public:
  MpiWorld(int size, int rank, const std::shared_ptr<Heartbeat>& heartbeat)
      : TreeWorld(size, rank, heartbeat, host_name()),
        progress_(*heartbeat),
        control_(duplicate_world()),
        texts_(duplicate_world()) {}

  ~MpiWorld() override {
    prober_ = {};
#if defined(MPICH_NUMVERSION) && MPICH_NUMVERSION < 40200000
    // In these versions a rank stops answering once it has closed its connections, and a rank that
    // starts closing later hangs. The pause lets all ranks leave their last collective first.
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
#endif
    MPI_Finalize();
  }

  std::unique_ptr<Link> connect(Device& device, const GroupPlace& place) override {
    // MPI_Comm_split has no non-blocking form.
    auto host = std::make_unique<MpiLink>(progress_, Peers{duplicate_world(), place});
    if (device.kind() == DeviceKind::kXpu && place.use == GroupUse::kPipeline) keep_probing();
    if (!transport().wrapper) return host;
    return transport().wrapper(device, std::move(host), place);
  }

  std::string send_receive(int to, const std::string& text, int from) override {
    expect(std::in_range<int>(text.size()), "a text between ranks takes less than 2 GiB");
    MPI_Request sent = to == kNobody
                           ? MPI_REQUEST_NULL
                           : begin("send a string", MPI_Isend, text.data(),
                                   static_cast<int>(text.size()), MPI_CHAR, to, 0, texts_);
    std::string received = from == kNobody ? "" : receive(from);
    progress_.wait_until([&] { return test(sent); });
    return received;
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

  bool final_barrier(bool has_failed) override {
    if (progress_.is_broken()) return false;
    MPI_Request request = begin("wait for the other ranks", MPI_Ibarrier, control_);
    return progress_.wait_until([&] { return test(request); },
                                has_failed ? progress_.failure_deadline() : TimePoint::max());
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

  /// Beside oneCCL, a pipeline's messages go through MPI, which moves them only inside its calls.
  /// A rank that is held up in oneCCL makes none, and the next stage would wait for ever.
  void keep_probing() {
    if (prober_.joinable()) return;
    prober_ = std::jthread([this](const std::stop_token& stop) {
      for (; !stop.stop_requested(); std::this_thread::sleep_for(std::chrono::milliseconds(1))) {
        const auto lock = progress_.lock();
        if (progress_.is_broken()) return;
        int has_arrived = 0;
        MPI_Iprobe(rank(), 0, texts_, &has_arrived, MPI_STATUS_IGNORE);
      }
    });
  }

  std::string receive(int from) {
    int length = 0;
    progress_.wait_until([&] {
      int has_arrived = 0;
      MPI_Status status;
      check_mpi(MPI_Iprobe(from, 0, texts_, &has_arrived, &status), "receive a string");
      if (has_arrived != 0) MPI_Get_count(&status, MPI_CHAR, &length);
      return has_arrived != 0;
    });
    std::string text(length, ' ');
    complete("receive a string", MPI_Irecv, text.data(), length, MPI_CHAR, from, 0, texts_);
    return text;
  }

  MpiProgress progress_;
  MPI_Comm control_;  // For the final barrier and the control channel.
  MPI_Comm texts_;
  std::jthread prober_;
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
  // The watchdog's thread takes turns with the main one. oneCCL's calls MPI at any time.
  const bool has_oneccl = built_gpu_kind() == DeviceKind::kXpu;
  const int needed = has_oneccl ? MPI_THREAD_MULTIPLE : MPI_THREAD_SERIALIZED;
  int granted = 0;
  check_mpi(MPI_Init_thread(nullptr, nullptr, needed, &granted), "start");
  if (granted < needed) {
    fail("{} does not support MPI_THREAD_{} needs; use an MPI library that does", mpi_library(),
         has_oneccl ? "MULTIPLE, which oneCCL" : "SERIALIZED, which the watchdog thread");
  }
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  int size = 0;
  int rank = 0;
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  return std::make_unique<MpiWorld>(size, rank, heartbeat);
}

}  // namespace megalith
