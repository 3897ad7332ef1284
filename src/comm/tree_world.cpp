#include "comm/tree_world.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/hash.h"

namespace megalith {
namespace {

/// Prefixes a text with its length, so that several can be concatenated.
std::string framed(std::string_view text) {
  const uint64_t length = text.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length).append(text);
}

std::vector<std::string> unframed(std::string_view bytes) {
  std::vector<std::string> texts;
  for (uint64_t length = 0; !bytes.empty(); bytes.remove_prefix(sizeof length + length)) {
    std::memcpy(&length, bytes.data(), sizeof length);
    texts.emplace_back(bytes.substr(sizeof length, length));
  }
  return texts;
}

template <class Number, class Operation>
void all_reduce_numbers(World& world, std::span<Number> numbers, Operation operation) {
  const auto combine = [&](std::string lower, const std::string& higher) {
    for (size_t at = 0; at < lower.size(); at += sizeof(Number)) {
      Number a{};
      Number b{};
      std::memcpy(&a, &lower[at], sizeof a);
      std::memcpy(&b, &higher[at], sizeof b);
      a = operation(a, b);
      std::memcpy(&lower[at], &a, sizeof a);
    }
    return lower;
  };
  if (numbers.empty()) return;
  char* bytes = reinterpret_cast<char*>(numbers.data());
  world.all_reduce({bytes, numbers.size_bytes()}, combine).copy(bytes, numbers.size_bytes());
}

class HostWorld final : public TreeWorld {
 public:
  /// `members` are ranks of `all`, in ascending order.
  HostWorld(TreeWorld& all, std::vector<int> members)
      : TreeWorld(static_cast<int>(members.size()),
                  static_cast<int>(std::ranges::find(members, all.rank()) - members.begin()),
                  all.shared_heartbeat(), ""),
        all_(all),
        members_(std::move(members)) {}

  World& host() override { return *this; }

  std::string send_receive(int to, const std::string& text, int from) override {
    const auto in_job = [&](int member) { return member == kNobody ? kNobody : members_[member]; };
    return all_.send_receive(in_job(to), text, in_job(from));
  }

 private:
  TreeWorld& all_;
  std::vector<int> members_;
};

}  // namespace

/// The ranks of a host report to the rank that its name hashes to, which sends each the whole list.
World& TreeWorld::host() {
  if (host_) return *host_;
  const auto rendezvous = static_cast<int>(hash_bytes(host_name_) % size());
  std::map<std::string, std::set<int>> hosts;
  for (const std::string& text : deliver({{rendezvous, fmt::format("{} {}", rank(), host_name_)}}))
    hosts[text.substr(text.find(' '))].insert(std::stoi(text));
  AddressedTexts answers;
  for (const auto& [name, ranks] : hosts) {
    std::string list;
    for (const int member : ranks) list += framed(std::to_string(member));
    for (const int member : ranks) answers.emplace(member, list);
  }
  const std::string own_list = deliver(std::move(answers)).at(0);
  std::vector<int> members;
  for (const std::string& member : unframed(own_list)) members.push_back(std::stoi(member));
  host_ = std::make_unique<HostWorld>(*this, std::move(members));
  return *host_;
}

/// Down a binomial tree, in which a rank's parent lacks its lowest set bit.
std::string TreeWorld::broadcast(const std::string& text, int root) {
  const int place = (rank() - root + size()) % size();
  const auto rank_at = [&](int other) { return (other + root) % size(); };
  const int span =
      place == 0 ? static_cast<int>(std::bit_ceil(static_cast<unsigned>(size()))) : place & -place;
  std::string received = place == 0 ? text : send_receive(kNobody, "", rank_at(place - span));
  for (int step = span / 2; step > 0; step /= 2) {
    if (place + step < size()) send_receive(rank_at(place + step), received, kNobody);
  }
  return received;
}

/// Up the same tree.
std::string TreeWorld::reduce(const std::string& text, const Combine& combine) {
  std::string combined = text;
  for (int step = 1; step < size(); step *= 2) {
    if ((rank() & step) != 0) return send_receive(rank() - step, combined, kNobody);
    if (rank() + step < size())
      combined = combine(std::move(combined), send_receive(kNobody, "", rank() + step));
  }
  return combined;
}

std::vector<std::string> TreeWorld::exchange(const std::string& text) {
  return unframed(all_reduce(framed(text), std::plus()));
}

std::vector<std::string> TreeWorld::gather(const std::string& text) {
  return unframed(reduce(framed(text), std::plus()));
}

/// In each round a text moves on by a power of two, if its remaining distance has that bit.
std::vector<std::string> TreeWorld::deliver(AddressedTexts texts) {
  for (int step = 1; step < size(); step *= 2) {
    std::string outgoing;
    std::erase_if(texts, [&](const auto& addressed) {
      const auto& [receiver, text] = addressed;
      const bool moves = ((receiver - rank() + size()) % size() & step) != 0;
      if (moves) outgoing += framed(std::to_string(receiver)) + framed(text);
      return moves;
    });
    std::vector<std::string> incoming = unframed(
        send_receive((rank() + step) % size(), outgoing, (rank() - step + size()) % size()));
    for (size_t i = 0; i < incoming.size(); i += 2)
      texts.emplace(std::stoi(incoming[i]), std::move(incoming[i + 1]));
  }
  return World::deliver(std::move(texts));
}

std::vector<std::string> TreeWorld::share_work(int64_t count, const IndexedWork& work) {
  std::string results;
  together([&] {
    // Rounding up spreads a few items evenly over all hosts, and gives the first to rank 0.
    const auto first_of = [&](int64_t worker) { return (worker * count + size() - 1) / size(); };
    for (int64_t item = first_of(rank()); item < first_of(rank() + 1); ++item)
      results += framed(work(item));
  });
  return unframed(all_reduce(results, std::plus()));
}

int64_t TreeWorld::sum(int64_t number) {
  all_reduce_numbers(*this, std::span(&number, 1), std::plus());
  return number;
}

void TreeWorld::add_up(std::span<double> numbers) {
  all_reduce_numbers(*this, numbers, std::plus());
}

void TreeWorld::maximize(std::span<int64_t> numbers) {
  all_reduce_numbers(*this, numbers, [](int64_t a, int64_t b) { return std::max(a, b); });
}

}  // namespace megalith
