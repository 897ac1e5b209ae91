// Internal: the one text, and the one key, of an id however it is written.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "holdall/data/values/style.h"

namespace holdall::detail {

/// The 64-bit hash by which a vocabulary knows an id's text. Saved models depend on it.
std::uint64_t key_of(std::string_view text);

/// The text by which a model knows the value as an id of that column. It may lie in `scratch`.
std::string_view id_text(Value value, const Column& column, const Style& style, std::string& scratch);

/// The key of that text, or 0 for an empty one.
std::uint64_t group_key_of(Value value, const Column& column, const Style& style);

/// Whether `id_text` changes none of these texts, which lie back to back. That spares most ids any work.
bool are_plain_ids(std::string_view texts, const Column& column);

/// The value for a message, or for `--keep`.
std::string text_of(Value value);

/// Whether the text is 32 hexadecimal digits with a UUID's four dashes.
bool is_uuid(std::string_view text);

enum class IdDamage : std::uint8_t {
  none,
  /// Such as 1.23457E+11, as a spreadsheet shows a long id and then saves it.
  shortened,
  /// It is a float, and too large for that to hold all of its digits.
  rounded
};

IdDamage damage_of(Value value);

}  // namespace holdall::detail
