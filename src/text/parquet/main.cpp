// megalith-parquet FILE COLUMN...: prints those columns of a Parquet file as JSON Lines, a line for
// each row. It holds one page of each column at a time. If the file cannot be read, it gives the
// reason on standard error and exits with status 2.
//
// With --any before the columns, those that the file lacks are left out, and a column may hold
// lists of structs, as chats do. Their fields of other types than strings are left out too.
#include <parquet/column_reader.h>
#include <parquet/file_reader.h>

#include <cstdio>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace {

void append_string(std::string_view text, std::string& json) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  json += '"';
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    if (byte < ' ' || c == '"' || c == '\\') {
      json.append("\\u00").append({kDigits[byte >> 4], kDigits[byte & 15]});
    } else {
      json += c;
    }
  }
  json += '"';
}

std::vector<int> leaves_of(const parquet::SchemaDescriptor& schema, const std::string& name) {
  std::vector<int> leaves;
  for (int leaf = 0; leaf < schema.num_columns(); ++leaf) {
    if (schema.GetColumnRoot(leaf)->name() == name) leaves.push_back(leaf);
  }
  return leaves;
}

/// The fields of strings in a column of lists of structs; none for any other column.
std::vector<int> find_struct_fields(const parquet::SchemaDescriptor& schema,
                                    const std::string& name) {
  constexpr size_t kFieldDepth = 4;  // As in messages.list.element.role.
  std::vector<int> fields;
  for (const int leaf : leaves_of(schema, name)) {
    const parquet::ColumnDescriptor& column = *schema.Column(leaf);
    if (column.max_repetition_level() != 1 || column.path()->ToDotVector().size() > kFieldDepth)
      return {};
    if (column.physical_type() == parquet::Type::BYTE_ARRAY) fields.push_back(leaf);
  }
  return fields.size() > 1 ? fields : std::vector<int>();
}

/// The place of a column of strings, or of lists of strings, among the schema's leaves.
int find_column(const parquet::SchemaDescriptor& schema, const std::string& name) {
  const std::vector<int> leaves = leaves_of(schema, name);
  if (leaves.empty()) {
    std::string names;
    for (int field = 0; field < schema.group_node()->field_count(); ++field) {
      names += (field > 0 ? ", " : "") + schema.group_node()->field(field)->name();
    }
    throw std::runtime_error("there is no column \"" + name + "\" (--json-keys) among [" + names +
                             "]");
  }
  const parquet::ColumnDescriptor& column = *schema.Column(leaves[0]);
  const bool is_flat = schema.GetColumnRoot(leaves[0])->is_primitive();
  if (leaves.size() > 1 || column.physical_type() != parquet::Type::BYTE_ARRAY ||
      (!is_flat && column.max_repetition_level() != 1)) {
    throw std::runtime_error("the column \"" + name +
                             "\" holds neither strings nor lists of strings");
  }
  return leaves[0];
}

/// One column of one row group. It reads a value ahead, since only that tells where a list ends.
class Column {
 public:
  explicit Column(const std::shared_ptr<parquet::ColumnReader>& reader)
      : reader_(std::static_pointer_cast<parquet::ByteArrayReader>(reader)),
        column_(*reader->descr()) {
    advance();
  }

  void append_row(std::string& json) {
    if (!has_value_) throw std::runtime_error("a column ends before its rows do");
    if (column_.max_repetition_level() == 0) return append_value(json);
    // The definition level counts how many of the optional layers around a value are there.
    const int item_level =
        column_.max_definition_level() - (column_.schema_node()->is_optional() ? 1 : 0);
    if (definition_ < item_level) {
      json += definition_ == item_level - 1 ? "[]" : "null";
      return advance();
    }
    json += '[';
    append_value(json);
    while (has_value_ && repetition_ > 0) append_value(json += ',');
    json += ']';
  }

  /// For the fields of a column of lists of structs. An empty list gives one struct of nulls.
  static void append_structs(std::span<Column> fields, std::string& json) {
    char separator = '[';
    do {
      json += std::exchange(separator, ',');
      for (Column& field : fields) {
        if (!field.has_value_) throw std::runtime_error("a column ends before its rows do");
        append_string(field.column_.name(), json += &field == fields.data() ? '{' : ',');
        field.append_value(json += ':');
      }
      json += '}';
    } while (fields[0].has_value_ && fields[0].repetition_ > 0);
    json += ']';
  }

 private:
  void advance() {
    int64_t count = 0;
    has_value_ = reader_->HasNext() &&
                 reader_->ReadBatch(1, &definition_, &repetition_, &value_, &count) > 0;
  }

  void append_value(std::string& json) {
    if (definition_ < column_.max_definition_level()) {
      json += "null";
    } else {
      append_string({reinterpret_cast<const char*>(value_.ptr), value_.len}, json);
    }
    advance();
  }

  std::shared_ptr<parquet::ByteArrayReader> reader_;
  const parquet::ColumnDescriptor& column_;
  bool has_value_ = false;
  int16_t definition_ = 0;
  int16_t repetition_ = 0;
  parquet::ByteArray value_;
};

void print_rows(parquet::RowGroupReader& group, std::span<const std::string> names,
                std::span<const std::vector<int>> leaves) {
  std::vector<std::vector<Column>> columns(names.size());
  for (size_t key = 0; key < names.size(); ++key) {
    for (const int leaf : leaves[key]) columns[key].emplace_back(group.Column(leaf));
  }
  std::string line;
  for (int64_t row = 0; row < group.metadata()->num_rows(); ++row) {
    line.clear();
    for (size_t key = 0; key < names.size(); ++key) {
      append_string(names[key], line += key == 0 ? '{' : ',');
      if (columns[key].size() > 1) {
        Column::append_structs(columns[key], line += ':');
      } else {
        columns[key][0].append_row(line += ':');
      }
    }
    line += "}\n";
    if (std::fwrite(line.data(), 1, line.size(), stdout) != line.size()) {
      throw std::runtime_error("its rows are no longer being read");
    }
  }
}

void print_file(const std::string& path, std::vector<std::string> names) {
  parquet::ReaderProperties properties;
  properties.enable_buffered_stream();  // Otherwise a whole row group is read at once.
  properties.set_page_checksum_verification(true);
  const auto file = parquet::ParquetFileReader::OpenFile(path, false, properties);
  const parquet::SchemaDescriptor& schema = *file->metadata()->schema();
  const bool takes_any = names.front() == "--any";
  if (takes_any) {
    const std::string usual = names.at(1);
    std::erase_if(names, [&](const std::string& name) { return leaves_of(schema, name).empty(); });
    if (names.empty()) names = {usual};  // To be refused with the columns that there are.
  }
  std::vector<std::vector<int>> leaves;
  for (const std::string& name : names) {
    leaves.push_back(takes_any ? find_struct_fields(schema, name) : std::vector<int>());
    if (leaves.back().empty()) leaves.back() = {find_column(schema, name)};
  }
  for (int group = 0; group < file->metadata()->num_row_groups(); ++group) {
    print_rows(*file->RowGroup(group), names, leaves);
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 3) throw std::runtime_error("Usage: megalith-parquet FILE COLUMN...");
  print_file(argv[1], std::vector<std::string>(argv + 2, argv + argc));
  return std::fflush(stdout) == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
