#include "holdall/data/infer/normalisation.h"

#include <algorithm>
#include <bit>

#include "holdall/data/values/lists.h"

namespace holdall::detail {
namespace {

IdForm id_form_of(const ColumnStatistics& statistics) {
  ShapeCounts ids = statistics.cells;
  ids += statistics.items;
  const auto are_most = [&](std::int64_t count) {
    return count != 0 && count * 5 >= (ids.numbers() + ids.words()) * 4;
  };
  if (are_most(ids[Shape::uuid])) return IdForm::uuid;
  return are_most(ids.numbers() - ids[Shape::amount]) || holds_flags(statistics) ? IdForm::whole_number
                                                                                 : IdForm::text;
}

void add_padding(Normalisation& rules, std::span<const SourceStatistics> sources) {
  std::uint64_t padded = 0;
  for (const SourceStatistics& source : sources) padded |= source.padded_widths;
  // The last bit stands for all longer ids.
  for (int width = 0; width < 63; ++width) {
    if (((padded >> width) & 1) != 0) rules.padded_widths.push_back(width);
  }
  // Where one source holds both 007 and 7, they are two ids.
  rules.is_always_padded =
      rules.id_form == IdForm::whole_number && rules.padded_widths.size() == 1 &&
      std::ranges::all_of(sources, [&](const SourceStatistics& source) {
        return source.padded_widths == 0 ? source.widths / 2 < padded : source.widths == padded;
      });
}

// A source's lists are joined by its likeliest mark, and in a cell that holds only digits any mark joins.
std::string separators_of(const ColumnEvidence& evidence) {
  constexpr unsigned kBar = 1;
  unsigned marks = (evidence.all.inner_marks & kBar) != 0 ? 0 : kBar;
  for (const SourceStatistics& source : evidence.sources) {
    marks |= (source.joining_marks & kBar) | (source.digit_joining_marks & ~evidence.all.inner_marks);
    const unsigned likeliest = source.joining_marks & -source.joining_marks;
    const bool is_plain = likeliest != 0 && !source.has_enclosed_lists;
    const bool are_all_plain =
        evidence.all.enclosed_lists == 0 && std::ranges::none_of(evidence.sources, [](const auto& its) {
          return (its.joining_marks & kBar) != 0;
        });
    // A source of single names such as "New York" must not split them for the others.
    if (is_plain && (are_all_plain || kListMarks[std::countr_zero(likeliest)] != ' '))
      marks |= likeliest & ~evidence.all.inner_marks;
  }
  std::string separators;
  for (std::size_t mark = 0; mark < kListMarks.size(); ++mark) {
    if (((marks >> mark) & 1) != 0) separators += kListMarks[mark];
  }
  return separators;
}

}  // namespace

Normalisation normalisation_for(const ColumnEvidence& evidence) {
  const ColumnStatistics& all = evidence.all;
  Normalisation rules{.composes_accents = true,
                      .id_form = id_form_of(all),
                      .separators = separators_of(evidence),
                      .reads_any_list = true,
                      .cuts_between_values = true};
  add_padding(rules, evidence.sources);
  const std::int64_t plain_numbers = all.cells.numbers() - all.percents;
  rules.percent_is_unit = all.over_one * 4 > plain_numbers;
  if (all.percents != 0 && plain_numbers == 0) rules.largest_percent = all.largest_percent;
  return rules;
}

void add_time_normalisation(Normalisation& normalisation, TimeFormat format, const ValueSurvey& survey) {
  normalisation.latest_time =
      survey.latest.at(static_cast<std::size_t>(format >= TimeFormat::yyyymmdd ? format : TimeFormat::none));
  if ((survey.with_zone == 0) != (survey.without_zone == 0)) normalisation.has_zone = survey.with_zone != 0;
}

}  // namespace holdall::detail
