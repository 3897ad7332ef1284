#include "comm/self_test.h"

#include <algorithm>
#include <chrono>
#include <functional>

#include "kernels/gemm.h"

namespace megalith {
namespace {

using Values = std::function<float(int64_t index)>;

// Each rank's values have a prime period, so that a misplaced part is detected.

float value_of(int64_t rank, int64_t index) {
  return static_cast<float>((index + 31 * rank) % 251);
}

/// Only 8 ranks contribute large terms, so that every sum, in any order, is exact even in bf16.
float term_of(int64_t rank, int64_t index) {
  if (rank < 8) return static_cast<float>((index + 5 * rank) % 29 * (rank + 1) % 29);
  return index % 1021 == rank % 1021 ? 1 : 0;
}

std::vector<std::byte> encode(DType type, int64_t count, const Values& values) {
  std::vector<std::byte> bytes(count * size_of(type));
  std::vector<float> floats(count);
  for (int64_t index = 0; index < count; ++index) floats[index] = values(index);
  if (type == DType::kF64) {
    std::ranges::copy(floats, reinterpret_cast<double*>(bytes.data()));
  } else if (count > 0) {
    narrow(floats.data(), bytes.data(), type, count);
  }
  return bytes;
}

/// Transfers in flight, each with its expected result.
class CollectiveCheck {
 public:
  CollectiveCheck(Group& group, Device& device, DType type, int64_t part)
      : group_(group), device_(device), type_(type), part_(part), whole_(part * group.size()) {}

  void start(Collective kind) {
    switch (kind) {
      case Collective::kAllReduce:
        // Also a size that the ranks do not divide.
        expect_result(group_.all_reduce(terms(whole_)), sums_from(0));
        return expect_result(group_.all_reduce(terms(whole_ + 1)), sums_from(0));
      case Collective::kAllGather:
        return start_gathers();
      case Collective::kReduceScatter:
        return start_scatters();
      case Collective::kAllToAll:
        return expect_result(group_.all_to_all(own(whole_), blank(whole_)),
                             parts_from(own_first()));
      case Collective::kSend:
      case Collective::kReceive:
        return start_messages();
    }
  }

  /// Odd ranks wait in the opposite order, which must make no difference.
  bool wait_and_verify() {
    if (group_.rank() % 2 == 1) std::ranges::reverse(expectations_);
    bool is_correct = true;
    for (auto& [pending, values] : expectations_) {
      const Tensor result = pending->wait();
      std::vector<std::byte> bytes(result.bytes());
      if (result) device_.download(result, bytes.data());
      is_correct &= bytes == encode(type_, result.size(), values);
    }
    return is_correct;
  }

 private:
  void start_gathers() {
    expect_result(group_.all_gather(own(part_), blank(whole_)), parts_from(0));
    const Tensor whole = blank(whole_);
    fill(own_place(whole), values_of(group_.rank()));
    expect_result(group_.all_gather(own_place(whole), whole), parts_from(0));
  }

  void start_scatters() {
    expect_result(group_.reduce_scatter(terms(whole_), blank(part_)), sums_from(own_first()));
    const Tensor whole = terms(whole_);
    expect_result(group_.reduce_scatter(whole, own_place(whole)), sums_from(own_first()));
  }

  /// Two messages on each route. The lanes are received in the reverse of the order of sending.
  void start_messages() {
    const std::vector<Route> routes = pipeline_routes(group_.size());
    for (const auto& [lane, from, to] : routes) {
      if (from != group_.rank()) continue;
      for (const int message : {2 * lane, 2 * lane + 1}) {
        expect_result(group_.send(fill(blank(part_), values_of(from, message)), to, lane), {});
      }
    }
    for (const auto& [lane, from, to] : std::vector(routes.rbegin(), routes.rend())) {
      if (to != group_.rank()) continue;
      for (const int message : {2 * lane, 2 * lane + 1}) {
        expect_result(group_.receive(blank(part_), from, lane), values_of(from, message));
      }
    }
  }

  static Values values_of(int rank, int64_t first = 0) {
    return [=](int64_t index) { return value_of(rank, first + index); };
  }

  Values parts_from(int64_t first) const {
    return [=, this](int64_t index) { return value_of(index / part_, first + index % part_); };
  }

  Values sums_from(int64_t first) const {
    return [=, this](int64_t index) {
      float sum = 0;
      for (int rank = 0; rank < group_.size(); ++rank) sum += term_of(rank, first + index);
      return sum;
    };
  }

  Tensor fill(const Tensor& x, const Values& values) {
    device_.upload(encode(type_, x.size(), values).data(), x);
    return x;
  }
  Tensor blank(int64_t count) {
    return fill(device_.empty(type_, {1, count}), [](int64_t) { return -1.0F; });
  }
  Tensor own(int64_t count) {
    return fill(device_.empty(type_, {1, count}), values_of(group_.rank()));
  }
  Tensor terms(int64_t count) {
    return fill(device_.empty(type_, {1, count}),
                [&](int64_t index) { return term_of(group_.rank(), index); });
  }
  int64_t own_first() const { return group_.rank() * part_; }
  Tensor own_place(const Tensor& whole) const { return whole.view({1, part_}, own_first()); }

  void expect_result(Pending pending, Values values) {
    expectations_.emplace_back(std::make_unique<Pending>(std::move(pending)), std::move(values));
  }

  Group& group_;
  Device& device_;
  DType type_;
  int64_t part_;
  int64_t whole_;
  std::vector<std::pair<std::unique_ptr<Pending>, Values>> expectations_;
};

Tensor zeros(Device& device, DType type, Shape shape) {
  Tensor x = device.empty(type, shape);
  device.upload(std::vector<std::byte>(x.bytes()).data(), x);
  return x;
}

constexpr int kRepeats = 5;

/// The fastest of a few runs, each timed until the device has finished.
double best_seconds(Device& device, const Tensor& result, const std::function<void()>& prepare,
                    const std::function<void()>& work) {
  auto best = std::chrono::duration<double>::max();
  for (int repeat = 0; repeat < kRepeats; ++repeat) {
    double ignored = 0;
    prepare();
    device.download(result.view({1, 1}), &ignored);
    const auto start = std::chrono::steady_clock::now();
    work();
    device.download(result.view({1, 1}), &ignored);
    best = std::min<std::chrono::duration<double>>(best, std::chrono::steady_clock::now() - start);
  }
  return best.count();
}

void run(Group& group, Collective kind, const Tensor& from, const Tensor& to) {
  const Shape part = {1, from.size() / group.size()};
  if (kind == Collective::kAllReduce) group.all_reduce(from).wait();
  if (kind == Collective::kAllGather) group.all_gather(from.view(part), to).wait();
  if (kind == Collective::kReduceScatter) group.reduce_scatter(from, to.view(part)).wait();
  if (kind == Collective::kAllToAll) group.all_to_all(from, to).wait();
  if (kind == Collective::kSend) {
    const Pending sent = group.send(from, (group.rank() + 1) % group.size(), kForwardLane);
    group.receive(to, (group.rank() + group.size() - 1) % group.size(), kForwardLane).wait();
  }
}

}  // namespace

std::vector<int> find_slow(std::span<const double> speeds, double fraction) {
  std::vector<double> sorted(speeds.begin(), speeds.end());
  std::ranges::sort(sorted);
  std::vector<int> slow;
  for (int i = 0; i < std::ssize(speeds); ++i) {
    if (speeds[i] < fraction * sorted[sorted.size() / 2]) slow.push_back(i);
  }
  return slow;
}

std::string_view name_of(Collective kind) {
  return kind == Collective::kSend ? "send_receive" : collective_name(kind);
}

bool check_collective(Group& group, Device& device, Collective kind, DType type, int64_t part) {
  CollectiveCheck check(group, device, type, part);
  check.start(kind);
  return check.wait_and_verify();
}

double measure_bandwidth(Group& group, Device& device, Collective kind, DType type, int64_t bytes) {
  const Shape shape = {1, bytes / size_of(type) / group.size() * group.size()};
  const Tensor from = zeros(device, type, shape);
  const Tensor to = device.empty(type, shape);
  const int64_t sent_before = group.traffic(kind).bytes;
  const double seconds = best_seconds(
      device, to, [&] { group.all_reduce(from.view({1, 1})).wait(); },
      [&] { run(group, kind, from, to); });
  return static_cast<double>(group.traffic(kind).bytes - sent_before) / kRepeats / seconds;
}

double measure_flops(Device& device, DType type, int64_t side) {
  const Tensor factor = zeros(device, type, {side, side});
  const Tensor output = device.empty_like(factor);
  const double seconds = best_seconds(
      device, output, [] {},
      [&] { launch(device, Gemm{.a = factor, .b = factor, .c = {output}}); });
  return 2 * static_cast<double>(side * side * side) / seconds;
}

}  // namespace megalith
