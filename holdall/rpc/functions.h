#pragma once

#include <functional>
#include <memory>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "holdall/base/error.h"
#include "holdall/rpc/future.h"

namespace holdall::rpc {

struct Call {
  List args;
  Dict kwargs;
  WorkerInfo caller;
  /// It comes from `remote`, so the result stays on this worker.
  bool keeps_result = false;
};

using Function = std::function<Future(const Call&)>;

/// The functions that other workers may call. Copies stand for the same table, and any thread may use it.
class Functions {
 public:
  Functions();
  /// The table of `rpc::expose`. Every worker of the process looks in it after its own.
  static Functions global();

  /// `function` takes a `const Call&`, or arguments by position of the types that `Value::as` gives. It
  /// returns nothing, something that converts to a Value, or a Future, which frees its thread meanwhile.
  /// It replaces an earlier function of that name.
  template <class F>
  void expose(const std::string& name, F function) const {
    insert(name, adapt(std::function(std::move(function))));
  }
  void withdraw(const std::string& name) const;

  /// Null if there is none.
  std::shared_ptr<const Function> find(const std::string& name) const;
  std::vector<std::string> names() const;

 private:
  template <class Result, class... Arguments>
  static Function adapt(std::function<Result(Arguments...)> function) {
    return [function = std::move(function)](const Call& call) {
      const auto run = [&] {
        if constexpr (std::is_same_v<std::tuple<Arguments...>, std::tuple<const Call&>>) {
          return function(call);
        } else {
          check_count(call, sizeof...(Arguments));
          return [&]<std::size_t... index>(std::index_sequence<index...>) {
            return function(argument<std::remove_cvref_t<Arguments>>(call, index)...);
          }(std::index_sequence_for<Arguments...>());
        }
      };
      if constexpr (std::is_void_v<Result>) {
        run();
        return Future::completed({});
      } else if constexpr (std::is_same_v<Result, Future>) {
        return run();
      } else {
        return Future::completed(run());
      }
    };
  }

  template <class T>
  static decltype(auto) argument(const Call& call, std::size_t index) {
    try {
      return call.args[index].as<T>();
    } catch (const ValueError& error) {
      throw ValueError("argument " + std::to_string(index + 1) + ": " + error.what());
    }
  }
  static void check_count(const Call& call, std::size_t count);
  void insert(const std::string& name, Function function) const;

  struct Table;
  std::shared_ptr<Table> table_;
};

}  // namespace holdall::rpc
