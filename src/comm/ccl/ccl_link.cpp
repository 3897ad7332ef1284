// Collectives between Intel GPUs, through oneCCL. Each group has a communicator and a queue, which
// events order with the device's work. A call may block the host until the whole group has made it.
//
// oneCCL's send and recv block the host until the peer makes the matching call, which would
// deadlock a pipeline. So those messages go through host memory and MPI.
#include <algorithm>
#include <cstdlib>
#include <exception>
#include <iostream>
#include <oneapi/ccl.hpp>
#include <thread>
#include <utility>

#include "base/environment.h"
#include "base/error.h"
#include "comm/gpu_collectives.h"
#include "comm/transport.h"
#include "device/xpu/xpu_device.h"

namespace megalith {
namespace {

/// As it starts, oneCCL prints warnings to standard output, where a command's JSON may go.
class OutputAsErrors {
 public:
  OutputAsErrors() = default;
  OutputAsErrors(const OutputAsErrors&) = delete;
  OutputAsErrors& operator=(const OutputAsErrors&) = delete;
  ~OutputAsErrors() { std::cout.rdbuf(output_); }

 private:
  std::streambuf* output_ = std::cout.rdbuf(std::cerr.rdbuf());
};

/// Its fastest kernels take no bytes, so even data that is only moved keeps its type.
ccl::datatype ccl_type(DType type) {
  using enum ccl::datatype;
  switch (type) {
    case DType::kF32:
      return float32;
    case DType::kBF16:
      return bfloat16;
    case DType::kF16:
      return float16;
    case DType::kF64:
      return float64;
    case DType::kI64:
      return int64;
    default:
      return uint8;
  }
}

/// The group's first rank creates the store, and its address reaches the others in one all-reduce.
ccl::shared_ptr_class<ccl::kvs> share_store(Link& host, const GroupPlace& place) {
  ccl::shared_ptr_class<ccl::kvs> store = place.rank == 0 ? ccl::create_main_kvs() : nullptr;
  ccl::kvs::address_type address = store ? store->get_address() : ccl::kvs::address_type();
  std::vector<float> numbers(address.begin(), address.end());
  const Tensor x = Tensor::borrow(numbers.data(), DType::kF32, {1, std::ssize(numbers)});
  host.start({Collective::kAllReduce, x, x})->wait();
  std::ranges::copy(numbers, address.begin());
  return store ? store : ccl::create_kvs(address);
}

ccl::communicator create_communicator(const sycl::queue& queue, const GroupPlace& place,
                                      ccl::shared_ptr_class<ccl::kvs> store) {
  ccl::device device = ccl::create_device(queue.get_device());
  const ccl::context context = ccl::create_context(queue.get_context());
  return ccl::create_communicator(place.size, place.rank, device, context, std::move(store));
}

/// One side of an all-to-all as oneCCL wants it: all that is for one peer together, in rank order.
class PackedSlices {
 public:
  PackedSlices(Device& device, const Tensor& x, const std::vector<PeerSlice>& slices, int ranks)
      : x_(x), counts_(ranks) {
    std::vector<std::vector<Extent>> by_peer(ranks);
    for (const auto& [peer, elements] : slices) {
      if (elements.count > 0) by_peer[peer].push_back(elements);
      counts_[peer] += elements.count;
    }
    int64_t total = 0;
    for (const std::vector<Extent>& of_peer : by_peer) {
      for (const Extent& elements : of_peer) {
        if (runs_.empty() || runs_.back().end() != elements.first)
          runs_.push_back({elements.first, 0});
        runs_.back().count += elements.count;
        total += elements.count;
      }
    }
    packed_ =
        runs_.size() == 1 ? x.view({1, total}, runs_[0].first) : device.empty(x.type(), {1, total});
    if (runs_.size() == 1) runs_.clear();
  }

  void* data() const { return packed_.data(); }
  const std::vector<size_t>& counts() const { return counts_; }

  void pack(sycl::queue& queue) const {
    for_each_run([&](void* own, void* packed, int64_t bytes) { queue.memcpy(packed, own, bytes); });
  }

  void unpack(sycl::queue& queue) const {
    for_each_run([&](void* own, void* packed, int64_t bytes) { queue.memcpy(own, packed, bytes); });
  }

 private:
  template <class Copy>
  void for_each_run(const Copy& copy) const {
    int64_t place = 0;
    for (const auto& [first, count] : runs_) {
      const Tensor own = x_.view({1, count}, first);
      copy(own.data(), packed_.data(0, std::exchange(place, place + count)), own.bytes());
    }
  }

  Tensor x_;
  Tensor packed_;             // A part of x_, if the slices already lie in that order.
  std::vector<Extent> runs_;  // Otherwise, the parts of x_ to copy.
  std::vector<size_t> counts_;
};

/// Whether oneCCL holds up a queue until a call is done. Otherwise only its own event tells.
bool is_ordered_by(const sycl::queue& queue) {
  return queue.get_backend() == sycl::backend::ext_oneapi_level_zero &&
         env_string("CCL_TOPO_ALGO") != "0";
}

struct CclTransfer final : Transfer {
  explicit CclTransfer(XpuDevice& xpu) : device(xpu) {}

  void wait() override {
    while (!is_ordered_by(device.sycl_queue()) && !done.test())
      std::this_thread::sleep_for(std::chrono::microseconds(100));
    device.queue().wait_for(*end);
    if (received) received->unpack(device.sycl_queue());
  }

  XpuDevice& device;
  ccl::event done;
  std::unique_ptr<GpuEvent> end = device.queue().create_event(GpuEvent::kForOrder);
  std::optional<PackedSlices> sent;
  std::optional<PackedSlices> received;
};

class CclLink final : public Link {
 public:
  CclLink(XpuDevice& device, const GroupPlace& place, std::unique_ptr<Link> host)
      : device_(device),
        size_(place.size),
        queue_(device.sycl_queue().get_device()),
        stream_(ccl::create_stream(queue_.get())),
        communicator_(create_communicator(queue_.get(), place, share_store(*host, place))),
        staging_(host_staging(queue_.pinned_memory())),
        staged_(staging_(device, std::move(host), place)) {}

  // After a failure its work may never end.
  ~CclLink() override {
    if (std::uncaught_exceptions() == 0) queue_.drain();
  }

  std::unique_ptr<Transfer> start(const Message& message) override {
    if (is_point_to_point(message)) return staged_->start(message);
    auto transfer = std::make_unique<CclTransfer>(device_);
    if (message.kind == Collective::kAllToAll) {
      transfer->sent.emplace(device_, message.from, message.sent, size_).pack(device_.sycl_queue());
      transfer->received.emplace(device_, message.to, message.received, size_);
    }
    device_.queue().record(*transfer->end);
    queue_.wait_for(*transfer->end);
    transfer->done = call(message, *transfer);
    queue_.record(*transfer->end);
    return transfer;
  }

 private:
  ccl::event call(const Message& message, const CclTransfer& transfer) {
    const Tensor& from = message.from;
    const Tensor& to = message.to;
    const ccl::datatype type = ccl_type(to.type());
    constexpr auto kSum = ccl::reduction::sum;
    switch (message.kind) {
      case Collective::kAllReduce:
        return ccl::allreduce(from.data(), to.data(), to.size(), type, kSum, communicator_,
                              stream_);
      case Collective::kReduceScatter:
        return ccl::reduce_scatter(from.data(), to.data(), to.size(), type, kSum, communicator_,
                                   stream_);
      case Collective::kAllGather:
        return ccl::allgather(from.data(), to.data(), from.size(), type, communicator_, stream_);
      default:
        return ccl::alltoallv(transfer.sent->data(), transfer.sent->counts(),
                              transfer.received->data(), transfer.received->counts(), type,
                              communicator_, stream_);
    }
  }

  XpuDevice& device_;
  int size_;
  XpuQueue queue_;
  ccl::stream stream_;
  ccl::communicator communicator_;
  LinkWrapper staging_;  // It owns the memory of staged_.
  std::unique_ptr<Link> staged_;
};

}  // namespace

GpuCollectives open_gpu_collectives(World& /*world*/) {
  // Unless the site says otherwise, oneCCL starts from the MPI that runs, and opens no ports.
  setenv("CCL_ATL_TRANSPORT", "mpi", 0);
  if (std::string_view(std::getenv("CCL_ATL_TRANSPORT")) == "mpi") setenv("CCL_KVS_MODE", "mpi", 0);
  const OutputAsErrors while_loading;
  const ccl::library_version version = ccl::get_library_version();
  return {[](Device& device, std::unique_ptr<Link> host, const GroupPlace& place) {
            const OutputAsErrors while_connecting;
            return std::make_unique<CclLink>(as_xpu(device), place, std::move(host));
          },
          fmt::format("oneCCL {}.{}.{}", version.major, version.minor, version.update)};
}

}  // namespace megalith
