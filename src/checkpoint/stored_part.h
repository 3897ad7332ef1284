// One folder of a checkpoint on disk: the top, or one of the parts below it (part_index.h). Its
// listing has the size and checksum of each of its files, and of the listings of its own parts.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/error.h"
#include "base/json.h"
#include "base/share.h"
#include "checkpoint/read_errors.h"

namespace megalith {

/// A listing that lacks a key, or has a value of the wrong type, throws a Json::exception.
class StoredPart {
 public:
  /// `path` is that of the listing, which has been verified.
  StoredPart(Path path, std::shared_ptr<const Json> listing)
      : path_(std::move(path)), listing_(std::move(listing)) {}

  Path folder() const { return path_.parent_path(); }
  const Json& listing() const { return *listing_; }

  int64_t part_count() const;
  StoredPart open_part(int64_t number) const;

  enum class Damaged { kRefuse, kSkip };
  using Visit = std::function<void(const StoredPart& holder, const std::string& name)>;

  /// Visits one rank's share of the files in and below this folder. A share is a range of
  /// neighbouring files of each kind, so it lies in few parts. `damaged` applies to the listing of
  /// a part, which is also visited as a file.
  void visit_files(Share share, const Visit& visit, Damaged damaged = Damaged::kRefuse) const;

  Path path_of(const std::string& name) const;
  int64_t bytes_of(const std::string& name) const;

  // These refuse a listed file that is missing or damaged.
  void check_size(const std::string& name) const;
  void verify(const std::string& name) const;
  std::string read(const std::string& name) const;

 private:
  void check_hash(const std::string& name, uint64_t hash) const;

  Path path_;
  std::shared_ptr<const Json> listing_;
};

inline constexpr const char* kDamageAdvice =
    "restore it, or load an earlier checkpoint by its folder";

[[noreturn]] void refuse_damaged(const Path& path, std::string_view reason);

/// Returns the result of `read`, with the retries and errors of read_stored().
template <class Read>
auto reading_file(Read read) {
  std::optional<decltype(read())> result;
  read_stored([&] { result.emplace(read()); }, kDamageAdvice);
  return std::move(*result);
}

}  // namespace megalith
