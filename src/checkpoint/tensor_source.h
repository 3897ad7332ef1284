// Global tensors on disk, under the names of our parameters. Each is tiled by boxes that lie in
// safetensors files, so a checkpoint of any layout and a Hugging Face folder are read alike.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/shape.h"
#include "checkpoint/safetensors.h"
#include "device/tensor.h"
#include "params/placement.h"

namespace megalith {

/// A file that is opened when it is first used, since a rank needs few of a large job's files.
/// From then on it stays readable even if it is deleted.
class TensorFile {
 public:
  explicit TensorFile(Path path) : path_(std::move(path)) {}

  const Path& path() const { return path_; }
  const SafetensorsFile& open() { return file_ ? *file_ : file_.emplace(path_); }

  /// It does not read the header.
  const MappedFile& mapping() {
    if (file_) return file_->mapping();
    return bare_ ? *bare_ : bare_.emplace(path_);
  }

 private:
  Path path_;
  std::optional<SafetensorsFile> file_;
  std::optional<MappedFile> bare_;
};

/// A box of a global tensor, and the stored tensor that holds it.
struct StoredBox {
  Box box;
  std::shared_ptr<TensorFile> file;
  std::string key;
  bool is_transposed = false;
  int64_t first = 0;   ///< The box's first element in the stored tensor.
  int64_t stride = 0;  ///< Between the stored tensor's rows; 0 if it is exactly the box.
  int64_t step = 1;    ///< Between the box's neighbouring elements in such a row.
  std::optional<StoredTensor> located;  ///< If an index says where it is, in place of the header.

  const StoredTensor& tensor() const { return located ? *located : file->open().tensors().at(key); }
  void release_pages() const { file->mapping().release_pages(); }
};

/// Copies share the files.
class TensorSource {
 public:
  /// `origin` names the source in error messages.
  explicit TensorSource(std::string origin) : origin_(std::move(origin)) {}

  /// Refuses boxes that do not cover the tensor exactly once.
  void add(const std::string& name, Shape shape, std::vector<StoredBox> boxes);

  /// Gives the stored boxes that touch a box of one tensor.
  using Finder = std::function<std::vector<StoredBox>(const Box&)>;

  /// For a tensor that is known to be tiled, and whose boxes are too many to list on every rank.
  void add(const std::string& name, Shape shape, Finder find);

  /// From now on, the elements x in this part of a tensor read as factor * (x + offset) - offset.
  void rescale(const std::string& name, const Box& part, double factor, double offset = 0) {
    tensors_.at(name).scalings.push_back({part, factor, offset});
  }

  /// Adds to the values of a box, which lie row by row.
  using Term = std::function<void(const Box&, float* values)>;

  /// From now on the tensor reads with this term, after any rescaling.
  void add_term(const std::string& name, Term term) { tensors_.at(name).term = std::move(term); }

  /// Cuts a tensor down to a shape, or pads it with zeros.
  void resize(const std::string& name, Shape shape);

  /// From now on, a tensor reads as the tensor `key` of another source, which has the same shape.
  void replace(const std::string& name, const TensorSource& other, const std::string& key);

  void remove(const std::string& name) { tensors_.erase(name); }

  const std::string& origin() const { return origin_; }
  bool has(const std::string& name) const { return tensors_.contains(name); }
  std::map<std::string, Shape> shapes() const;

  /// Refuses a tensor that is missing or has another shape.
  void require(const std::string& name, Shape shape) const;

  /// Fills `out` with a box of a tensor, row by row. None of the files stays resident.
  void read(const std::string& name, const Box& box, float* out) const;

 private:
  struct Scaling {
    Box part;
    double factor;
    double offset;
  };

  struct Tiled {
    Shape shape;
    Finder find;
    std::vector<Scaling> scalings;
    Term term;
    bool is_padded = false;
  };

  std::string origin_;
  std::map<std::string, Tiled> tensors_;
};

/// Fills the pieces of every tensor, in its own type, and leaves padding alone. It first refuses
/// any tensor that the source lacks or has in another shape. Names and boxes may be repeated.
void load_tensors(TensorMemory& memory, const TensorSource& source,
                  std::span<const PlacedTensor> tensors);

/// Cuts a box into bands of whole rows, each small enough to pass through a host buffer.
std::vector<Box> bands_of(const Box& box);

}  // namespace megalith
