#include "holdall/config/fields.h"

#include <algorithm>
#include <span>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"

namespace holdall::config {

using detail::fail;

namespace {

// Designated initialisers for `fields`, whose keys all share their first `skip` characters.
std::string initialisers(std::span<const Field* const> fields, std::size_t skip) {
  std::vector<std::string> parts;
  while (!fields.empty()) {
    const std::string& key = fields.front()->key();
    const std::size_t dot = key.find('.', skip);
    std::size_t count = 1;
    if (dot == std::string::npos) {
      parts.push_back(fmt::format(".{} = {}", key.substr(skip), fields.front()->code()));
    } else {
      while (count < fields.size() && fields[count]->key().starts_with(key.substr(0, dot + 1))) ++count;
      parts.push_back(
          fmt::format(".{} = {}", key.substr(skip, dot - skip), initialisers(fields.first(count), dot + 1)));
    }
    fields = fields.subspan(count);
  }
  return detail::cpp_braces(parts);
}

void set_all(const Fields& fields, const Value::Table& table, const std::string& prefix) {
  for (const auto& [name, value] : table) {
    const std::string key = prefix + name;
    const auto* section = value.get_if<Value::Table>();
    if (section != nullptr && std::ranges::count(fields.all(), key, &Field::key) == 0) {
      set_all(fields, *section, key + '.');
      continue;
    }
    const Field& field = fields.all()[fields.find(key)];
    try {
      field.set(value);
    } catch (const ValueError& error) {
      fail("{}: {}", key, error.what());
    }
  }
}

}  // namespace

Field& Field::at_least(double bound) {
  limits_.push_back({"at least", bound, [](double number, double limit) { return number >= limit; }});
  return *this;
}

Field& Field::at_most(double bound) {
  limits_.push_back({"at most", bound, [](double number, double limit) { return number <= limit; }});
  return *this;
}

Field& Field::above(double bound) {
  limits_.push_back({"above", bound, [](double number, double limit) { return number > limit; }});
  return *this;
}

Field& Field::below(double bound) {
  limits_.push_back({"below", bound, [](double number, double limit) { return number < limit; }});
  return *this;
}

Field& Field::unsaved() {
  saved_ = false;
  return *this;
}

Value Field::check(const Value& value) const {
  Value normal = normalise_(value);
  check_limits(normal);
  return normal;
}

void Field::check_limits(const Value& value) const {
  if (const auto* list = value.get_if<Value::List>()) {
    for (const Value& item : *list) check_limits(item);
  }
  const auto* integer = value.get_if<std::int64_t>();
  const auto* real = value.get_if<double>();
  if (integer == nullptr && real == nullptr) return;
  for (const Limit& limit : limits_) {
    if (!limit.holds(real != nullptr ? *real : static_cast<double>(*integer), limit.bound)) {
      fail("must be {} {}, not {}", limit.words, limit.bound, value.to_toml());
    }
  }
}

std::string Fields::new_key(std::string_view name) const {
  const auto in_name = [](unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_'; };
  if (name.empty() || !std::ranges::all_of(name, in_name)) {
    fail("the field name {} must consist of letters, digits and underscores", detail::quote(name));
  }
  std::string key = prefix_ + std::string(name);
  for (const Field& field : fields_) {
    if (field.key() == key || field.key().starts_with(key + '.'))
      fail("the key \"{}\" is declared twice", key);
  }
  return key;
}

std::size_t Fields::find(std::string_view key) const {
  const auto found = std::ranges::find(fields_, key, &Field::key);
  if (found != fields_.end()) return static_cast<std::size_t>(found - fields_.begin());
  std::vector<std::string> keys;
  keys.reserve(fields_.size());
  for (const Field& field : fields_) keys.push_back(field.key());
  fail("unknown key {}{}", detail::quote(key), detail::suggestion(key, keys));
}

Value Fields::to_table() const {
  Value::Table table;
  for (const Field& field : fields_) table.emplace_back(field.key(), field.get());
  return table;
}

void Fields::set_from_table(const Value& table) const {
  const auto* entries = table.get_if<Value::Table>();
  if (entries == nullptr) fail("expected a table, not {}", detail::quote(table.to_toml()));
  set_all(*this, *entries, "");
}

std::string Fields::code() const {
  std::vector<const Field*> fields;
  fields.reserve(fields_.size());
  for (const Field& field : fields_) fields.push_back(&field);
  return initialisers(fields, 0);
}

}  // namespace holdall::config
