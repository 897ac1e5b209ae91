#include "holdall/data/examples/feature_reader.h"

#include <algorithm>
#include <cmath>

#include <numeric>
#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/data/examples/id_reader.h"
#include "holdall/data/examples/sparse_reader.h"
#include "holdall/data/values/ids.h"
#include "holdall/data/values/labels.h"
#include "holdall/data/values/lists.h"
#include "holdall/data/values/numbers.h"
#include "holdall/data/values/words.h"

namespace holdall::detail {
namespace {

// The texts and keys of the numbers up to 23, and last of a missing one.
struct CalendarIds {
  static constexpr std::size_t kMissing = 24;

  CalendarIds() {
    for (std::size_t part = 0; part < kMissing; ++part) texts.at(part) = std::to_string(part);
    std::ranges::transform(texts, keys.begin(), key_of);
  }

  std::array<std::string, kMissing + 1> texts;
  std::array<std::uint64_t, kMissing + 1> keys{};
};

class FeatureReader {
 public:
  FeatureReader(const Encoder& encoder, const BoundSource& source, const ColumnBlock& block, Depth depth,
                FeatureBlock& result, KeyQueries* queries = nullptr)
      : encoder_(encoder),
        schema_(encoder.schema),
        source_(source),
        block_(block),
        depth_(depth),
        faults_(source.info, block),
        result_(result),
        queries_(queries) {}

  void read() {
    result_.labels = read_labels(schema_.label);
    for (const Label& label : schema_.more_labels) result_.more_labels.push_back(read_labels(label));
    if (is_bound(schema_.group_column)) read_groups(schema_.group_column.value_or(0));
    result_.weights =
        read_by_row(schema_.weight_column, 1, [&](Value value) { return weight_of(value, source_.style); });
    if (source_.binding.purpose == Purpose::training && schema_.time_column)
      result_.times = read_by_row(schema_.time_column, 0, [&](Value value) { return order_of(value); });
    if (depth_ != Depth::labels) {
      result_.features.resize(encoder_.features.size());
      schema_.format == FileFormat::delimited ? read_columns({})
                                              : read_sparse(encoder_, source_, block_, faults_, result_);
      for (std::size_t join = 0; join < schema_.joins.size(); ++join) read_key_and_join(join);
    }
    hand_over_faults();
  }

  /// For a block of a side file's rows.
  void read_side(std::size_t join) {
    result_.features.resize(encoder_.features.size());
    read_columns(join);
    hand_over_faults();
  }

  /// `codes` has each row's place among the keys. Returns how many rows have no match.
  static std::int64_t read_joined(const Encoder& encoder, std::size_t join,
                                  std::span<const std::uint64_t> keys, std::span<const std::uint32_t> codes,
                                  Depth depth, FeatureBlock& result, KeyQueries* queries = nullptr) {
    const SideFile& side = *encoder.side_files[join];
    const ColumnBlock& rows = result.joined_rows.emplace_back(side.rows_for(keys));
    FeatureReader(encoder, side.source, rows, depth, result, queries).read_columns(join);
    for (std::size_t index = 0; index < encoder.features.size(); ++index) {
      if (encoder.schema.columns[encoder.features[index].column].join != join) continue;
      std::span<const std::uint32_t>& by_key = result.features[index].codes;
      std::vector<std::uint32_t>& by_row = result.own_codes.emplace_back(codes.size());
      std::ranges::transform(codes, by_row.begin(), [&](std::uint32_t code) { return by_key[code]; });
      by_key = by_row;
    }
    const std::vector<std::uint32_t> matches = side.keys.rows_of(keys);
    return std::ranges::count_if(codes, [&](std::uint32_t code) { return matches[code] == 0; });
  }

 private:
  void hand_over_faults() {
    result_.is_good = std::move(faults_.is_good);
    result_.bad_rows = std::move(faults_.bad_rows);
    result_.warnings = std::move(faults_.warnings);
  }

  void read_key_and_join(std::size_t join) {
    const std::size_t index = schema_.joins[join].key_column;
    const std::size_t own = source_.binding.columns[index];
    const TypedColumn absent =
        own == kAbsent ? constant_column({}, block_.rows()) : TypedColumn{.starts = {}};
    const TypedColumn& cells = own == kAbsent ? absent : block_.columns[own];
    if (source_.info.kind == SourceKind::rows) refuse_unusable(schema_.columns[index], cells);
    FeatureValues keys;
    IdReader(schema_.columns[index], encoder_.side_files[join]->keys, source_, faults_, nullptr)
        .read_categories(cells, keys);
    const std::int64_t unmatched =
        read_joined(encoder_, join, keys.keys, cells.codes, depth_, result_, queries_);
    result_.unmatched.push_back(own == kAbsent ? 0 : unmatched);
  }

  bool is_bound(std::optional<std::size_t> column) const {
    return column && *column != kNoLabel && source_.binding.columns[*column] != kAbsent &&
           source_.binding.purpose != Purpose::prediction;
  }

  template <class Read>
  std::vector<double> read_by_row(std::optional<std::size_t> column, double otherwise, const Read& read) {
    std::vector<double> by_row(block_.rows(), otherwise);
    if (!column || !is_bound(column)) return by_row;
    const TypedColumn& values = block_.columns[source_.binding.columns[*column]];
    std::vector<double> by_value(values.values());
    faults_.for_each_value(values, schema_.columns[*column].name, [&](std::size_t code, Value value) {
      by_value[code] = read(value);
      note_number_doubt(value);
    });
    for (std::size_t row = 0; row < by_row.size(); ++row) by_row[row] = by_value[values.codes[row]];
    return by_row;
  }

  std::vector<double> read_labels(const Label& label) {
    return read_by_row(label.column, 0, [&](Value value) { return label_of(value, label, source_.style); });
  }

  void read_groups(std::size_t column) {
    const TypedColumn& values = block_.columns[source_.binding.columns[column]];
    std::vector<std::uint64_t> by_value(values.values());
    faults_.for_each_value(values, schema_.columns[column].name, [&](std::size_t code, Value value) {
      by_value[code] = group_key_of(value, schema_.columns[column], source_.style);
    });
    for (const std::uint32_t code : values.codes) result_.groups.push_back(by_value[code]);
  }

  void note_number_doubt(Value value) {
    if (const auto doubt = number_doubt(value, source_.style)) faults_.doubt(Doubt::decimal_mark, *doubt);
  }

  double order_of(Value value) {
    const Normalisation& rules = schema_.columns[schema_.time_column.value_or(0)].normalisation;
    const std::optional<Date> time =
        time_of(value, source_.style, schema_.time_column_format, rules.latest_time);
    if (time && !std::isnan(time->seconds)) return checked_time(value, *time, rules);
    throw ValueError(value.type == ValueType::text && is_date(value.bytes)
                         ? time_fault(value, source_.style)
                         : "is not a time: a number, or a date such as 2024-05-17 or 2024-05-17 08:30:00");
  }

  double checked_time(Value value, const Date& time, const Normalisation& rules) {
    if (const auto doubt = time_doubt(value, source_.style)) faults_.doubt(Doubt::date_order, *doubt);
    if (time.has_zone && rules.has_zone && time.has_zone != rules.has_zone) {
      faults_.doubt(Doubt::time_zone, *time.has_zone ? "has a time zone, and the training data's times had "
                                                       "none; it is moved to UTC, so if those were "
                                                       "local times, leave the zone out"
                                                     : "has no time zone, and the training data's times had "
                                                       "one; it is taken to be in UTC, so if it is a "
                                                       "local time, add its zone");
    }
    return time.seconds;
  }

  // Those of one side file, or else the input's own.
  void read_columns(std::optional<std::size_t> join) {
    for (std::size_t first = 0; first < encoder_.features.size();) {
      const std::size_t index = encoder_.features[first].column;
      const Column& column = schema_.columns[index];
      if (column.join != join) {
        ++first;
        continue;
      }
      const std::size_t own = source_.binding.columns[index];
      const TypedColumn absent =
          own == kAbsent ? constant_column({}, block_.rows()) : TypedColumn{.starts = {}};
      const TypedColumn& values = own == kAbsent ? absent : block_.columns[own];
      const std::span<const std::uint32_t> codes =
          own == kAbsent ? result_.own_codes.emplace_back(absent.codes) : values.codes;
      if (source_.info.kind == SourceKind::rows) refuse_unusable(column, values);
      for (const std::size_t main = first;
           first < encoder_.features.size() && encoder_.features[first].column == index; ++first) {
        result_.features[first].codes = codes;
        if (first != main && column.time_format != TimeFormat::none) {
          read_calendar(result_.features[main].numbers, calendar_parts(column.time_format)[first - main - 1],
                        result_.features[first]);
        } else {
          read_feature(encoder_.features[first], values, result_.features[first]);
        }
      }
    }
  }

  // `RowFaults` has the words for these.
  void refuse_unusable(const Column& column, const TypedColumn& values) {
    if (values.is_all_text()) return;
    faults_.for_each_value(values, column.name, [&](std::size_t, Value value) {
      if (value.type == ValueType::unreadable || (value.type == ValueType::absent && !column.is_optional))
        throw ValueError("");
    });
  }

  void read_feature(const Feature& feature, const TypedColumn& values, FeatureValues& out) {
    const Column& column = schema_.columns[feature.column];
    if (feature.type == FeatureType::number) return read_numbers(column, feature.is_main, values, out);
    if (column.kind == ColumnKind::vector) return read_vectors(column, values, out);
    IdReader ids(column, encoder_.tables[feature.table].vocabulary, source_, faults_,
                 depth_ == Depth::id_texts ? &result_.own_texts : nullptr);
    if (encoder_.tables[feature.table].shard && queries_ != nullptr)
      ids.asks_shards = [&](std::uint64_t key) { return queries_->is_known(feature.table, key); };
    feature.type == FeatureType::bag ? ids.read_lists(values, out) : ids.read_categories(values, out);
  }

  [[noreturn]] void refuse_number(const Column& column, std::string cause) const {
    if (source_.info.kind != SourceKind::rows)
      cause += "; if the column holds names, train with --kind " + quote(column.name + "=category");
    throw ValueError(cause);
  }

  void read_numbers(const Column& column, bool is_main, const TypedColumn& values, FeatureValues& out) {
    const Normalisation& rules = column.normalisation;
    const Style& style = source_.style;
    out.numbers.assign(values.values(), NAN);
    std::string scratch;
    const bool takes_digits = column.time_format == TimeFormat::none && !rules.largest_percent;
    // Otherwise 1.000 may be a thousand.
    const bool takes_points =
        is_main && style.decimal != DecimalMark::comma && (style.decimal || !style.has_semicolons);
    faults_.for_each_value(values, column.name, [&](std::size_t code, Value value) {
      if (takes_digits && value.type == ValueType::text && (takes_points || is_digits(value.bytes))) {
        out.numbers[code] = to_short_number(value.bytes);
        if (!std::isnan(out.numbers[code])) return;
      }
      if (column.time_format != TimeFormat::none) {
        const std::optional<Date> time = time_of(value, style, column.time_format, rules.latest_time);
        if (!time) refuse_number(column, time_fault(value, style));
        out.numbers[code] = checked_time(value, *time, rules);
        return;
      }
      // The amount of an id is that of its one spelling, and a word has none.
      const std::optional<double> of_id =
          is_main ? std::nullopt : to_number(id_text(value, column, style, scratch));
      const std::optional<Number> number = of_id ? Number{*of_id} : number_of(value, style);
      if (!number && !is_main) return;
      if (!number) refuse_number(column, number_fault(value, style));
      if (rules.largest_percent && !number->is_percent &&
          std::abs(number->value) > std::max(1.0, 2 * *rules.largest_percent))
        fail("has no percent sign, as the training data's numbers all had; write 12% or 0.12, and not 12");
      out.numbers[code] = number->is_percent && !rules.percent_is_unit ? number->value / 100 : number->value;
      note_number_doubt(value);
    });
  }

  void read_calendar(std::span<const double> times, CalendarPart part, FeatureValues& out) const {
    static const CalendarIds ids;
    for (const double time : times) {
      const std::size_t number = std::isnan(time) ? CalendarIds::kMissing : part_of(time, part);
      out.keys.push_back(ids.keys.at(number));
      if (depth_ == Depth::id_texts) out.texts.emplace_back(ids.texts.at(number));
    }
  }

  void read_vectors(const Column& column, const TypedColumn& values, FeatureValues& out) {
    const Style style{.decimal = source_.style.decimal, .takes_either_mark = true};
    ListSplitter splitter;
    std::vector<double> numbers;
    const auto read_vector = [&](Value value) {
      const bool is_text = value.type == ValueType::text;
      if (is_text && is_missing_number(value.bytes)) return;
      const std::span<const Value> items = splitter.any(value, is_text ? likeliest_mark(value.bytes) : "");
      refuse_if_cut_short(items);
      if (!items.empty() && std::ssize(items) != column.length)
        fail("has {}, but the column's vectors have {}; to read its items as names, train with --kind {}",
             count_with_noun(items.size(), "number"), column.length, quote(column.name + "=list"));
      for (const Value item : items) {
        // As the model gets a float, a float32's own digits make no difference.
        const auto number =
            item.type == ValueType::float32 ? Number{item.as<float>()} : number_of(item, style);
        if (!number) fail("holds {}, which is not a number", quote(text_of(item)));
        numbers.push_back(static_cast<float>(std::clamp(number->value, -1e38, 1e38)));
      }
    };
    out.starts.assign(values.values() + 1, 0);
    faults_.for_each_value(values, column.name, [&](std::size_t code, Value value) {
      out.starts[code + 1] = out.starts[code];
      numbers.clear();
      read_vector(value);
      for (std::size_t position = numbers.empty() ? 0 : 1; position <= numbers.size(); ++position)
        out.keys.push_back(position);
      if (numbers.empty()) numbers.push_back(1);
      out.weights.insert(out.weights.end(), numbers.begin(), numbers.end());
      out.starts[code + 1] = static_cast<std::uint32_t>(out.keys.size());
    });
  }

  const Encoder& encoder_;
  const Schema& schema_;
  const BoundSource& source_;
  const ColumnBlock& block_;
  Depth depth_;
  RowFaults faults_;
  FeatureBlock& result_;
  KeyQueries* queries_;
};

}  // namespace

FeatureBlock read_features(const Encoder& encoder, const BoundSource& source, const ColumnBlock& block,
                           Depth depth, KeyQueries* queries) {
  FeatureBlock result;
  FeatureReader(encoder, source, block, depth, result, queries).read();
  return result;
}

FeatureBlock features_of_keys(const Encoder& encoder, std::size_t column,
                              std::span<const std::uint64_t> keys) {
  const Schema& schema = encoder.schema;
  const BoundSource nothing{
      .binding = {.columns = std::vector(schema.columns.size(), kAbsent), .purpose = Purpose::prediction}};
  FeatureBlock result =
      read_features(encoder, nothing, {.lines = std::vector<std::int64_t>(keys.size())}, Depth::features);
  std::vector<std::uint32_t>& codes = result.own_codes.emplace_back(keys.size());
  std::iota(codes.begin(), codes.end(), 0);
  for (std::size_t index = 0; index < encoder.features.size(); ++index) {
    const std::size_t its_column = encoder.features[index].column;
    const std::optional<std::size_t> join = schema.columns[its_column].join;
    if (its_column == column) result.features[index] = {.codes = codes, .keys = {keys.begin(), keys.end()}};
    if (join && schema.joins[*join].key_column == column) result.features[index] = {};
  }
  for (std::size_t join = 0; join < schema.joins.size(); ++join) {
    if (schema.joins[join].key_column == column)
      FeatureReader::read_joined(encoder, join, keys, codes, Depth::features, result);
  }
  return result;
}

std::vector<ColumnWarning> check_side_file(const Encoder& encoder, std::size_t join) {
  const SideFile& side = *encoder.side_files[join];
  FeatureBlock result;
  FeatureReader(encoder, side.source, side.rows, Depth::features, result).read_side(join);
  if (result.bad_rows.count != 0) throw ValueError(result.bad_rows.first_fault);
  return std::move(result.warnings);
}

}  // namespace holdall::detail
