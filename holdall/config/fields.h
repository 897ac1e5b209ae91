#pragma once

#include <deque>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "holdall/config/codec.h"

namespace holdall::config {

class Fields;

/// A struct with a function `describe(Fields&, T&)` beside it that lists its fields.
template <class T>
concept Described = requires(Fields& fields, T& object) { describe(fields, object); };

/// One member of a struct, with its key, meaning and limits.
class Field {
 public:
  template <class T>
  Field(std::string key, T& member, std::string doc)
      : key_(std::move(key)),
        doc_(std::move(doc)),
        type_(Codec<T>::type()),
        get_([&member] { return Codec<T>::encode(member); }),
        set_([&member](const Value& value) { member = Codec<T>::decode(value); }),
        code_([&member] { return Codec<T>::code(member); }),
        normalise_([](const Value& value) { return Codec<T>::encode(Codec<T>::decode(value)); }),
        parse_(&Codec<T>::parse) {}

  /// Limits on a number, or on each number of a list.
  Field& at_least(double bound);
  Field& at_most(double bound);
  Field& above(double bound);
  Field& below(double bound);
  /// Leaves the field out of saved text and generated code: for paths and counts that suit one machine.
  Field& unsaved();

  const std::string& key() const { return key_; }
  const std::string& doc() const { return doc_; }
  const std::string& type() const { return type_; }
  bool is_saved() const { return saved_; }

  Value get() const { return get_(); }
  /// `value` as the field would hold it. Throws ValueError if its type or size is wrong.
  Value check(const Value& value) const;
  void set(const Value& value) const { set_(check(value)); }
  /// Reads text from a command line or the environment, by the field's type.
  Value parse(std::string_view text) const { return parse_(text); }
  /// The current value as a C++ expression.
  std::string code() const { return code_(); }

 private:
  struct Limit {
    const char* words;
    double bound;
    bool (*holds)(double number, double bound);
  };
  void check_limits(const Value& value) const;

  std::string key_;
  std::string doc_;
  std::string type_;
  bool saved_ = true;
  std::vector<Limit> limits_;
  std::function<Value()> get_;
  std::function<void(const Value&)> set_;
  std::function<std::string()> code_;
  Value (*normalise_)(const Value&);
  Value (*parse_)(std::string_view);
};

/// The fields of one object, flattened to dotted keys. Names are those of the members, in their order.
class Fields {
 public:
  template <Described T>
  explicit Fields(T& object) {
    describe(*this, object);
  }

  template <class T>
  Field& add(std::string_view name, T& member, std::string doc) {
    return fields_.emplace_back(new_key(name), member, std::move(doc));
  }

  /// Adds the fields of a member struct as `name.field`.
  template <Described T>
  void nest(std::string_view name, T& member) {
    std::string outer = std::exchange(prefix_, new_key(name) + '.');
    describe(*this, member);
    prefix_ = std::move(outer);
  }

  const std::deque<Field>& all() const { return fields_; }
  /// The position of `key` in `all()`. An unknown key is a ValueError that suggests the nearest one.
  std::size_t find(std::string_view key) const;

  Value to_table() const;
  void set_from_table(const Value& table) const;
  /// A C++ expression that makes an equal object.
  std::string code() const;

 private:
  std::string new_key(std::string_view name) const;

  std::deque<Field> fields_;
  std::string prefix_;
};

/// Structs may be items of lists, which TOML writes as `[[name]]` entries.
template <Described T>
struct Codec<T> {
  static std::string type() { return "table"; }
  static Value encode(T object) { return Fields(object).to_table(); }
  static T decode(const Value& value) {
    T object{};
    Fields(object).set_from_table(value);
    return object;
  }
  static Value parse(std::string_view text) { return detail::parse_table(text); }
  static std::string code(T object) { return Fields(object).code(); }
};

/// Throws ValueError, naming the key, if a field of `object` is outside its limits.
template <Described T>
void validate(T object) {
  const Fields fields(object);
  fields.set_from_table(fields.to_table());
}

}  // namespace holdall::config
