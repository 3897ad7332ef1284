#include "checkpoint/safetensors.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdio>
#include <cstring>
#include <nlohmann/json.hpp>
#include <set>

#include "base/bus_errors.h"
#include "base/error.h"
#include "base/integers.h"
#include "base/json.h"
#include "base/json_values.h"

namespace megalith {
namespace {

static_assert(std::endian::native == std::endian::little, "tensors are stored as in memory");

constexpr const char* kMetadataKey = "__metadata__";

using TypeName = std::pair<DType, std::string_view>;
constexpr std::array<TypeName, 3> kTypeNames = {
    {{DType::kF32, "F32"}, {DType::kBF16, "BF16"}, {DType::kF16, "F16"}}};

/// Splits a file into its header and the tensors' bytes.
std::pair<std::string_view, std::string_view> split(std::string_view bytes, const Path& path) {
  const std::string start = read_mapped(path, bytes.substr(0, kMaxLfsPointerBytes + 1));
  refuse_lfs_pointer(path.string(), start);
  uint64_t length = 0;
  if (bytes.size() >= sizeof length) std::memcpy(&length, start.data(), sizeof length);
  if (length == 0 || length > bytes.size() - sizeof length) {
    refuse("{} is cut short or is not a safetensors file", path.string());
  }
  if (length > kMaxSafetensorsHeaderBytes) {
    refuse("{} is not a safetensors file: its header has {} bytes, and the format allows {}",
           path.string(), length, kMaxSafetensorsHeaderBytes);
  }
  return {bytes.substr(sizeof length, length), bytes.substr(sizeof length + length)};
}

/// Throws a Json exception or a refusal, without the file's name.
StoredTensor read_entry(const Json& entry, std::string_view data) {
  StoredTensor tensor{.type_name = entry.at("dtype"), .extents = whole_numbers(entry.at("shape"))};
  const size_t begin = whole_number(entry.at("data_offsets").at(0));
  const size_t end = whole_number(entry.at("data_offsets").at(1));
  if (begin > end) refuse("it ends before it begins");
  if (end > data.size()) refuse("the file is cut short, by {} bytes or more", end - data.size());
  tensor.bytes = data.substr(begin, end - begin);
  const auto* known = std::ranges::find(kTypeNames, tensor.type_name, &TypeName::second);
  if (known == kTypeNames.end()) return tensor;
  tensor.type = known->first;
  int64_t bytes = size_of(known->first);
  bool is_valid = true;
  for (const int64_t extent : tensor.extents) {
    is_valid = is_valid && !__builtin_mul_overflow(bytes, extent, &bytes);
  }
  if (!is_valid || bytes != std::ssize(tensor.bytes)) {
    refuse("its shape {} does not fit its {} bytes", tensor.extents, tensor.bytes.size());
  }
  return tensor;
}

bool are_contiguous(const std::map<std::string, StoredTensor>& tensors, std::string_view data) {
  std::vector<std::pair<const char*, size_t>> spans;
  spans.reserve(tensors.size());
  for (const auto& [key, tensor] : tensors) {
    spans.emplace_back(tensor.bytes.data(), tensor.bytes.size());
  }
  std::ranges::sort(spans);
  const char* next = data.data();
  for (const auto& [start, size] : spans) {
    if (start != next) return false;
    next += size;
  }
  return next == data.data() + data.size();
}

/// Whether no link among the folders of `below` leads out. The file itself may be a link to
/// anywhere, as each is in the Hugging Face cache.
bool stays_inside(const Path& folder, const Path& below) {
  std::error_code ignored;
  const Path top = std::filesystem::weakly_canonical(folder / ".", ignored);
  const Path reached = std::filesystem::weakly_canonical(top / below, ignored);
  const Path way = reached.lexically_relative(top);
  return !way.empty() && *way.begin() != "..";
}

}  // namespace

SafetensorsFile::SafetensorsFile(Path path) : path_(std::move(path)), mapping_(path_) {
  const auto [text, data] = split(mapping_.bytes(), path_);
  const Json header = parse_json(read_mapped(path_, text), "the header of " + path_.string());
  if (!header.is_object()) refuse("{} is damaged: its header is not a JSON object", path_.string());
  for (const auto& [key, entry] : header.items()) {
    if (key == kMetadataKey) continue;
    try {
      tensors_[key] = read_entry(entry, data);
    } catch (const std::exception& error) {
      refuse("{} is damaged at the tensor {}: {}", path_.string(), key, reason_of(error));
    }
  }
  if (!are_contiguous(tensors_, data)) {
    refuse("{} is damaged: its tensors overlap or leave bytes unused", path_.string());
  }
}

const StoredTensor& SafetensorsFile::tensor(const std::string& key, const Extents& extents) const {
  const auto found = tensors_.find(key);
  if (found == tensors_.end()) refuse("{} lacks the tensor {}", path_.string(), key);
  const StoredTensor& stored = found->second;
  if (!stored.type) {
    refuse("the tensor {} in {} is {}; only F32, BF16 and F16 can be read", key, path_.string(),
           stored.type_name);
  }
  if (stored.extents != extents) {
    refuse("the tensor {} in {} has the shape {}, but the model needs {}", key, path_.string(),
           stored.extents, extents);
  }
  return stored;
}

int64_t TensorHeader::bytes() const {
  int64_t product = size_of(type);
  for (const int64_t extent : extents) product *= extent;
  return product;
}

FileDigest digest_of(const Path& path) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "rbe"),
                                                             std::fclose);
  Hasher hasher;
  std::string block(256 * kKiB, '\0');
  for (int64_t bytes = 0; file && std::ferror(file.get()) == 0;) {
    const size_t count = std::fread(block.data(), 1, block.size(), file.get());
    hasher.add({block.data(), count});
    bytes += static_cast<int64_t>(count);
    if (std::feof(file.get()) != 0) return {bytes, hasher.value()};
  }
  refuse("cannot read {}: {}", path.string(), system_reason());
}

std::string safetensors_header(std::span<const TensorHeader> headers) {
  Json header;
  header[kMetadataKey]["format"] = "pt";  // transformers 4 insists on it.
  int64_t offset = 0;
  for (const TensorHeader& tensor : headers) {
    expect(is_compute_type(tensor.type), "stored tensors have compute types");
    header[tensor.key] = {
        {"dtype", std::ranges::find(kTypeNames, tensor.type, &TypeName::first)->second},
        {"shape", tensor.extents},
        {"data_offsets", {offset, offset + tensor.bytes()}}};
    offset += tensor.bytes();
  }
  std::string text = to_json_line(header);
  const int64_t length = round_up(std::ssize(text), sizeof(int64_t));  // Aligns the tensors.
  text.resize(length, ' ');
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + text;
}

SafetensorsWriter::SafetensorsWriter(const Path& path, std::span<const TensorHeader> headers)
    : file_(path) {
  std::set<std::string_view> keys;
  for (const TensorHeader& tensor : headers) {
    expect(keys.insert(tensor.key).second, "stored tensors have names of their own");
    expected_bytes_ += tensor.bytes();
  }
  write(safetensors_header(headers));
  expected_bytes_ += written_;
}

void SafetensorsWriter::write(std::string_view bytes) {
  file_.write(bytes);
  hasher_.add(bytes);
  written_ += std::ssize(bytes);
}

FileDigest SafetensorsWriter::commit() {
  expect(written_ == expected_bytes_, "a safetensors file gets the bytes that its header promises");
  file_.commit();
  return {written_, hasher_.value()};
}

Path listed_path(const Path& index, const std::string& name) {
  const Path relative(name);
  const Path folder = index.parent_path();
  if (relative.empty() || relative.is_absolute() || name.find('\0') != std::string::npos ||
      std::ranges::count(relative, Path("..")) > 0 ||
      (relative.has_parent_path() && !stays_inside(folder, relative.parent_path()))) {
    refuse("{} lists the file '{}', which is not inside its folder", index.string(), name);
  }
  return folder / relative;
}

}  // namespace megalith
