// Finds the stored boxes of one group of a checkpoint. It reads only the index entries and the
// parts that lead to the boxes, and keeps a bounded number of tensor files mapped.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "checkpoint/box_index.h"
#include "checkpoint/stored_part.h"
#include "checkpoint/tensor_source.h"

namespace megalith {

class BoxFinder {
 public:
  BoxFinder(const StoredPart& top, std::string group, int64_t version);

  /// Keeps a tensor file readable even if it is deleted, unless there are thousands.
  std::shared_ptr<TensorFile> open(const Path& path);

  /// Refuses a tensor whose boxes do not cover it. With parts, find() checks what it finds instead.
  void check_tiling(const std::string& tensor, Shape shape) const;

  std::vector<StoredBox> find(const std::string& tensor, Shape shape, const Box& wanted);

 private:
  struct Folder {
    StoredPart part;
    Path index_path;
    MappedFile index;
    std::map<int64_t, std::unique_ptr<Folder>> below;
  };

  std::unique_ptr<Folder> open_folder(const StoredPart& part) const;
  BoxEntries entries_of(const Folder& folder, const std::string& tensor) const;
  void find_in(Folder& folder, const std::string& tensor, Shape shape, const Box& wanted,
               std::vector<StoredBox>& found);
  StoredBox open_box(const Folder& folder, const std::string& key, const IndexedBox& entry);

  std::string group_;
  int64_t version_;
  std::unique_ptr<Folder> top_;
  std::map<std::string, std::shared_ptr<TensorFile>> files_;
  std::deque<std::string> oldest_first_;
};

}  // namespace megalith
