// Writes a rank's boxes to safetensors files, one for the weights and one for the optimizer state.
//
// The ranks of a host that have little to write share their files, so a host has a bounded number.
// The first of them writes the header, and each writes its own range of bytes. Ranks of different
// hosts never share a file, which network file systems handle badly.
#pragma once

#include <array>
#include <map>
#include <stop_token>
#include <string>
#include <vector>

#include "checkpoint/checkpoint.h"
#include "checkpoint/part_index.h"

namespace megalith {

class TensorFiles {
 public:
  /// Keeps references to `memory` and `contents`.
  TensorFiles(TensorMemory& memory, const CheckpointContents& contents, int rank);

  /// Collective among the ranks of a host: decides who shares files, and where each writes.
  void arrange(World& host);

  /// The rank whose number the files have. It describes them.
  int first_writer() const { return first_writer_; }
  bool are_shared() const { return are_shared_; }

  /// Writes and syncs this rank's bytes. It fails if a weight is not finite, and soon after a
  /// `stop`.
  void write(const Path& folder, const std::stop_token& stop);

  /// Collective, once all ranks have written: tells the first writers what the others wrote.
  void collect_ranges(World& world);

  /// Reads shared files back for their checksums. It fails unless they hold what was written.
  void hash_shared(const Path& folder);

  /// The files and their boxes, for the index. Empty except on the first writer.
  const HolderContents& contents() const { return described_; }

 private:
  struct File {
    const char* group = nullptr;
    std::vector<const PlacedTensor*> tensors;
    size_t first_on_host = 0;              ///< From this tensor on they lie in host memory.
    std::string header;                    ///< On the first writer, unless nobody has a box.
    int64_t offset = 0;                    ///< Of this rank's bytes.
    FileDigest written;                    ///< Of those bytes.
    std::map<int64_t, FileDigest> ranges;  ///< Of all writers, by offset. On the first writer.
  };

  void place_boxes(World& team, int leader);
  std::vector<int64_t> make_header(File& file, const std::vector<HolderContents>& writers);
  void write_file_of(File& file, const Path& folder, const std::stop_token& stop);
  std::string_view bytes_of(const Tensor& band, bool is_on_host);
  void check_finite(const std::string& name, DType type, std::string_view bytes);

  TensorMemory& memory_;
  int rank_;
  int first_writer_;
  bool are_shared_ = false;
  bool is_placed_ = false;
  std::array<File, 2> files_;
  HolderContents described_;
  std::string bytes_;
  std::vector<float> values_;
};

}  // namespace megalith
