// megalith-parquet FILE COLUMN...: prints those columns of a Parquet file as JSON Lines, a line for
// each row. It holds one page of each column at a time. If the file cannot be read, it gives the
// reason on standard error and exits with status 2.
//
// With --any before the columns, those that the file lacks are left out, and a column may hold
// numbers, structs and lists to any depth, as chats do. A struct's null fields are left out, since
// a table gives each struct the fields of all.
#include <parquet/column_reader.h>
#include <parquet/file_reader.h>

#include <array>
#include <charconv>
#include <cmath>
#include <concepts>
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

void append_scalar(const parquet::ByteArray& text, std::string& json) {
  append_string({reinterpret_cast<const char*>(text.ptr), text.len}, json);
}

void append_scalar(bool value, std::string& json) { json += value ? "true" : "false"; }

void append_scalar(std::integral auto value, std::string& json) { json += std::to_string(value); }

void append_scalar(std::floating_point auto value, std::string& json) {
  std::array<char, 32> digits{};
  const std::string text(digits.data(), std::to_chars(digits.begin(), digits.end(), value).ptr);
  const bool looks_whole = text.find_first_of(".e") == std::string::npos;
  json += std::isfinite(value) ? text + (looks_whole ? ".0" : "") : "null";
}

std::vector<int> leaves_of(const parquet::SchemaDescriptor& schema, const std::string& name) {
  std::vector<int> leaves;
  for (int leaf = 0; leaf < schema.num_columns(); ++leaf) {
    if (schema.GetColumnRoot(leaf)->name() == name) leaves.push_back(leaf);
  }
  return leaves;
}

void check_column(const parquet::SchemaDescriptor& schema, const std::string& name,
                  bool takes_any) {
  const std::vector<int> leaves = leaves_of(schema, name);
  if (leaves.empty()) {
    std::string names;
    for (int field = 0; field < schema.group_node()->field_count(); ++field) {
      names += (field > 0 ? ", " : "") + schema.group_node()->field(field)->name();
    }
    throw std::runtime_error("there is no column \"" + name + "\" (--json-keys) among [" + names +
                             "]");
  }
  if (takes_any) return;
  const parquet::ColumnDescriptor& column = *schema.Column(leaves[0]);
  const bool is_flat = schema.GetColumnRoot(leaves[0])->is_primitive();
  if (leaves.size() > 1 || column.physical_type() != parquet::Type::BYTE_ARRAY ||
      (!is_flat && column.max_repetition_level() != 1)) {
    throw std::runtime_error("the column \"" + name +
                             "\" holds neither strings nor lists of strings");
  }
}

/// One leaf of the schema in one row group. It reads a value ahead, since only that tells where a
/// list ends.
class Leaf {
 public:
  explicit Leaf(std::shared_ptr<parquet::ColumnReader> reader) : reader_(std::move(reader)) {
    advance();
  }

  /// How many of the optional and repeated layers around the value are there.
  int definition() const {
    if (!has_value_) throw std::runtime_error("a column ends before its rows do");
    return definition_;
  }

  /// Whether the value starts a further item of the list at that depth.
  bool continues(int depth) const { return has_value_ && repetition_ == depth; }

  const std::string& json() const { return json_; }

  void advance() {
    switch (reader_->type()) {
      case parquet::Type::BYTE_ARRAY:
        return read<parquet::ByteArrayType>();
      case parquet::Type::BOOLEAN:
        return read<parquet::BooleanType>();
      case parquet::Type::INT32:
        return read<parquet::Int32Type>();
      case parquet::Type::INT64:
        return read<parquet::Int64Type>();
      case parquet::Type::FLOAT:
        return read<parquet::FloatType>();
      case parquet::Type::DOUBLE:
        return read<parquet::DoubleType>();
      default:
        throw std::runtime_error(reader_->descr()->path()->ToDotString() +
                                 " holds neither strings nor numbers");
    }
  }

 private:
  template <class Type>
  void read() {
    auto& reader = static_cast<parquet::TypedColumnReader<Type>&>(*reader_);
    typename Type::c_type value{};
    int64_t count = 0;
    has_value_ =
        reader.HasNext() && reader.ReadBatch(1, &definition_, &repetition_, &value, &count) > 0;
    json_.clear();
    if (count > 0) append_scalar(value, json_);
  }

  std::shared_ptr<parquet::ColumnReader> reader_;
  bool has_value_ = false;
  int16_t definition_ = 0;
  int16_t repetition_ = 0;
  std::string json_;
};

/// A node of the schema in one row group, which puts its values together from those of its leaves.
class Field {
 public:
  /// Without `has_structs`, each group stands for its only child.
  Field(parquet::RowGroupReader& rows, const parquet::schema::Node& node, bool has_structs,
        const Field* parent = nullptr)
      : node_(node),
        definition_((parent != nullptr ? parent->definition_ : 0) + (node.is_required() ? 0 : 1)),
        depth_((parent != nullptr ? parent->depth_ : 0) + (node.is_repeated() ? 1 : 0)) {
    if (node.is_primitive()) {
      leaf_ = std::make_unique<Leaf>(rows.Column(rows.metadata()->schema()->ColumnIndex(node)));
      return;
    }
    const auto& group = static_cast<const parquet::schema::GroupNode&>(node);
    if (group.field_count() == 0) throw std::runtime_error(node.name() + " has no fields");
    // A list is a group around a repeated group around the item.
    is_wrapper_ = group.field_count() == 1 &&
                  (!has_structs || node.is_repeated() || node.logical_type()->is_nested());
    for (int child = 0; child < group.field_count(); ++child)
      children_.emplace_back(rows, *group.field(child), has_structs, this);
  }

  void append_next(std::string& json) {
    if (is_absent()) {
      json += node_.is_repeated() ? "[]" : "null";
      return skip();
    }
    if (!node_.is_repeated()) return append_value(json);
    append_value(json += '[');
    while (first_leaf().continues(depth_)) append_value(json += ',');
    json += ']';
  }

 private:
  const Leaf& first_leaf() const { return leaf_ ? *leaf_ : children_.front().first_leaf(); }

  bool is_absent() const { return first_leaf().definition() < definition_; }

  /// Each leaf has one null for a field that is absent.
  void skip() {
    if (leaf_) leaf_->advance();
    for (Field& child : children_) child.skip();
  }

  void append_value(std::string& json) {
    if (leaf_) {
      json += leaf_->json();
      return leaf_->advance();
    }
    if (is_wrapper_) return children_.front().append_next(json);
    json += '{';
    for (Field& child : children_) {
      if (child.is_absent()) {
        child.skip();
        continue;
      }
      if (json.back() != '{') json += ',';
      append_string(child.node_.name(), json);
      child.append_next(json += ':');
    }
    json += '}';
  }

  const parquet::schema::Node& node_;
  int definition_;
  int depth_;  // The lists around its values.
  bool is_wrapper_ = false;
  std::unique_ptr<Leaf> leaf_;
  std::vector<Field> children_;
};

void print_rows(parquet::RowGroupReader& group, std::span<const std::string> names,
                bool has_structs) {
  const parquet::SchemaDescriptor& schema = *group.metadata()->schema();
  std::vector<Field> columns;
  columns.reserve(names.size());
  for (const std::string& name : names)
    columns.emplace_back(group, *schema.GetColumnRoot(leaves_of(schema, name)[0]), has_structs);
  std::string line;
  for (int64_t row = 0; row < group.metadata()->num_rows(); ++row) {
    line.clear();
    for (size_t key = 0; key < names.size(); ++key) {
      append_string(names[key], line += key == 0 ? '{' : ',');
      columns[key].append_next(line += ':');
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
  for (const std::string& name : names) check_column(schema, name, takes_any);
  for (int group = 0; group < file->metadata()->num_row_groups(); ++group) {
    print_rows(*file->RowGroup(group), names, takes_any);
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
