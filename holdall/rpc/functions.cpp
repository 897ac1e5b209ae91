#include "holdall/rpc/functions.h"

#include <map>
#include <mutex>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"

namespace holdall::rpc {

struct Functions::Table {
  std::mutex mutex;
  std::map<std::string, std::shared_ptr<const Function>> functions;
};

Functions::Functions() : table_(std::make_shared<Table>()) {}

Functions Functions::global() {
  // It is never destroyed, as a function may belong to an interpreter that has ended by then.
  static const auto* const functions = new Functions;
  return *functions;
}

void Functions::insert(const std::string& name, Function function) const {
  if (name.empty()) detail::fail("an exposed function needs a name");
  // The one that it replaces goes after the lock does.
  auto entry = std::make_shared<const Function>(std::move(function));
  const std::scoped_lock lock(table_->mutex);
  table_->functions[name].swap(entry);
}

void Functions::withdraw(const std::string& name) const {
  const auto outlives_lock = find(name);
  const std::scoped_lock lock(table_->mutex);
  table_->functions.erase(name);
}

std::shared_ptr<const Function> Functions::find(const std::string& name) const {
  const std::scoped_lock lock(table_->mutex);
  const auto found = table_->functions.find(name);
  return found == table_->functions.end() ? nullptr : found->second;
}

std::vector<std::string> Functions::names() const {
  const std::scoped_lock lock(table_->mutex);
  std::vector<std::string> all;
  all.reserve(table_->functions.size());
  for (const auto& [name, function] : table_->functions) all.push_back(name);
  return all;
}

void Functions::check_count(const Call& call, std::size_t count) {
  if (!call.kwargs.empty()) detail::fail("the function takes no keyword arguments");
  if (call.args.size() != count)
    detail::fail("the function takes {}, and was given {}", detail::count_with_noun(count, "argument"),
                 call.args.size());
}

}  // namespace holdall::rpc
