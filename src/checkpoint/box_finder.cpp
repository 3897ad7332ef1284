#include "checkpoint/box_finder.h"

#include <nlohmann/json.hpp>
#include <set>
#include <utility>

#include "base/bus_errors.h"
#include "checkpoint/manifest.h"

namespace megalith {
namespace {

/// Linux allows a process 65,530 mappings.
constexpr size_t kMaxMappedTensorFiles = 4096;

[[noreturn]] void refuse_tiling(const Path& index, const std::string& tensor) {
  refuse_damaged(index,
                 fmt::format("the boxes of the tensor {} do not cover it exactly once", tensor));
}

}  // namespace

BoxFinder::BoxFinder(const StoredPart& top, std::string group, int64_t version)
    : group_(std::move(group)), version_(version), top_(open_folder(top)) {}

std::unique_ptr<BoxFinder::Folder> BoxFinder::open_folder(const StoredPart& part) const {
  const Path path = part.folder() / index_file(group_);
  return std::make_unique<Folder>(
      Folder{part, path, reading_file([&] { return MappedFile(path); })});
}

std::shared_ptr<TensorFile> BoxFinder::open(const Path& path) {
  if (const auto known = files_.find(path); known != files_.end()) return known->second;
  auto file = std::make_shared<TensorFile>(path);
  retry_reading([&] {
    if (version_ >= kVersionWithParts) {
      file->mapping();
    } else {
      file->open();
    }
  });
  if (files_.size() == kMaxMappedTensorFiles) {
    files_.erase(oldest_first_.front());
    oldest_first_.pop_front();
  }
  oldest_first_.push_back(path);
  return files_[path] = std::move(file);
}

BoxEntries BoxFinder::entries_of(const Folder& folder, const std::string& tensor) const {
  const Json& listed = folder.part.listing().at(group_).at(tensor);
  const size_t first = listed.at("first_box");
  const size_t count = listed.at("boxes");
  const size_t size = index_entry_bytes(version_);
  const size_t all = folder.index.bytes().size() / size;
  if (first > all || count > all - first) refuse_damaged(folder.index_path, "it is cut short");
  return {count, [&folder, first, size](size_t number) {
            IndexedBox entry;
            const std::string_view bytes =
                folder.index.bytes().substr((first + number) * size, size);
            retry_reading([&] { read_mapped(folder.index_path, bytes, &entry); });
            return entry;
          }};
}

void BoxFinder::check_tiling(const std::string& tensor, Shape shape) const {
  if (top_->part.part_count() > 0) return;
  const BoxEntries entries = entries_of(*top_, tensor);
  std::vector<IndexedBox> boxes(entries.count);
  for (size_t i = 0; i < boxes.size(); ++i) boxes[i] = entries.at(i);
  if (!is_tiling(boxes, shape) || !are_ordered(boxes)) refuse_tiling(top_->index_path, tensor);
}

std::vector<StoredBox> BoxFinder::find(const std::string& tensor, Shape shape, const Box& wanted) {
  std::vector<StoredBox> found;
  try {
    find_in(*top_, tensor, shape, wanted, found);
  } catch (const Json::exception& error) {
    refuse_damaged(top_->part.folder(), reason_of(error));
  }
  uint64_t covered = 0;
  for (const StoredBox& stored : found) covered += corner_sum(intersect(wanted, stored.box));
  if (covered != corner_sum(wanted)) refuse_tiling(top_->index_path, tensor);
  return found;
}

void BoxFinder::find_in(Folder& folder, const std::string& tensor, Shape shape, const Box& wanted,
                        std::vector<StoredBox>& found) {
  const BoxEntries stored = entries_of(folder, tensor);
  const auto checked = [&](size_t number) {
    const IndexedBox entry = stored.at(number);
    if (!lies_within(entry.box, shape)) refuse_tiling(folder.index_path, tensor);
    return entry;
  };
  const bool is_leaf = folder.part.part_count() == 0;
  std::set<int64_t> parts;
  for (const IndexedBox& entry : boxes_touching({stored.count, checked}, wanted)) {
    if (is_leaf) {
      found.push_back(open_box(folder, key_of(tensor, shape, entry.box), entry));
    } else {
      parts.insert(entry.holder);
    }
  }
  for (const int64_t number : parts) {
    std::unique_ptr<Folder>& part = folder.below[number];
    if (!part) part = open_folder(folder.part.open_part(number));
    find_in(*part, tensor, shape, wanted, found);
  }
}

StoredBox BoxFinder::open_box(const Folder& folder, const std::string& key,
                              const IndexedBox& entry) {
  StoredBox stored{entry.box, open(folder.part.folder() / tensor_file(group_, entry.holder)), key};
  const Shape shape = entry.box.shape;
  if (version_ < kVersionWithParts) {
    stored.file->open().tensor(key, {shape.rows, shape.columns});
    return stored;
  }
  const std::string_view bytes = stored.file->mapping().bytes();
  const std::optional<DType> type = type_of_code(entry.type);
  if (!type || entry.offset < 0 ||
      shape.size() > (std::ssize(bytes) - entry.offset) / size_of(*type)) {
    refuse_damaged(folder.index_path, fmt::format("the box {} is not inside its file", key));
  }
  stored.located = {.type = type,
                    .bytes = bytes.substr(entry.offset, shape.size() * size_of(*type))};
  return stored;
}

}  // namespace megalith
