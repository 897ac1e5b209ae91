#include "holdall/config/config.h"

#include <unistd.h>

#include <algorithm>
#include <cctype>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/config/toml.h"
#include "holdall/io/atomic.h"
#include "holdall/io/file.h"

namespace holdall::detail {

using config::Value;

struct ConfigState {
  // A key's value is that of its last layer. The first layer is the unpatched one, with patch 0.
  struct Layer {
    std::uint64_t patch = 0;
    Value value;
    std::string origin;
  };
  struct Change {
    std::size_t field = 0;
    Value value;
    std::string origin;
  };

  // `place`, if there is one, leads the error message.
  template <class MakeValue>
  Change check(std::string_view key, const std::string& place, std::string origin,
               MakeValue make_value) const {
    std::string context = place.empty() ? "" : place + ": ";
    try {
      const std::size_t index = fields.find(key);
      context += std::string(key) + ": ";
      const config::Field& field = fields.all()[index];
      return {index, field.check(make_value(field)), std::move(origin)};
    } catch (const ValueError& error) {
      throw ValueError(context + error.what());
    }
  }

  std::vector<Change> check_all(const config::Values& values, std::string_view origin) const {
    std::vector<Change> changes;
    for (const auto& item : values) {
      changes.push_back(check(item.first, "", std::string(origin), [&](const auto&) { return item.second; }));
    }
    return changes;
  }

  void apply(const std::vector<Change>& changes) {
    const std::scoped_lock guard(mutex);
    for (const Change& change : changes) {
      Layer& top = layers[change.field].back();
      top = {top.patch, change.value, change.origin};
      fields.all()[change.field].set(change.value);
    }
  }

  config::Entry entry(std::size_t index) const {
    const config::Field& field = fields.all()[index];
    const Layer& top = layers[index].back();
    return {field.key(), field.type(), field.doc(), top.value, defaults[index], top.origin, field.is_saved()};
  }

  ConfigState(std::shared_ptr<void> described, config::Fields its_fields)
      : object(std::move(described)), fields(std::move(its_fields)) {
    for (const config::Field& field : fields.all()) {
      defaults.push_back(
          check(field.key(), "bad default", "", [](const auto& self) { return self.get(); }).value);
      layers.push_back({{0, defaults.back(), "default"}});
    }
  }

  std::shared_ptr<void> object;
  config::Fields fields;
  std::vector<Value> defaults;
  std::vector<std::vector<Layer>> layers;
  std::uint64_t last_patch = 0;
  std::mutex mutex;
};

}  // namespace holdall::detail

namespace holdall::config {
namespace {

using detail::ConfigState;

constexpr std::size_t kMaxFileBytes = std::size_t{16} << 20;

std::string variable_name(std::string_view prefix, std::string key) {
  for (char& letter : key) letter = letter == '.' ? '_' : static_cast<char>(std::toupper(letter));
  return std::string(prefix) + '_' + key;
}

bool is_within(const std::string& key, const std::string& section) {
  return key == section || key.starts_with(section + '.');
}

}  // namespace

Patch& Patch::operator=(Patch&& other) noexcept {
  if (this != &other) {
    end();
    state_ = std::move(other.state_);
    id_ = other.id_;
  }
  return *this;
}

// NOLINTNEXTLINE(bugprone-exception-escape): each layer's value has passed its field's check
void Patch::end() noexcept {
  const std::shared_ptr<ConfigState> state = std::exchange(state_, nullptr);
  if (!state) return;
  const std::scoped_lock guard(state->mutex);
  for (std::size_t index = 0; index < state->layers.size(); ++index) {
    auto& layers = state->layers[index];
    if (std::erase_if(layers, [&](const auto& layer) { return layer.patch == id_; }) != 0) {
      state->fields.all()[index].set(layers.back().value);
    }
  }
}

ConfigBase::ConfigBase(std::shared_ptr<void> object, Fields fields)
    : state_(std::make_shared<ConfigState>(std::move(object), std::move(fields))) {}

std::unique_lock<std::mutex> ConfigBase::lock() const { return std::unique_lock(state_->mutex); }

const void* ConfigBase::object() const { return state_->object.get(); }

Value ConfigBase::get(std::string_view key) const { return entry(key).value; }

Entry ConfigBase::entry(std::string_view key) const {
  const auto guard = lock();
  return state_->entry(state_->fields.find(key));
}

std::vector<Entry> ConfigBase::entries() const {
  const auto guard = lock();
  std::vector<Entry> all;
  all.reserve(state_->layers.size());
  for (std::size_t index = 0; index < state_->layers.size(); ++index) all.push_back(state_->entry(index));
  return all;
}

Values ConfigBase::flat() const {
  Values values;
  for (Entry& item : entries()) values.emplace_back(std::move(item.key), std::move(item.value));
  return values;
}

void ConfigBase::set(std::string_view key, Value value, std::string_view origin) {
  update({{std::string(key), std::move(value)}}, origin);
}

void ConfigBase::update(const Values& values, std::string_view origin) {
  state_->apply(state_->check_all(values, origin));
}

void ConfigBase::parse(std::string_view key, std::string_view text, std::string_view origin) {
  const std::string place(origin == "code" ? "" : origin);
  state_->apply({state_->check(key, place, std::string(origin),
                               [&](const Field& field) { return field.parse(text); })});
}

Patch ConfigBase::patch(const Values& values) {
  const auto changes = state_->check_all(values, "patch");
  const auto guard = lock();
  const std::uint64_t id = ++state_->last_patch;
  for (const auto& change : changes) {
    state_->layers[change.field].push_back({id, change.value, change.origin});
    state_->fields.all()[change.field].set(change.value);
  }
  return {state_, id};
}

Patch ConfigBase::patch(std::string_view key, Value value) {
  return patch({{std::string(key), std::move(value)}});
}

std::vector<std::string> ConfigBase::load_environment(std::string_view prefix) {
  std::vector<std::string> names;
  for (const Field& field : state_->fields.all()) names.push_back(variable_name(prefix, field.key()));
  std::vector<ConfigState::Change> changes;
  std::vector<std::string> unknown;
  for (char** variable = environ; *variable != nullptr; ++variable) {
    const std::string_view assignment = *variable;
    const std::size_t equals = assignment.find('=');
    const std::string name(assignment.substr(0, equals));
    if (equals == std::string_view::npos || !name.starts_with(std::string(prefix) + '_')) continue;
    const auto matches = std::ranges::count(names, name);
    if (matches > 1) detail::fail("the environment variable {} matches more than one key", name);
    if (matches == 0) {
      unknown.push_back(fmt::format("the environment variable {} matches no key{}", detail::printable(name),
                                    detail::suggestion(name, names)));
      continue;
    }
    const Field& field = state_->fields.all()[std::ranges::find(names, name) - names.begin()];
    changes.push_back(
        state_->check(field.key(), "environment variable " + name, "environment " + name,
                      [&](const Field&) { return field.parse(assignment.substr(equals + 1)); }));
  }
  state_->apply(changes);
  return unknown;
}

std::string ConfigBase::save(std::span<const std::string> leave_out) const {
  const std::vector<Entry> all = entries();
  for (const std::string& name : leave_out) {
    const bool known = std::ranges::any_of(all, [&](const Entry& item) { return is_within(item.key, name); });
    if (!known) state_->fields.find(name);
  }
  std::string text;
  for (const Entry& item : all) {
    const bool left_out =
        std::ranges::any_of(leave_out, [&](const auto& name) { return is_within(item.key, name); });
    if (item.saved && !left_out) text += fmt::format("{} = {}\n", item.key, item.value.to_toml());
  }
  return text;
}

void ConfigBase::save_file(const std::filesystem::path& path, std::span<const std::string> leave_out) const {
  detail::write_atomically(path, save(leave_out));
}

void ConfigBase::load(std::string_view toml, const std::string& source) {
  std::vector<ConfigState::Change> changes;
  for (const detail::TomlSetting& setting : detail::parse_toml_document(toml, source)) {
    const std::string place = fmt::format("{}:{}", source, setting.line);
    changes.push_back(
        state_->check(setting.key, place, "file " + place, [&](const Field&) { return setting.value; }));
  }
  state_->apply(changes);
}

void ConfigBase::load_file(const std::filesystem::path& path) {
  load(detail::read_text(path, kMaxFileBytes), detail::display(path));
}

std::string ConfigBase::codegen(std::string_view name) const {
  const auto guard = lock();
  std::string code;
  for (std::size_t index = 0; index < state_->layers.size(); ++index) {
    const Field& field = state_->fields.all()[index];
    if (field.is_saved() && field.get() != state_->defaults[index]) {
      code += fmt::format("{}.{} = {};\n", name, field.key(), field.code());
    }
  }
  return code;
}

}  // namespace holdall::config
