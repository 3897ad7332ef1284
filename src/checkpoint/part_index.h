// Builds the index files and the listing of one folder of a checkpoint.
//
// A checkpoint of many hosts is a tree of folders, its *parts*. Each leaf has the tensor files of a
// few hosts, and its index lists their boxes. The index of any other folder lists only the ranges
// of rows that each of its parts touches. So no rank writes or reads a list of all the boxes.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "base/json.h"
#include "checkpoint/box_index.h"
#include "checkpoint/safetensors.h"

namespace megalith {

/// A folder on the way from the top of a checkpoint to a leaf.
struct PartPlace {
  Path folder;         ///< Relative to the checkpoint.
  int64_t number = 0;  ///< Among the parts of the folder above.
  int64_t parts = 0;   ///< None for a leaf.
  int writer = 0;      ///< The rank that writes its index.
};

/// The folders that lead to a rank's tensor files, the top first. With few hosts that is all.
std::vector<PartPlace> parts_above(int rank, int ranks, int64_t hosts);

/// The inverse of Share::of(): which of `parts` near-equal parts of [0, total) has `element`.
int64_t part_that_holds(int64_t element, int64_t parts, int64_t total);

struct NamedBox {
  std::string tensor;
  Shape shape;  ///< Of the whole tensor.
  IndexedBox entry;
};

/// What a rank's tensor files or a part hold, for the index above them.
struct HolderContents {
  int64_t holder = 0;  ///< The number of the files or of the part.
  std::map<std::string, FileDigest> files;
  std::map<std::string, std::vector<NamedBox>> groups;

  /// A part's boxes are only bounds, so it adds the corner_sum() of the true ones, by group and
  /// tensor.
  std::map<std::string, std::map<std::string, uint64_t>> corner_sums;
};

std::string serialize(const HolderContents& contents);

/// In the order of their holders.
std::vector<HolderContents> parse_holders(std::span<const std::string> texts);

/// Small files by their names.
using SmallFiles = std::vector<std::pair<std::string, std::string>>;

class PartIndex {
 public:
  explicit PartIndex(std::span<const HolderContents> holders);

  /// Fails unless the boxes cover each tensor exactly once.
  void require_whole_tensors() const;

  /// Adds the files and the tensors to `listing`, and returns the index files of that version.
  SmallFiles list(Json& listing, int64_t version) const;

  /// As a part, without its files.
  HolderContents summary(int64_t number) const;

 private:
  struct Tiles {
    Shape shape;
    std::vector<IndexedBox> boxes;
    uint64_t corner_sum = 0;
  };

  std::map<std::string, FileDigest> files_;
  std::map<std::string, std::map<std::string, Tiles>> groups_;
};

/// A file's entry in a listing.
Json to_json(const FileDigest& digest);

}  // namespace megalith
