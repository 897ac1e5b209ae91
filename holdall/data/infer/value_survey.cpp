#include "holdall/data/infer/value_survey.h"

#include <algorithm>
#include <cmath>
#include <mutex>

#include "holdall/data/values/ids.h"
#include "holdall/data/vocabulary/shared_counts.h"

namespace holdall::detail {
namespace {

// From 1985 to 2039, which few ids keep to.
bool is_recent(std::optional<double> seconds) { return seconds && *seconds >= 4.7e8 && *seconds < 2.2e9; }

void add_number(ValueSurvey& survey, double number, std::int64_t uses) {
  survey.numbers += uses;
  survey.fractions += number != std::floor(number) ? uses : 0;
  survey.lowest = std::min(survey.lowest, number);
  survey.highest = std::max(survey.highest, number);
  if (number >= 0 && number < static_cast<double>(survey.small.size()))
    survey.small.at(static_cast<std::size_t>(number)) += uses;
  survey.by_size.at(static_cast<std::size_t>(std::min(4 * std::log2(std::max(number, 0.0) + 1), 255.0))) +=
      uses;
}

void add_time(ValueSurvey& survey, double seconds, TimeFormat format, std::int64_t uses) {
  double& latest = survey.latest.at(static_cast<std::size_t>(format));
  if (is_recent(seconds)) latest = std::max(latest, seconds);
  if (format == TimeFormat::none && std::fmod(seconds, 86400) != 0) survey.times_of_day += uses;
}

void add_number_as_time(ValueSurvey& survey, double number, std::int64_t uses) {
  using enum TimeFormat;
  constexpr double kYear2020 = 1.6e9;
  if (number < 1e7) return;
  for (const TimeFormat format : {none, unix_time, yyyymmdd, yymmddhh, yyyymmddhh}) {
    const std::optional<double> seconds =
        format == none ? time_of_number(number, unix_time, kYear2020) : time_in_format(number, format);
    if (!seconds || !is_recent(seconds)) continue;
    survey.recent.at(static_cast<std::size_t>(format)) += uses;
    add_time(survey, *seconds, format, uses);
  }
}

void add_value(ValueSurvey& survey, Value value, const Style& style, bool reads_times, std::int64_t uses) {
  if (const std::optional<Number> number = number_of(value, style)) {
    if (std::isnan(number->value)) return;
    add_number(survey, number->value, uses);
    if (reads_times) add_number_as_time(survey, number->value, uses);
  } else if (const auto date = reads_times ? time_of(value, style, TimeFormat::none, {}) : std::nullopt) {
    add_time(survey, date->seconds, TimeFormat::none, uses);
    if (date->has_zone) (*date->has_zone ? survey.with_zone : survey.without_zone) += uses;
  }
}

template <class Array>
void add_each(Array& sums, const Array& other) {
  std::ranges::transform(sums, other, sums.begin(), std::plus());
}

}  // namespace

void ValueSurvey::operator+=(const ValueSurvey& other) {
  using Own = ValueSurvey;
  for (const auto sum : {&Own::distinct, &Own::recurring, &Own::numbers, &Own::fractions, &Own::times_of_day,
                         &Own::with_zone, &Own::without_zone})
    this->*sum += other.*sum;
  lowest = std::min(lowest, other.lowest);
  highest = std::max(highest, other.highest);
  add_each(small, other.small);
  add_each(by_size, other.by_size);
  add_each(recent, other.recent);
  std::ranges::transform(latest, other.latest, latest.begin(), std::ranges::max);
}

double ValueSurvey::quantile(double share) const {
  std::size_t bucket = 0;
  for (auto left = static_cast<std::int64_t>(share * static_cast<double>(numbers));
       bucket + 1 < by_size.size(); ++bucket) {
    left -= by_size.at(bucket);
    if (left < 0) break;
  }
  return std::exp2(static_cast<double>(bucket + 1) / 4) - 1;
}

std::vector<ValueSurvey> survey_values(const StoredInput& input, const Schema& schema,
                                       std::span<const SurveyRequest> requests, const DataOptions& data) {
  std::vector<ValueSurvey> surveys(requests.size());
  if (requests.empty()) return surveys;
  const Ranks& ranks = input.blocks.ranks;
  SharedCounts counts(requests.size(), std::ranges::count(requests, true, &SurveyRequest::counts_values),
                      data, ranks);
  std::mutex mutex;
  const auto visit = [&](Lists<KeyCount>& keys, const ColumnBlock& block, const StoredBlock& stored) {
    const BoundSource& source = input.sources[stored.source];
    const TypedColumn absent = constant_column({}, block.rows());
    keys.resize(requests.size());
    std::string scratch;
    for (std::size_t index = 0; index < requests.size(); ++index) {
      const SurveyRequest& request = requests[index];
      const std::size_t own = source.binding.columns[request.column];
      const TypedColumn& column = own == kAbsent ? absent : block.columns[own];
      const std::vector<std::uint32_t> uses = column.uses();
      ValueSurvey survey;
      for (std::size_t code = 0; code < uses.size(); ++code) {
        if (uses[code] == 0) continue;
        const Value value = column.value(code);
        if (request.counts_values)
          keys[index].push_back(
              {key_of(id_text(value, schema.columns[request.column], source.style, scratch)), uses[code]});
        if (request.reads_numbers || request.reads_times)
          add_value(survey, value, source.style, request.reads_times, uses[code]);
      }
      const std::scoped_lock lock(mutex);
      surveys[index] += survey;
    }
  };
  input.blocks.scan("telling the columns' kinds", Lists<KeyCount>(), visit,
                    [&](std::vector<Lists<KeyCount>>& keys) { counts.add(std::move(keys)); });
  parallel_for(std::ssize(surveys), [&](std::size_t index) {
    counts[index].drain([&survey = surveys[index]](KeyCount value) {
      ++survey.distinct;
      survey.recurring += value.count > 1 ? value.count : 0;
    });
  });
  ranks.merge_each("share_surveys()", surveys);
  return surveys;
}

}  // namespace holdall::detail
