#include "checkpoint/tensor_files.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <fstream>
#include <sstream>

#include "base/error.h"
#include "base/integers.h"
#include "checkpoint/manifest.h"
#include "checkpoint/snapshot.h"
#include "device/cpu/cpu_device.h"

namespace megalith {
namespace {

// Files of their own let large shards be written and verified in parallel, and spread them over a
// parallel file system's servers.
constexpr int64_t kMinBytesOfOwnFiles = 256 * kMiB;
constexpr int64_t kMaxFilesOfHost = 16;  // For each group.

/// Writes from an offset on, into a file that other processes may be writing too.
class RangeWriter {
 public:
  RangeWriter(Path path, int64_t offset) : path_(std::move(path)) {
    const int descriptor = open(path_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    check(descriptor >= 0);
    file_.reset(fdopen(descriptor, "wb"));
    check(file_ && fseeko(file_.get(), offset, SEEK_SET) == 0);
  }

  void write(std::string_view bytes) {
    check(std::fwrite(bytes.data(), 1, bytes.size(), file_.get()) == bytes.size());
  }

  void finish() {
    check(std::fflush(file_.get()) == 0 && fsync(fileno(file_.get())) == 0);
    check(std::fclose(file_.release()) == 0);
  }

 private:
  void check(bool succeeded) const {
    if (!succeeded) fail("cannot write {}: {}", path_.string(), system_reason());
  }

  Path path_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_{nullptr, std::fclose};
};

/// The digest of a file that must consist of these ranges.
FileDigest digest_of_ranges(const Path& path, const std::map<int64_t, FileDigest>& ranges) {
  std::ifstream file(path, std::ios::binary);
  if (!file) fail("cannot read {}: {}", path.string(), system_reason());
  std::string block(256 * kKiB, '\0');
  Hasher whole;
  bool is_intact = true;
  int64_t end = 0;
  for (const auto& [offset, written] : ranges) {
    Hasher range;
    while (file && end < offset + written.bytes) {
      file.read(block.data(), std::min(std::ssize(block), offset + written.bytes - end));
      const std::string_view bytes(block.data(), file.gcount());
      range.add(bytes);
      whole.add(bytes);
      end += file.gcount();
    }
    if (file.bad()) fail("cannot read {}: {}", path.string(), system_reason());
    is_intact = is_intact && range.value() == written.hash;
  }
  if (!is_intact || file.peek() != EOF) {
    fail(
        "{} does not hold what its ranks wrote; check the file system, and that no two hosts have "
        "the same name",
        path.string());
  }
  return {end, whole.value()};
}

}  // namespace

TensorFiles::TensorFiles(TensorMemory& memory, const CheckpointContents& contents, int rank)
    : memory_(memory), rank_(rank), first_writer_(rank), described_{.holder = rank} {
  const auto file_of = [](const char* group, std::span<const PlacedTensor> in_memory,
                          std::span<const PlacedTensor> on_host) {
    File file{.group = group, .first_on_host = in_memory.size()};
    for (const std::span<const PlacedTensor> tensors : {in_memory, on_host}) {
      for (const PlacedTensor& tensor : tensors) file.tensors.push_back(&tensor);
    }
    return file;
  };
  files_ = {file_of(kWeightsGroup, contents.weights, contents.host_weights),
            file_of(kOptimizerGroup, contents.optimizer_state, contents.host_optimizer_state)};
}

void TensorFiles::arrange(World& host) {
  int64_t bytes = 0;
  for (const File& file : files_) {
    for (const PlacedTensor* tensor : file.tensors) bytes += stored_bytes({tensor, 1});
  }
  const int64_t teams = std::clamp<int64_t>(host.sum(bytes) / kMinBytesOfOwnFiles, 1,
                                            std::min<int64_t>(host.size(), kMaxFilesOfHost));
  if (teams == host.size()) return;
  const Extent team =
      Share{part_that_holds(host.rank(), teams, host.size()), teams}.of(host.size());
  are_shared_ = team.count > 1;
  place_boxes(host, static_cast<int>(team.first));
}

/// Each writer lists its boxes for the `leader`, which answers with its rank and their offsets.
void TensorFiles::place_boxes(World& team, int leader) {
  HolderContents own{.holder = team.rank()};
  for (const File& file : files_) {
    for (const PlacedTensor* tensor : file.tensors) {
      for (const Piece& piece : tensor->placement.pieces) {
        own.groups[file.group].push_back(
            {tensor->name,
             tensor->placement.global,
             {.box = piece.global, .type = type_code(tensor->local.type())}});
      }
    }
  }
  const std::vector<HolderContents> writers =
      parse_holders(team.deliver({{leader, serialize(own)}}));
  const std::array offsets = {make_header(files_[0], writers), make_header(files_[1], writers)};
  AddressedTexts answers;
  for (size_t i = 0; i < writers.size(); ++i) {
    answers.emplace(static_cast<int>(writers[i].holder),
                    fmt::format("{} {} {}", rank_, offsets[0][i], offsets[1][i]));
  }
  std::istringstream(team.deliver(std::move(answers)).at(0)) >> first_writer_ >> files_[0].offset >>
      files_[1].offset;
  is_placed_ = true;
}

/// Returns where each writer's bytes start. Those of the first start with the header.
std::vector<int64_t> TensorFiles::make_header(File& file,
                                              const std::vector<HolderContents>& writers) {
  std::vector<TensorHeader> headers;
  std::vector<NamedBox> boxes;
  std::vector<int64_t> starts;
  int64_t end = 0;
  for (const HolderContents& writer : writers) {
    starts.push_back(end);
    if (!writer.groups.contains(file.group)) continue;
    for (const auto& [name, shape, entry] : writer.groups.at(file.group)) {
      const Box& box = entry.box;
      headers.push_back({key_of(name, shape, box),
                         *type_of_code(entry.type),
                         {box.shape.rows, box.shape.columns}});
      boxes.push_back({name, shape, {.box = box, .offset = end, .type = entry.type}});
      end += headers.back().bytes();
    }
  }
  if (boxes.empty()) return starts;
  file.header = safetensors_header(headers);
  for (NamedBox& box : boxes) box.entry.offset += std::ssize(file.header);
  for (int64_t& start : std::span(starts).subspan(1)) start += std::ssize(file.header);
  described_.groups[file.group] = std::move(boxes);
  described_.files[tensor_file(file.group, rank_)].bytes = std::ssize(file.header) + end;
  return starts;
}

void TensorFiles::write(const Path& folder, const std::stop_token& stop) {
  if (World alone; !is_placed_) place_boxes(alone, 0);
  for (File& file : files_) {
    if (!file.header.empty() || !file.tensors.empty()) write_file_of(file, folder, stop);
  }
}

void TensorFiles::write_file_of(File& file, const Path& folder, const std::stop_token& stop) {
  const std::string name = tensor_file(file.group, first_writer_);
  RangeWriter writer(folder / name, file.offset);
  Hasher hasher;
  const auto append = [&](std::string_view bytes) {
    writer.write(bytes);
    hasher.add(bytes);
    file.written.bytes += std::ssize(bytes);
  };
  append(file.header);
  for (size_t i = 0; i < file.tensors.size(); ++i) {
    const auto& [tensor, placement, local] = *file.tensors[i];
    for (const Piece& piece : placement.pieces) {
      for (const Box& band : bands_of(piece.local)) {
        if (stop.stop_requested()) fail("the save was cancelled");
        const std::string_view bytes = bytes_of(local.slice(band), i >= file.first_on_host);
        if (&file == &files_.front()) check_finite(tensor, local.type(), bytes);
        append(bytes);
      }
    }
  }
  writer.finish();
  file.written.hash = hasher.value();
  if (!are_shared_) described_.files.at(name).hash = file.written.hash;
}

void TensorFiles::collect_ranges(World& world) {
  AddressedTexts own;
  for (size_t i = 0; i < files_.size(); ++i) {
    const auto [bytes, hash] = files_.at(i).written;
    if (!are_shared_ || bytes == 0) continue;
    own.emplace(first_writer_, fmt::format("{} {} {} {}", i, files_.at(i).offset, bytes, hash));
  }
  for (const std::string& text : world.deliver(std::move(own))) {
    size_t file = 0;
    int64_t offset = 0;
    FileDigest written;
    std::istringstream(text) >> file >> offset >> written.bytes >> written.hash;
    files_.at(file).ranges[offset] = written;
  }
}

void TensorFiles::hash_shared(const Path& folder) {
  for (const File& file : files_) {
    if (file.ranges.empty()) continue;
    const std::string name = tensor_file(file.group, rank_);
    described_.files.at(name) = digest_of_ranges(folder / name, file.ranges);
  }
}

/// The result is valid until the next call.
std::string_view TensorFiles::bytes_of(const Tensor& band, bool is_on_host) {
  if (is_on_host || (band.is_contiguous() && dynamic_cast<CpuDevice*>(&memory_) != nullptr))
    return {band.data<char>(), static_cast<size_t>(band.bytes())};
  bytes_.resize(band.bytes());
  const int64_t rows_at_once = band.is_contiguous() ? band.rows() : 1;
  const int64_t row_bytes = band.columns() * size_of(band.type());
  for (int64_t row = 0; row < band.rows(); row += rows_at_once)
    memory_.download(band.row_range(row, rows_at_once), &bytes_[row * row_bytes]);
  return bytes_;
}

/// A model that has diverged must not become the latest checkpoint, and have the others pruned.
void TensorFiles::check_finite(const std::string& name, DType type, std::string_view bytes) {
  values_.resize(std::ssize(bytes) / size_of(type));
  widen(bytes.data(), type, values_.data(), std::ssize(values_));
  if (!std::ranges::all_of(values_, [](float value) { return std::isfinite(value); })) {
    fail("the weights {} are not finite", name);
  }
}

}  // namespace megalith
