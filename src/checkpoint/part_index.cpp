#include "checkpoint/part_index.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/integers.h"
#include "base/share.h"
#include "checkpoint/manifest.h"

namespace megalith {
namespace {

/// The most hosts of a leaf, and the most parts of any other folder.
constexpr int64_t kFanOut = 16;

}  // namespace

std::vector<PartPlace> parts_above(int rank, int ranks, int64_t hosts) {
  const int64_t all_leaves = divide_up(hosts, kFanOut);
  const int64_t own_leaf = part_that_holds(rank, all_leaves, ranks);
  // All leaves lie equally deep, and the parts of a folder have about equally many.
  int64_t most_leaves = 1;
  while (most_leaves < all_leaves) most_leaves *= kFanOut;
  std::vector<PartPlace> places(1);
  for (Extent leaves{0, all_leaves}; (most_leaves /= kFanOut) > 0;) {
    const int64_t parts = places.back().parts = divide_up(leaves.count, most_leaves);
    const int64_t number = part_that_holds(own_leaf - leaves.first, parts, leaves.count);
    const Extent own = Share{number, parts}.of(leaves.count);
    leaves = {leaves.first + own.first, own.count};
    places.push_back({.folder = places.back().folder / part_folder(number),
                      .number = number,
                      .writer = static_cast<int>(Share{leaves.first, all_leaves}.of(ranks).first)});
  }
  return places;
}

int64_t part_that_holds(int64_t element, int64_t parts, int64_t total) {
  const int64_t size = total / parts;
  const int64_t larger = total % parts;
  return element < larger * (size + 1) ? element / (size + 1) : (element - larger) / size;
}

std::string serialize(const HolderContents& contents) {
  Json json{{"holder", contents.holder},
            {"files", Json::object()},
            {"groups", Json::object()},
            {"corner_sums", contents.corner_sums}};
  for (const auto& [name, digest] : contents.files)
    json["files"][name] = {digest.bytes, digest.hash};
  for (const auto& [group, boxes] : contents.groups) {
    Json& rows = json["groups"][group];
    for (const auto& [tensor, shape, entry] : boxes) {
      const Box& box = entry.box;
      rows.push_back({tensor, shape.rows, shape.columns, box.row, box.column, box.shape.rows,
                      box.shape.columns, entry.offset, entry.type});
    }
  }
  return to_json_line(json);
}

std::vector<HolderContents> parse_holders(std::span<const std::string> texts) {
  std::vector<HolderContents> holders;
  for (const std::string& text : texts) {
    const Json json = Json::parse(text);
    HolderContents& contents = holders.emplace_back();
    json["holder"].get_to(contents.holder);
    json["corner_sums"].get_to(contents.corner_sums);
    for (const auto& [name, digest] : json["files"].items())
      contents.files[name] = {digest[0], digest[1]};
    for (const auto& [group, rows] : json["groups"].items()) {
      std::vector<NamedBox>& boxes = contents.groups[group];
      for (const Json& row : rows) {
        const Box box{row[3], row[4], {row[5], row[6]}};
        boxes.push_back(
            {row[0],
             {row[1], row[2]},
             {.box = box, .holder = contents.holder, .offset = row[7], .type = row[8]}});
      }
    }
  }
  std::ranges::sort(holders, {}, &HolderContents::holder);
  return holders;
}

PartIndex::PartIndex(std::span<const HolderContents> holders) {
  for (const HolderContents& contents : holders) {
    files_.insert(contents.files.begin(), contents.files.end());
    for (const auto& [group, boxes] : contents.groups) {
      for (const auto& [tensor, shape, entry] : boxes) {
        Tiles& tiles = groups_[group].try_emplace(tensor, Tiles{shape}).first->second;
        expect(tiles.shape == shape, "the ranks agree on the shapes of their tensors");
        tiles.boxes.push_back(entry);
        if (contents.corner_sums.empty()) tiles.corner_sum += corner_sum(entry.box);
      }
    }
    for (const auto& [group, sums] : contents.corner_sums) {
      for (const auto& [tensor, sum] : sums) groups_[group][tensor].corner_sum += sum;
    }
  }
  for (auto& [group, tensors] : groups_) {
    for (auto& [tensor, tiles] : tensors) order_boxes(tiles.boxes);
  }
}

void PartIndex::require_whole_tensors() const {
  for (const auto& [group, tensors] : groups_) {
    for (const auto& [tensor, tiles] : tensors) {
      if (tiles.corner_sum == corner_sum({0, 0, tiles.shape})) continue;
      fail("the ranks' boxes of the tensor {} do not cover it exactly once", tensor);
    }
  }
}

SmallFiles PartIndex::list(Json& listing, int64_t version) const {
  Json& files = *listing.emplace("files", Json::object()).first;
  for (const auto& [name, digest] : files_) files[name] = to_json(digest);
  const size_t entry_bytes = index_entry_bytes(version);
  SmallFiles indices;
  for (const auto& [group, tensors] : groups_) {
    auto& [name, bytes] = indices.emplace_back(index_file(group), "");
    for (const auto& [tensor, tiles] : tensors) {
      listing[group][tensor] = {{"shape", {tiles.shape.rows, tiles.shape.columns}},
                                {"first_box", bytes.size() / entry_bytes},
                                {"boxes", tiles.boxes.size()}};
      for (const IndexedBox& entry : tiles.boxes)
        bytes.append(reinterpret_cast<const char*>(&entry), entry_bytes);
    }
    files[name] = to_json(FileDigest{std::ssize(bytes), hash_bytes(bytes)});
  }
  return indices;
}

HolderContents PartIndex::summary(int64_t number) const {
  HolderContents contents{.holder = number};
  for (const auto& [group, tensors] : groups_) {
    std::vector<NamedBox>& bands = contents.groups[group];
    for (const auto& [tensor, tiles] : tensors) {
      contents.corner_sums[group][tensor] = tiles.corner_sum;
      int64_t end = -1;
      for (const IndexedBox& entry : tiles.boxes) {
        if (entry.box.row > end)
          bands.push_back({tensor, tiles.shape, {.box = {entry.box.row, 0}}});
        end = entry.max_row_end;
        Box& band = bands.back().entry.box;
        band.shape = {end - band.row, tiles.shape.columns};
      }
    }
  }
  return contents;
}

Json to_json(const FileDigest& digest) {
  return {{"bytes", digest.bytes}, {"xxh3", to_hex(digest.hash)}};
}

}  // namespace megalith
