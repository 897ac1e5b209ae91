#include "holdall/data/examples/id_reader.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>

#include "holdall/base/byte_search.h"
#include "holdall/base/fail.h"
#include "holdall/data/values/ids.h"
#include "holdall/data/values/numbers.h"

namespace holdall::detail {

bool IdReader::is_known(std::string_view text) const {
  return asks_shards ? asks_shards(key_of(text)) : known_.row(key_of(text)) != 0;
}

bool IdReader::may_have_other_zeros(std::string_view text) const {
  const std::vector<int>& widths = rules_.padded_widths;
  if (!widths.empty() && (widths.size() > 1 || std::ssize(text) != widths.front())) return is_digits(text);
  return rules_.id_form == IdForm::whole_number && text.size() > 1 && text.front() == '0' && is_digits(text);
}

[[gnu::flatten]] bool IdReader::may_any_have_other_zeros(const TypedColumn& values) const {
  for (std::size_t code = 0; code < values.values(); ++code) {
    if (may_have_other_zeros(values.value(code).bytes)) return true;
  }
  return false;
}

// An unknown id has lost or gained leading zeros if just one known id fits.
std::string_view IdReader::with_known_zeros(std::string_view text) {
  if (known_.rows() == 1 || is_known(text)) return text;
  const std::string_view bare = text.substr(std::min(text.find_first_not_of('0'), text.size() - 1));
  std::string fitting;
  int fits = 0;
  const auto try_width = [&](std::size_t width) {
    std::string other = std::string(width - bare.size(), '0').append(bare);
    if (is_known(other) && ++fits == 1) fitting = std::move(other);
  };
  try_width(bare.size());
  for (const int width : rules_.padded_widths) {
    if (width > std::ssize(bare)) try_width(width);
  }
  return fits == 1 ? scratch_ = std::move(fitting) : text;
}

// How the training data wrote true or false in a category that is no column of flags.
std::string_view IdReader::word_for(bool flag) const {
  using Pair = std::array<std::string_view, 2>;
  constexpr auto kSpellings = std::to_array<Pair>({{"False", "True"},
                                                   {"false", "true"},
                                                   {"FALSE", "TRUE"},
                                                   {"no", "yes"},
                                                   {"No", "Yes"},
                                                   {"NO", "YES"},
                                                   {"0", "1"},
                                                   {"f", "t"},
                                                   {"F", "T"},
                                                   {"n", "y"},
                                                   {"N", "Y"}});
  const auto known_words = [&](const Pair& pair) {
    const auto count = std::ranges::count_if(pair, [&](std::string_view word) { return is_known(word); });
    // A lone "F" or "0" may mean anything.
    return count == 1 && pair.front().size() == 1 ? 0 : count;
  };
  const Pair best = std::ranges::max(kSpellings, {}, known_words);
  if (known_words(best) == 0 && source_.info.kind == SourceKind::rows &&
      source_.binding.purpose != Purpose::training)
    fail("is a flag, but the training data had no words for true and false here; give the cell's text");
  return best.at(flag ? 1 : 0);
}

void IdReader::check_digits(Value value) {
  const bool may_be_number =
      value.type != ValueType::text ||
      (!value.bytes.empty() && (is_digit(value.bytes.front()) || value.bytes.front() == '-'));
  const IdDamage damage = may_be_number ? damage_of(value) : IdDamage::none;
  if (damage == IdDamage::none) return;
  faults_.doubt(
      Doubt::lost_digits,
      damage == IdDamage::shortened
          ? "looks like a long id that a spreadsheet has cut to its first digits; keep such ids as text"
          : "is an id held as a float, which has lost its last digits, so it cannot be told from its "
            "neighbours; keep such ids as text or integers, in pandas with dtype=str or \"Int64\"");
}

std::string_view IdReader::text_for(Value value, const Style& style) {
  if (value.type == ValueType::flag && !column_.is_flag) return word_for(value.as<bool>());
  if (value.type == ValueType::list && source_.info.kind == SourceKind::rows)
    fail("is a list, but the column holds one value in each row");
  // A model without normalisations knows only the empty value in a column whose type it could not read.
  if (value.type != ValueType::text && !rules_.composes_accents && known_.rows() == 2 && is_known(""))
    return "";
  check_digits(value);
  if (rules_.id_form == IdForm::whole_number && value.bytes.ends_with(".000")) {
    if (const auto doubt = number_doubt(value, style)) faults_.doubt(Doubt::decimal_mark, *doubt);
  }
  const std::string_view text = id_text(value, column_, style, scratch_);
  return may_have_other_zeros(text) ? with_known_zeros(text) : text;
}

void IdReader::add(std::string_view text, const TypedColumn& values, FeatureValues& out) {
  out.keys.push_back(key_of(text));
  if (texts_ == nullptr) return;
  const bool is_in_block = std::less_equal<>()(values.bytes.data(), text.data()) &&
                           std::less_equal<>()(text.data(), values.bytes.data() + values.bytes.size());
  out.texts.push_back(text.empty() ? "" : is_in_block ? text : std::string_view(texts_->emplace_back(text)));
}

void IdReader::read_categories(const TypedColumn& values, FeatureValues& out) {
  const bool are_plain = values.is_all_text() && are_plain_ids(values.bytes, column_);
  if (are_plain && !may_any_have_other_zeros(values)) {
    out.keys = values.hashes();
    out.texts.resize(texts_ != nullptr ? values.values() : 0);
    for (std::size_t code = 0; code < out.texts.size(); ++code) out.texts[code] = values.value(code).bytes;
    return;
  }
  out.keys.reserve(values.values());
  out.texts.reserve(texts_ != nullptr ? values.values() : 0);
  faults_.for_each_value(values, column_.name, [&](std::size_t code, Value value) {
    if (are_plain && !may_have_other_zeros(value.bytes)) {
      out.keys.push_back(key_of(value.bytes));
      if (texts_ != nullptr) out.texts.push_back(value.bytes.empty() ? "" : value.bytes);
      return;
    }
    try {
      add(text_for(value, source_.style), values, out);
    } catch (const ValueError&) {
      if (out.keys.size() == code) add("", values, out);
      throw;
    }
  });
}

bool IdReader::are_known(std::span<const Value> pieces) {
  const auto count =
      std::ranges::count_if(pieces, [&](Value piece) { return is_known(text_for(piece, {})); });
  return count != 0 && count * 2 >= std::ssize(pieces);
}

void IdReader::read_lists(const TypedColumn& values, FeatureValues& out) {
  std::string other_marks(rules_.reads_any_list && known_.rows() != 1 ? kListMarks : "");
  std::erase_if(other_marks, [&](char mark) {
    return rules_.separators.find(mark) != std::string::npos || values.bytes.find(mark) == std::string::npos;
  });
  // An escape in a quoted item may stand for any text.
  const bool has_own_texts = values.is_all_text() && values.bytes.find('\\') == std::string::npos;
  std::string digits_for_marks = has_own_texts ? values.bytes : "";
  for (const char mark : rules_.separators)
    std::ranges::transform(digits_for_marks, digits_for_marks.begin(),
                           [mark](char byte) { return byte == mark ? '0' : byte; });
  const bool are_all_plain = has_own_texts && are_plain_ids(digits_for_marks, column_);
  ListSplitter cells;
  ListSplitter pieces;
  const auto add_item = [&](Value item) {
    const bool is_plain = item.type == ValueType::text &&
                          (are_all_plain || are_plain_ids(item.bytes, column_)) &&
                          !may_have_other_zeros(item.bytes);
    if (const std::string_view text = is_plain ? item.bytes : text_for(item, {}); !text.empty())
      add(text, values, out);
  };
  const auto add_items = [&](Value value) {
    const bool is_joined =
        value.type == ValueType::text && !(rules_.reads_any_list && is_bracketed(value.bytes));
    const std::span<const Value> items =
        is_joined ? cells.joined(value.bytes, rules_.separators) : cells.any(value, "");
    if (!is_joined && value.type == ValueType::text) refuse_if_cut_short(items);
    for (const Value item : items) {
      const bool is_text = item.type == ValueType::text;
      if (is_text && !is_joined && !rules_.reads_any_list) {
        std::ranges::for_each(pieces.joined(item.bytes, rules_.separators), add_item);
      } else if (is_joined && !other_marks.empty() &&
                 item.bytes.find_first_of(other_marks) != std::string_view::npos &&
                 !is_known(text_for(item, {})) &&
                 are_known(pieces.joined(item.bytes, likeliest_mark(item.bytes)))) {
        std::ranges::for_each(pieces.joined(item.bytes, likeliest_mark(item.bytes)), add_item);
      } else {
        add_item(item);
      }
    }
  };
  out.starts.assign(values.values() + 1, 0);
  const std::size_t likely_items = values.values() + count_of('|', values.bytes);
  out.keys.reserve(likely_items);
  out.weights.reserve(likely_items);
  out.texts.reserve(texts_ != nullptr ? likely_items : 0);
  const auto end_list = [&](std::size_t code) {
    out.starts[code + 1] = static_cast<std::uint32_t>(out.keys.size());
    // This keeps the sum of a long list about as large as one row.
    out.weights.resize(out.keys.size(),
                       1 / std::sqrt(static_cast<double>(out.starts[code + 1] - out.starts[code])));
  };
  faults_.for_each_value(values, column_.name, [&](std::size_t code, Value value) {
    try {
      add_items(value);
    } catch (const ValueError&) {
      end_list(code);
      throw;
    }
    end_list(code);
  });
}

}  // namespace holdall::detail
