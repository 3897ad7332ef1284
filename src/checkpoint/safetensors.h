// The safetensors format: the length of a JSON header in eight bytes, the header, and then the
// tensors' bytes back to back, row-major and little-endian.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "base/files.h"
#include "base/hash.h"

namespace megalith {

using Extents = std::vector<int64_t>;

/// A tensor in a mapped file. Read its bytes through base/bus_errors.h.
struct StoredTensor {
  std::string type_name;
  std::optional<DType> type;  ///< Set only for F32, BF16 and F16, the readable types.
  Extents extents;
  std::string_view bytes;
};

class SafetensorsFile {
 public:
  /// Refuses a file whose header is broken or does not account for exactly the bytes that follow.
  explicit SafetensorsFile(Path path);

  const Path& path() const { return path_; }
  const MappedFile& mapping() const { return mapping_; }
  const std::map<std::string, StoredTensor>& tensors() const { return tensors_; }

  /// Refuses a tensor that is missing, cannot be read, or has other extents.
  const StoredTensor& tensor(const std::string& key, const Extents& extents) const;

 private:
  Path path_;
  MappedFile mapping_;
  std::map<std::string, StoredTensor> tensors_;
};

struct TensorHeader {
  std::string key;
  DType type = DType::kF32;
  Extents extents;

  int64_t bytes() const;
};

struct FileDigest {
  int64_t bytes = 0;
  uint64_t hash = 0;  ///< XXH3
};

/// Reads the whole file, and leaves errno set if it refuses.
FileDigest digest_of(const Path& path);

/// All that comes before the tensors' bytes.
std::string safetensors_header(std::span<const TensorHeader> headers);

/// Streams tensors to a file, which appears only on commit().
class SafetensorsWriter {
 public:
  SafetensorsWriter(const Path& path, std::span<const TensorHeader> headers);

  /// The next bytes of the tensors, in the order of their headers.
  void write(std::string_view bytes);

  FileDigest commit();

 private:
  AtomicFile file_;
  Hasher hasher_;
  int64_t written_ = 0;
  int64_t expected_bytes_ = 0;
};

/// The path of a file that `index` lists. Refuses a name that leaves the index's folder.
Path listed_path(const Path& index, const std::string& name);

}  // namespace megalith
