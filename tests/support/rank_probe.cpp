// rank_probe SCENARIO: runs one scenario on real ranks, for the tests in tests/cli/cluster.
#include <fmt/ranges.h>

#include <array>
#include <chrono>
#include <cstdlib>
#include <fstream>
#include <map>
#include <set>
#include <thread>

#include "base/environment.h"
#include "base/error.h"
#include "base/hash.h"
#include "base/integers.h"
#include "base/machine.h"
#include "cluster/local_rank.h"
#include "cluster/rank_session.h"
#include "comm/failure.h"
#include "comm/heartbeat.h"
#include "comm/mesh.h"
#include "comm/self_test.h"
#include "comm/transport.h"
#include "device/cpu/cpu_device.h"

namespace megalith {
namespace {

using namespace std::chrono_literals;

/// By default the largest part is more than one MPI message in fp32, and more than two in fp64.
void check_group(Group& group, Device& device, int64_t largest_part = 140001) {
  for (const Collective kind : kCollectives) {
    for (const DType type : {DType::kF32, DType::kBF16, DType::kF16, DType::kF64}) {
      for (const int64_t part : std::array<int64_t, 4>{0, 1, 1031, largest_part}) {
        if (!check_collective(group, device, kind, type, part)) {
          fail("{} of {} x {} is wrong", name_of(kind), part, name_of(type));
        }
      }
    }
  }
}

void collectives(Mesh& mesh, Device& device) { check_group(mesh.pipeline, device); }

/// For a group that is large enough for a tree. The sum of these fractions depends on their order.
void tree_collectives(Mesh& mesh, Device& device) {
  check_group(mesh.pipeline, device, 301);
  const Tensor x = device.empty(DType::kF32, {1, 300001});
  std::set<std::string> results;
  for (int run = 0; run < 2; ++run) {
    std::fill_n(x.data<float>(), x.size(), 1.0F / static_cast<float>(3 + mesh.world.rank()));
    mesh.pipeline.all_reduce(x).wait();
    const uint64_t hash = hash_bytes({x.data<char>(), static_cast<size_t>(x.bytes())});
    for (const std::string& text : mesh.world.exchange(to_hex(hash))) results.insert(text);
  }
  fmt::print("{} result\n", results.size());
}

/// As a GPU's tensors travel without NCCL.
void staged_collectives(Mesh& direct, Device& device) {
  direct.world.use({.wrapper = host_staging(reserve_host_memory)});
  Mesh mesh(direct.world, device, {.pipeline = direct.world.size()});
  check_group(mesh.pipeline, device);
}

void axes(Mesh& whole, Device& device) {
  World& world = whole.world;
  Mesh mesh(world, device, {.tensor = 2, .pipeline = world.size() / 2});
  const auto sum_of_ranks = [&](Group& group) {
    auto value = static_cast<double>(world.rank());
    const Tensor x = device.empty(DType::kF64, {1, 1});
    device.upload(&value, x);
    return group.all_reduce(x);
  };
  Pending tensor = sum_of_ranks(mesh.tensor);
  Pending pipeline = sum_of_ranks(mesh.pipeline);
  const double along_pipeline = *pipeline.wait().data<double>();
  const std::string own = fmt::format("{} {}", *tensor.wait().data<double>(), along_pipeline);
  for (const std::string& line : world.exchange(own)) fmt::print("{}\n", line);
}

/// In bf16, 256 + 1 is 256.
void rounding(Mesh& mesh, Device& device) {
  const Tensor x = device.empty(DType::kBF16, {1, 1});
  *x.data<uint16_t>() = to_bf16(mesh.world.is_first() ? 256 : 1);
  fmt::print("{}\n", from_bf16(*mesh.pipeline.all_reduce(x).wait().data<uint16_t>()));
}

/// Pages that are never written take no memory, so only the receiver needs its 2 GiB.
void huge_message(Mesh& mesh, Device& device) {
  const Tensor x = device.empty(DType::kF16, {1, kGiB + 3});
  uint16_t* last = x.data<uint16_t>(0, x.size() - 1);
  if (mesh.world.is_first()) {
    mesh.pipeline.receive(x, 1, 0).wait();
    fmt::print("{}\n", from_f16(*last));
  } else {
    *last = to_f16(7);
    mesh.pipeline.send(x, 0, 0).wait();
  }
}

void chatter(Mesh& mesh, Device& /*device*/) {
  fmt::print("output of rank {}\n", mesh.world.rank());
  note("note of rank {}", mesh.world.rank());
}

Pending start_large_sum(Mesh& mesh, Device& device) {
  return mesh.pipeline.all_reduce(device.empty(DType::kF32, {1, kMiB}));
}

void all_fail_in_flight(Mesh& mesh, Device& device) {
  const Pending sum = start_large_sum(mesh, device);
  fail("the planted failure");
}

void one_fails_while_others_wait(Mesh& mesh, Device& device) {
  if (mesh.world.rank() == 1) refuse("the planted failure");
  start_large_sum(mesh, device).wait();
}

void one_fails_in_flight(Mesh& mesh, Device& device) {
  if (mesh.world.rank() == 1) all_fail_in_flight(mesh, device);
  mesh.world.sum(1);
}

void one_fails_last(Mesh& mesh, Device& /*device*/) {
  if (mesh.world.rank() == 1) refuse("the planted failure");
}

void one_fails_together(Mesh& mesh, Device& device) {
  mesh.world.together([&] { one_fails_last(mesh, device); });
  fmt::print("went on\n");
}

/// It uses processor time, but little.
void keep_busy(std::chrono::milliseconds time) {
  const auto end = std::chrono::steady_clock::now() + time;
  while (std::chrono::steady_clock::now() < end) std::this_thread::sleep_for(5ms);
}

/// Rank 4 stops first, and its idle time must travel up two levels of the watchdog's tree.
void deadlock(Mesh& mesh, Device& device) {
  Heartbeat& heartbeat = mesh.world.heartbeat();
  heartbeat.set_timeout(0.05);
  heartbeat.enter(Activity::kStep, 6);
  if (mesh.world.rank() != 4) keep_busy(1s);
  const int next = (mesh.world.rank() + 1) % mesh.world.size();
  mesh.pipeline.receive(device.empty(DType::kF32, {1, 1}), next, 0).wait();
}

/// As in CUDA's driver, behind a collective of NCCL's that never ends.
void spin_on_a_gpu(Mesh& mesh, Device& /*device*/) {
  Heartbeat& heartbeat = mesh.world.heartbeat();
  heartbeat.set_timeout(0.05);
  heartbeat.set_spinning();
  heartbeat.enter(Activity::kStep, 6);
  keep_busy(10min);
}

/// Each kind of progress alone, for longer than the timeout and far from the root of the tree.
void slow_work(Mesh& mesh, Device& /*device*/) {
  World& world = mesh.world;
  world.heartbeat().set_timeout(0.04);
  world.heartbeat().enter(Activity::kSave);
  if (world.rank() == 3) {
    keep_busy(2500ms);
    std::jthread([] {
      const std::string bytes(kMiB, 'x');
      for (int i = 0; i < 25; ++i, std::this_thread::sleep_for(100ms)) {
        std::ofstream("/dev/null") << bytes;
      }
    }).join();
    world.heartbeat().set_spinning();
    for (int layer = 0; layer < 25; ++layer, world.poll()) keep_busy(100ms);
  }
  fmt::print("{}\n", world.sum(1));
}

/// Prints each rank's cores, on the machine that the XML file PROBE_TOPOLOGY describes. Rank n has
/// the GPU on the PCI bus that is the n-th digit of PROBE_BUSES.
void gpu_affinity(Mesh& mesh, Device& /*device*/) {
  World& world = mesh.world;
  // Only now, so that MPI has seen the real machine.
  setenv("HWLOC_XMLFILE", std::string(env_string("PROBE_TOPOLOGY")).c_str(), 1);
  setenv("HWLOC_THISSYSTEM", "1", 1);
  const std::string address =
      fmt::format("0000:0{}:00.0", env_string("PROBE_BUSES").at(world.rank()));
  bind_near_gpu(world, find_local_rank(world), address);
  const std::string cores = fmt::to_string(fmt::join(allowed_cores(), ","));
  fmt::print("{}\n", fmt::join(world.exchange(cores), " "));
}

const std::map<std::string, void (*)(Mesh&, Device&)> kScenarios = {
    {"collectives", collectives},
    {"tree_collectives", tree_collectives},
    {"staged_collectives", staged_collectives},
    {"axes", axes},
    {"rounding", rounding},
    {"huge_message", huge_message},
    {"chatter", chatter},
    {"all_fail_in_flight", all_fail_in_flight},
    {"one_fails_while_others_wait", one_fails_while_others_wait},
    {"one_fails_in_flight", one_fails_in_flight},
    {"one_fails_last", one_fails_last},
    {"one_fails_together", one_fails_together},
    {"deadlock", deadlock},
    {"spin_on_a_gpu", spin_on_a_gpu},
    {"slow_work", slow_work},
    {"gpu_affinity", gpu_affinity},
};

}  // namespace
}  // namespace megalith

int main(int count, char** words) {
  using namespace megalith;
  RankSession session;
  const Failure failure = attempt([&] {
    session.join();
    CpuDevice device(1);
    Mesh mesh(session.world(), device, {.pipeline = session.world().size()});
    kScenarios.at(words[count - 1])(mesh, device);
  });
  return session.finish(failure);
}
