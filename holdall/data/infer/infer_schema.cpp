#include "holdall/data/infer/infer_schema.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "holdall/base/fail.h"
#include "holdall/base/parallel.h"
#include "holdall/base/text.h"
#include "holdall/data/infer/kinds.h"
#include "holdall/data/source/column_names.h"
#include "holdall/data/values/dates.h"
#include "holdall/data/values/words.h"

namespace holdall::detail {
namespace {

constexpr std::size_t kCriteoNumbers = 13;
constexpr std::size_t kCriteoCategories = 26;
constexpr std::size_t kMaxLibfmFields = 64;

Cells numbered(Cells names, const char* prefix, std::size_t count) {
  for (std::size_t number = 1; number <= count; ++number) names.push_back(prefix + std::to_string(number));
  return names;
}

Cells criteo_names() { return numbered(numbered({"label"}, "I", kCriteoNumbers), "C", kCriteoCategories); }

bool is_criteo_row(const Cells& row) {
  constexpr std::size_t kCells = 1 + kCriteoNumbers + kCriteoCategories;
  if (row.size() - (row.size() > kCells && row.back().empty() ? 1 : 0) != kCells) return false;
  if (const double label = to_number(row[0]).value_or(2); label != 0 && label != 1) return false;
  const auto is_count = [](const std::string& cell) { return cell.empty() || to_number(cell); };
  const auto is_hash = [](const std::string& cell) { return cell.empty() || cell.size() == 8; };
  const auto hashes = row.begin() + 1 + kCriteoNumbers;
  return std::all_of(row.begin() + 1, hashes, is_count) && std::all_of(hashes, row.end(), is_hash);
}

// f0, f1 and so on, up to the highest field of the sample.
Cells libffm_names(std::span<const Cells> rows, std::size_t most_fields) {
  std::size_t last = 0;
  for (const Cells& row : rows) {
    for (const std::string& cell : row)
      last = std::max(last, to_libffm_cell(cell).value_or(LibfmCell()).field);
  }
  if (last >= most_fields) fail("libFFM's field {} is past read.max_columns ({})", last, most_fields);
  return numbered({"label", "f0"}, "f", last);
}

class SchemaBuilder {
 public:
  SchemaBuilder(Source& source, const DataOptions& options) : file_(source.name()), options_(options) {
    sample_ = source.sample(kSampleRows + 1);
    schema_.format = source.dialect().format;
    if (schema_.format == FileFormat::libfm) {
      const std::size_t longest = std::ranges::max_element(sample_, {}, &Cells::size)->size();
      names_ = numbered({"label"}, "f", std::clamp<std::size_t>(longest - 1, 1, kMaxLibfmFields));
    } else if (schema_.format == FileFormat::libffm) {
      names_ = libffm_names(sample_, source.options().max_columns);
    } else {
      schema_.header = source.options().header.value_or(header_signs(sample_) != HeaderSigns::none);
      if (schema_.header) {
        names_ = header_names(sample_.front(), file_);
        // pandas and R write the row numbers there.
        if (sample_.front().front().empty() || names_.front() == "Unnamed: 0") unnamed_.push_back(0);
        sample_.erase(sample_.begin());
        if (sample_.empty()) fail("{} has a header but no rows", file_);
      } else {
        names_ = numbered({}, "c", sample_.front().size());
        const Cells criteo = criteo_names();
        if (names_.size() >= criteo.size() &&
            std::ranges::count_if(sample_, is_criteo_row) * 2 > std::ssize(sample_)) {
          std::ranges::copy(criteo, names_.begin());
        }
      }
      if (names_.size() < 2) {
        fail(
            "{} has one column, {}; if its cells are separated in an unusual way, set read.delimiter, or if "
            "that is a title, read.skip_lines",
            file_, quote(names_.front()));
      }
    }
    sample_.resize(std::min(sample_.size(), kSampleRows));
    for (const std::string& name : names_) schema_.columns.push_back({.name = name});
    chosen_.resize(names_.size());
    std::erase_if(sample_, [](const Cells& row) { return std::ranges::all_of(row, &std::string::empty); });
    // A separator at the end of each line makes a column without a name or values.
    const std::size_t last = names_.size() - 1;
    const bool trailing = names_[last] == "c" + std::to_string(last + 1) &&
                          std::ranges::all_of(cells_of(last), &std::string_view::empty);
    if (trailing) unnamed_.push_back(last);
    find_criteo_columns();
  }

  Schema build(std::span<const ColumnOptions> overrides, LabelNeed need, std::vector<std::string>& notes) {
    for (const ColumnOptions& column : overrides) apply(column);
    for (const std::string& name : options_.ignore) chosen_[find(name, "to ignore")] = ColumnKind::ignored;
    choose_label(need);
    if (!options_.weight.empty()) schema_.weight_column = set_aside(options_.weight, "for the weight");
    if (!options_.time.empty()) schema_.time_column = set_aside(options_.time, "for the time");
    std::vector<std::string> by_column(names_.size());
    parallel_for(std::ssize(names_), [&](std::int64_t column) { by_column[column] = settle(column); });
    std::ranges::remove_copy(by_column, std::back_inserter(notes), "");
    assign_tables();
    return std::move(schema_);
  }

 private:
  std::size_t find(const std::string& name, std::string_view purpose) const {
    return find_column(names_, name, purpose, file_);
  }

  // Wherever they stand, and whatever stands beside them.
  void find_criteo_columns() {
    const Cells wanted = criteo_names();
    const NameIndex index(names_);
    for (std::size_t column = 1; column < wanted.size(); ++column) {
      const auto found = index.find(wanted[column]);
      if (!found) return criteo_kinds_.clear();
      criteo_kinds_[*found] = column <= kCriteoNumbers ? ColumnKind::number : ColumnKind::category;
    }
  }

  std::vector<std::string_view> cells_of(std::size_t column) const {
    std::vector<std::string_view> cells;
    for (const Cells& row : sample_) {
      if (row.size() == names_.size()) cells.emplace_back(row[column]);
    }
    return cells;
  }

  void apply(const ColumnOptions& options) {
    const std::size_t column = find(options.name, "to configure");
    if (options.kind) chosen_[column] = options.kind;
    if (options.width) schema_.columns[column].width = *options.width;
    if (!options.table.empty()) schema_.columns[column].table = options.table;
  }

  // The column is no feature, unless the user gave it a kind.
  std::size_t set_aside(const std::string& name, std::string_view purpose) {
    if (schema_.format != FileFormat::delimited)
      fail("{} is a libFM or libFFM file, which has no column {}", file_, purpose);
    const std::size_t column = find(name, purpose);
    if (column == schema_.label.column)
      fail("column {} is the label, so it cannot be used {}", quote(name), purpose);
    if (!chosen_[column]) chosen_[column] = ColumnKind::ignored;
    return column;
  }

  void parse_label(const std::string& text) {
    Label& label = schema_.label;
    const std::size_t start = text.find_first_of("<>=!");
    if (start == std::string::npos || NameIndex(names_).find(text)) {
      label.column = find(text, "for the label");
      return;
    }
    const std::size_t end = std::min(text.find_first_not_of("<>=!", start), text.size());
    label.column = find(std::string(trim(std::string_view(text).substr(0, start))), "for the label");
    label.comparison = text.substr(start, end - start) == "=" ? "==" : text.substr(start, end - start);
    label.operand = trim(std::string_view(text).substr(end));
    const bool equality = label.comparison == "==" || label.comparison == "!=";
    const bool order = std::set<std::string>{"<", "<=", ">", ">="}.contains(label.comparison);
    const bool valid = equality ? !label.operand.empty() : order && to_number(label.operand);
    if (!valid) {
      fail("the label {} is neither a column nor a rule such as rating>=4 or action==buy", quote(text));
    }
  }

  std::size_t obvious_label() const {
    for (const int rank : {2, 1}) {
      Cells found;
      for (std::size_t column = 0; column < names_.size(); ++column) {
        if (!chosen_[column] && label_name_rank(names_[column]) == rank) found.push_back(names_[column]);
      }
      if (found.size() > 1)
        fail("{}: any of {} could be the label; choose with --label", file_, quote_some(found));
      if (found.size() == 1) return find(found.front(), "");
    }
    const auto is_flag = [](std::string_view cell) {
      return std::abs(to_label(cell).value_or(2) - 0.5) == 0.5 || cell == "-1";
    };
    return !schema_.header && !chosen_[0] && std::ranges::all_of(cells_of(0), is_flag) ? 0 : kNoLabel;
  }

  void choose_label(LabelNeed need) {
    const auto marked = std::ranges::find(chosen_, ColumnKind::label);
    if (!options_.label.empty()) {
      parse_label(options_.label);
    } else {
      schema_.label.column = marked != chosen_.end() ? marked - chosen_.begin() : obvious_label();
    }
    const std::size_t column = schema_.label.column;
    if (column == kNoLabel) {
      if (need == LabelNeed::optional) return;
      fail("{} has no obvious label; choose one of its columns with --label: {}", file_, quote_some(names_));
    }
    if (schema_.format != FileFormat::delimited && column != 0)
      fail("{}: a libFM file's label is its first field", file_);
    if (const ColumnKind kind = chosen_[column].value_or(ColumnKind::label); kind != ColumnKind::label)
      fail("column {} is the label, so it cannot also be {}", quote(names_[column]), name_of(kind));
    chosen_[column] = ColumnKind::label;
    if (std::ranges::count(chosen_, ColumnKind::label) > 1) fail("more than one column is set as the label");
  }

  // Gives the column its kind. Returns a note, or nothing.
  std::string settle(std::size_t index) {
    Column& column = schema_.columns[index];
    const std::optional<ColumnKind> chosen = chosen_[index];
    column.kind = chosen.value_or(ColumnKind::category);
    if (schema_.format != FileFormat::delimited) {
      if (chosen == ColumnKind::number) fail("{}: a libFM file's cells are ids, not numbers", file_);
      return "";
    }
    if (!chosen && std::ranges::count(unnamed_, index) != 0) {
      column.kind = ColumnKind::ignored;
      return index == 0 ? "ignoring the first column, which has no name, as row numbers" : "";
    }
    if (const auto found = criteo_kinds_.find(index); found != criteo_kinds_.end()) {
      column.kind = chosen.value_or(found->second);
      return "";
    }
    if (!column.is_feature()) return "";
    const std::vector<std::string_view> cells = cells_of(index);
    const TimeFormat time = chosen && chosen != ColumnKind::number
                                ? TimeFormat::none
                                : infer_time_format(column.name, schema_.header, cells);
    // A table that is shared holds categories, and to call a number a number leaves it one.
    if (time == TimeFormat::date || time == TimeFormat::date_time || !chosen)
      column.time_format = !chosen && !column.table.empty() ? TimeFormat::none : time;
    if (!chosen)
      column.kind =
          column.time_format == TimeFormat::none ? infer_kind(column.name, cells) : ColumnKind::number;
    if (column.kind != ColumnKind::category) return "";
    column.is_flag = column.table.empty() && holds_flags(cells);
    const std::string_view example = chosen ? "" : number_with_unit(cells);
    if (example.empty()) return "";
    return fmt::format(
        "column {} holds numbers with a unit, such as {}, so it is read as a category; remove the unit to "
        "have it read as a number",
        quote(column.name), quote(example));
  }

  void assign_tables() {
    std::map<std::string, std::vector<Column*>> tables;
    for (Column& column : schema_.columns) {
      if (!column.is_feature()) {
        if (column.width != 0 || !column.table.empty()) {
          fail("column {} is {}, so it has no width and no table", quote(column.name), name_of(column.kind));
        }
        continue;
      }
      // An id in a libFM file means the same wherever it stands in a line.
      if (column.table.empty())
        column.table = schema_.format != FileFormat::delimited ? "features" : column.name;
      tables[column.table].push_back(&column);
    }
    if (tables.empty()) fail("{} has no column left to learn from", file_);
    for (const auto& [table, columns] : tables) {
      for (const CalendarPart part : calendar_parts(columns.front()->time_format)) {
        if (const std::string name = calendar_table(table, part); tables.contains(name))
          fail("the table {} is needed for the times in column {}; give the other column another one",
               quote(name), quote(columns.front()->name));
      }
      const int width = std::ranges::max(columns, {}, &Column::width)->width;
      for (Column* column : columns) {
        if (column->kind == ColumnKind::number && columns.size() > 1) {
          fail("column {} holds numbers, so it cannot share table {}; set its kind to category",
               quote(column->name), quote(table));
        }
        if (column->width != 0 && column->width != width) {
          fail("the columns of table {} have different widths, {} and {}", quote(table), column->width,
               width);
        }
        column->width = width;
      }
    }
  }

  std::string file_;
  const DataOptions& options_;
  std::vector<Cells> sample_;
  Cells names_;
  std::vector<std::size_t> unnamed_;
  std::map<std::size_t, ColumnKind> criteo_kinds_;
  std::vector<std::optional<ColumnKind>> chosen_;
  Schema schema_;
};

}  // namespace

Schema infer_schema(Source& source, const DataOptions& options, std::span<const ColumnOptions> overrides,
                    LabelNeed need, std::vector<std::string>* notes) {
  std::vector<std::string> unwanted;
  return SchemaBuilder(source, options).build(overrides, need, notes != nullptr ? *notes : unwanted);
}

}  // namespace holdall::detail
