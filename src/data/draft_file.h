// A file that is being written beside the path it is meant for.
//
// Unlike AtomicFile it can be read back, and it is made durable and put in place in two steps, so
// that several files can be finished before any of them replaces an older one. The destructor
// removes a draft that was not published.
#pragma once

#include <cstdio>
#include <string_view>

#include "base/files.h"

namespace megalith {

class DraftFile {
 public:
  explicit DraftFile(Path destination);
  DraftFile(const DraftFile&) = delete;
  DraftFile& operator=(const DraftFile&) = delete;
  ~DraftFile();

  void write(std::string_view bytes);

  template <class Value>
  void write_value(const Value& value) {
    write({reinterpret_cast<const char*>(&value), sizeof(value)});
  }

  /// Appends everything written so far to `other`.
  void copy_to(DraftFile& other);

  /// Makes the content durable, and returns it.
  MappedFile finish();

  /// Renames the finished draft to its destination.
  void publish();

 private:
  void check(bool succeeded) const;

  Path destination_;
  Path path_;
  std::FILE* file_ = nullptr;
};

}  // namespace megalith
