#include "holdall/data/examples/unknown_values.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cctype>
#include <cmath>

#include "holdall/base/random.h"
#include "holdall/base/text.h"
#include "holdall/base/unicode.h"
#include "holdall/data/values/ids.h"
#include "holdall/data/vocabulary/id_file.h"

namespace holdall::detail {
namespace {

// Without case, accents, punctuation and leading zeros.
std::string loose_form(std::string_view text) {
  std::string form = is_ascii(text) ? lowercase(text) : folded(text);
  std::erase_if(form, [](unsigned char byte) { return byte < 0x80 && std::isalnum(byte) == 0; });
  return form.erase(0, std::min(form.find_first_not_of('0'), form.size()));
}

// An unknown text and a known one that differs from it only in those.
std::optional<std::pair<std::string, std::string>> near_match(
    const std::map<std::size_t, std::string>& unknown, const TableCoding& table, const File* ids) {
  std::map<std::string, std::string_view> by_form;
  for (const auto& [bucket, text] : unknown) by_form.emplace(loose_form(text), text);
  by_form.erase("");
  std::optional<std::pair<std::string, std::string>> match;
  const auto compare = [&](std::string_view known) {
    if (const auto found = match ? by_form.end() : by_form.find(loose_form(known)); found != by_form.end())
      match.emplace(found->second, known);
  };
  // Reading a larger table's texts would hold up a server.
  constexpr std::int64_t kMostReadRows = 1 << 20;
  try {
    if (ids != nullptr && table.rows() <= kMostReadRows) read_id_texts(*ids, table.name, compare);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a file that was written over costs only this hint
  }
  for (const auto& [form, text] : by_form) {
    std::string upper(text);
    std::ranges::transform(upper, upper.begin(), [](unsigned char byte) { return std::toupper(byte); });
    for (const std::string& guess :
         {lowercase(text), upper, upper.front() + lowercase(text.substr(1)), form}) {
      if (table.vocabulary.row(key_of(guess)) != 0) compare(guess);
    }
  }
  return match;
}

// The numbers that are not far from the training data's. Another unit or spelling puts most outside.
std::pair<double, double> known_range(const NumberBins& bins, const Column& column) {
  constexpr double kTwoYears = 2 * 365.25 * 86400;
  if (bins.edges().empty()) return {NAN, NAN};
  const double lowest = bins.edges().front();
  const double highest = bins.edges().back();
  const double margin = column.time_format != TimeFormat::none
                            ? std::max(highest - lowest, kTwoYears)
                            : 3 * std::max({highest - lowest, std::abs(lowest), std::abs(highest)});
  return {lowest - margin, highest + margin};
}

std::string number_text(double number, const Column& column) {
  const Instant instant{static_cast<std::int64_t>(std::clamp(number, -1e15, 1e15))};
  return column.time_format == TimeFormat::none || !instant.has_calendar_year()
             ? fmt::format("{:g}", number)
             : date_text(Value::of(ValueType::date, instant));
}

bool is_far_above(double share, double usual) { return share > std::min(2 * usual + 0.05, (1 + usual) / 2); }

double share_of(std::int64_t part, std::int64_t whole) {
  return static_cast<double>(part) / static_cast<double>(whole);
}

}  // namespace

void UnknownValues::Counts::set(std::size_t bucket, std::uint64_t marked_key) {
  const std::uint64_t before = std::exchange(lowest_keys.at(bucket), marked_key);
  sampled += before == kEmpty ? 1 : 0;
  sampled_unknown += static_cast<int>(marked_key & 1) - (before == kEmpty ? 0 : static_cast<int>(before & 1));
}

void UnknownValues::Counts::operator+=(const Counts& other) {
  values += other.values;
  unknown += other.unknown;
  for (std::size_t bucket = 0; bucket < kBuckets; ++bucket) {
    if (other.lowest_keys.at(bucket) < lowest_keys.at(bucket)) set(bucket, other.lowest_keys.at(bucket));
  }
}

UnknownValues::UnknownValues(const Encoder& encoder) : encoder_(encoder) {
  for (std::size_t index = 0; index < encoder.features.size(); ++index) {
    const Feature& feature = encoder.features[index];
    if (feature.is_main && encoder.tables[feature.table].kind != TableKind::vector)
      watched_.emplace_back(index);
  }
}

void UnknownValues::add(const FeatureBlock& block, std::span<const std::uint32_t> row_uses) {
  Tally tally;
  count(block, row_uses, tally);
  add(tally);
}

void UnknownValues::add(const Tally& tally) {
  for (std::size_t index = 0; index < tally.size(); ++index) {
    Watched& watched = watched_[index];
    const std::scoped_lock lock(watched.mutex);
    watched.counts.values += tally[index].values;
    watched.counts.unknown += tally[index].unknown;
    for (const auto& [bucket, sampled] : tally[index].lower_keys) {
      if (sampled.marked_key >= watched.counts.lowest_keys.at(bucket)) continue;
      watched.counts.set(bucket, sampled.marked_key);
      watched.texts.erase(bucket);
      if ((sampled.marked_key & 1) != 0) watched.texts.emplace(bucket, sampled.text);
    }
  }
}

void UnknownValues::count(const FeatureBlock& block, std::span<const std::uint32_t> row_uses,
                          Tally& tally) const {
  constexpr std::size_t kLongestText = 200;
  tally.resize(watched_.size());
  for (std::size_t index = 0; index < tally.size(); ++index) {
    const Watched& watched = watched_[index];
    ColumnTally& own = tally[index];
    const FeatureValues& values = block.features[watched.feature];
    const std::vector<std::int64_t> uses = values.uses(row_uses);
    const Feature& feature = encoder_.features[watched.feature];
    const Column& column = encoder_.schema.columns[feature.column];
    const std::scoped_lock lock(watched.mutex);
    const auto note = [&](std::size_t item, std::uint64_t key, bool is_unknown, const auto& text) {
      own.values += uses[item];
      own.unknown += uses[item] * static_cast<std::int64_t>(is_unknown);
      const std::uint64_t marked_key = (key & ~std::uint64_t{1}) | static_cast<std::uint64_t>(is_unknown);
      const std::size_t bucket = (marked_key >> 1) % kBuckets;
      if (marked_key >= watched.counts.lowest_keys[bucket] || uses[item] == 0) return;
      ColumnTally::Sampled& sampled = own.lower_keys[bucket];
      if (marked_key < sampled.marked_key) sampled = {marked_key, is_unknown ? std::string(text()) : ""};
    };
    for (std::size_t item = 0; item < values.keys.size(); ++item)
      note(item, values.keys[item], values.rows[item] == 0,
           [&] { return values.texts[item].substr(0, kLongestText); });
    const auto [lowest, highest] = known_range(encoder_.tables[feature.table].bins, column);
    for (std::size_t item = 0; item < values.numbers.size(); ++item) {
      const double number = values.numbers[item];
      if (!std::isnan(number))
        note(item, mix64(std::bit_cast<std::uint64_t>(number)), number < lowest || number > highest,
             [&] { return number_text(number, column); });
    }
  }
}

void UnknownValues::join(const Ranks& ranks) {
  std::vector<Counts> all;
  all.reserve(watched_.size());
  for (const Watched& watched : watched_) all.push_back(watched.counts);
  ranks.merge_each("share_unknown_values()", all);
  for (std::size_t index = 0; index < all.size(); ++index) watched_[index].counts = all[index];
}

bool UnknownValues::is_unusual(Watched& watched) const {
  const Feature& feature = encoder_.features[watched.feature];
  const TableCoding& table = encoder_.tables[feature.table];
  const Counts& counts = watched.counts;
  // A few new users are no cause, but a flag has only two values to lose.
  if (counts.sampled_unknown < std::clamp<std::int64_t>(table.rows() / 2, 2, 10)) return false;
  if (!watched.usual) watched.usual = encoder_.schema.columns[feature.column].unknown;
  if (!watched.usual && table.kind == TableKind::bins) watched.usual.emplace();
  if (!watched.usual) {
    // As Good and Turing found, the rarest values' share foretells that of the new ones.
    double uses = 0;
    double rare_uses = 0;
    bool is_first = true;
    table.for_each_count([&](std::int64_t count) {
      uses += static_cast<double>(count);
      if (std::exchange(is_first, false) || count <= 2) rare_uses += static_cast<double>(count);
    });
    const double rare = uses > 0 ? rare_uses / uses : 1;
    watched.usual = {rare, rare};
  }
  // That is only an estimate, so it takes more.
  if (!encoder_.schema.columns[feature.column].unknown && counts.unknown * 2 < counts.values) return false;
  const auto [usual_uses, usual_distinct] = *watched.usual;
  const double distinct = share_of(counts.sampled_unknown, counts.sampled);
  const double chance = 4 * std::sqrt(usual_distinct * (1 - usual_distinct) / counts.sampled);
  // The distinct values' share grows with the input even where nothing is wrong, and that of the cells does
  // not.
  return is_far_above(distinct, usual_distinct) && distinct > usual_distinct + chance &&
         is_far_above(share_of(counts.unknown, counts.values), usual_uses);
}

void UnknownValues::warn(WarningsOnce& warnings, const File* ids, std::string_view input) {
  // A server's counts start anew after so many, or a fault that comes late would be lost in them.
  constexpr std::int64_t kWindowValues = 1 << 20;
  for (Watched& watched : watched_) {
    const Feature& feature = encoder_.features[watched.feature];
    const Column& column = encoder_.schema.columns[feature.column];
    std::unique_lock lock(watched.mutex);
    if (!is_unusual(watched) || warnings.has_given(column.name, Doubt::unknown_values)) {
      if (watched.counts.values < kWindowValues) continue;
      watched.earlier.values += watched.counts.values;
      watched.earlier.unknown += std::exchange(watched.counts, {}).unknown;
      watched.texts.clear();
      continue;
    }
    const Counts counts = watched.counts;
    const std::map<std::size_t, std::string> texts = watched.texts;
    const double usual = watched.usual.value_or(UnknownShares{}).uses;
    lock.unlock();
    if (const std::vector<double>& edges = encoder_.tables[feature.table].bins.edges(); !edges.empty()) {
      warnings.give(
          {column.name, Doubt::unknown_values,
           fmt::format(
               "{}{}column {} has values far outside those of the training data, which went from {} to {}: "
               "{} of {}{}{}. Are they in the same unit, and written as in training?",
               input, input.empty() ? "" : ": ", quote(column.name), number_text(edges.front(), column),
               number_text(edges.back(), column), format_count(counts.unknown), format_count(counts.values),
               texts.empty() ? "" : "; one is read as ", texts.empty() ? "" : texts.begin()->second)});
      continue;
    }
    const auto match = near_match(texts, encoder_.tables[feature.table], ids);
    const std::string example =
        match ? fmt::format("; {} nearly matches the known {}", quote(match->first), quote(match->second))
        : texts.empty() ? ""
                        : "; one is " + quote(texts.begin()->second);
    warnings.give(
        {column.name, Doubt::unknown_values,
         fmt::format("{}{}column {} has values that the model does not know: {} of {}, and about {:.0f}% of "
                     "the distinct "
                     "ones, where {:.1f}% were {}{}. Are they written as in training?",
                     input, input.empty() ? "" : ": ", quote(column.name), format_count(counts.unknown),
                     format_count(counts.values), 100 * share_of(counts.sampled_unknown, counts.sampled),
                     100 * usual, column.unknown ? "unknown in validation" : "rare in training", example)});
  }
}

void UnknownValues::store_in(Schema& schema) const {
  constexpr std::int64_t kFewestValues = 100;
  for (const Watched& watched : watched_) {
    const Counts& counts = watched.counts;
    if (counts.values < kFewestValues) continue;
    schema.columns[encoder_.features[watched.feature].column].unknown = {
        share_of(counts.unknown, counts.values), share_of(counts.sampled_unknown, counts.sampled)};
  }
}

std::vector<UnknownValues::Total> UnknownValues::totals() const {
  std::vector<Total> all;
  for (const Watched& watched : watched_) {
    const std::scoped_lock lock(watched.mutex);
    all.push_back({encoder_.schema.columns[encoder_.features[watched.feature].column].name,
                   watched.earlier.values + watched.counts.values,
                   watched.earlier.unknown + watched.counts.unknown});
  }
  return all;
}

}  // namespace holdall::detail
