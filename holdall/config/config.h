// Checked, documented settings for any struct. See docs/config.md.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "holdall/config/fields.h"

namespace holdall::detail {
struct ConfigState;
}

namespace holdall::config {

/// Everything known about one key.
struct Entry {
  std::string key;
  std::string type;
  std::string doc;
  Value value;
  Value default_value;
  /// "default", "file run.toml:3", "environment APP_DIM", "patch", or what the caller of `set` gave.
  std::string origin;
  bool saved = true;
};

/// Keeps patched values in force until it is destroyed. It may outlive its config.
class [[nodiscard]] Patch {
 public:
  Patch(Patch&& other) noexcept = default;
  Patch& operator=(Patch&& other) noexcept;
  ~Patch() { end(); }

  /// Ends the patch early.
  void end() noexcept;

 private:
  friend class ConfigBase;
  Patch(std::shared_ptr<detail::ConfigState> state, std::uint64_t id) : state_(std::move(state)), id_(id) {}

  std::shared_ptr<detail::ConfigState> state_;
  std::uint64_t id_;
};

/// The part of a config that does not depend on its struct. Any thread may call any method, and all
/// threads see the same values. A call that changes several keys changes all of them or none.
class ConfigBase {
 public:
  ConfigBase(const ConfigBase&) = delete;
  ConfigBase& operator=(const ConfigBase&) = delete;

  Value get(std::string_view key) const;
  Entry entry(std::string_view key) const;
  /// Every key, in the order of declaration.
  std::vector<Entry> entries() const;
  /// The flat view: every value by dotted key.
  Values flat() const;

  /// A value set while a patch holds its key lasts until that patch ends.
  void set(std::string_view key, Value value, std::string_view origin = "code");
  void update(const Values& values, std::string_view origin = "code");
  /// Sets a key from text, which is parsed by the key's type.
  void parse(std::string_view key, std::string_view text, std::string_view origin = "code");

  /// Overlapping patches may end in any order; each takes away only its own values.
  Patch patch(const Values& values);
  Patch patch(std::string_view key, Value value);

  /// Reads `<prefix>_<KEY>` for each key, in capitals with dots as underscores. Returns a message for
  /// each variable that has the prefix and matches no key.
  std::vector<std::string> load_environment(std::string_view prefix);

  /// TOML with every field but the unsaved ones and those in `leave_out` (keys or whole sections).
  std::string save(std::span<const std::string> leave_out = {}) const;
  void save_file(const std::filesystem::path& path, std::span<const std::string> leave_out = {}) const;
  /// Sets the keys that `toml` has, and no others. `source` names the text in errors and origins.
  void load(std::string_view toml, const std::string& source = "text");
  void load_file(const std::filesystem::path& path);

  /// One C++ statement, `<name>.<key> = <value>;`, for each saved field that differs from its default.
  std::string codegen(std::string_view name = "config") const;

 protected:
  ConfigBase(std::shared_ptr<void> object, Fields fields);
  ~ConfigBase() = default;
  ConfigBase(ConfigBase&&) noexcept = default;
  ConfigBase& operator=(ConfigBase&&) noexcept = default;

  std::unique_lock<std::mutex> lock() const;
  const void* object() const;

 private:
  std::shared_ptr<detail::ConfigState> state_;
};

template <Described T>
class Config : public ConfigBase {
 public:
  /// The defaults are those of `T{}`.
  Config() : Config(std::make_shared<T>()) {}

  /// Starts from `values`, which are checked.
  explicit Config(T values) : Config() { update(*Fields(values).to_table().template get_if<Values>()); }

  /// A copy of the struct as it is now.
  T values() const {
    const auto guard = lock();
    return *static_cast<const T*>(object());
  }

 private:
  explicit Config(const std::shared_ptr<T>& object) : ConfigBase(object, Fields(*object)) {}
};

}  // namespace holdall::config
