// What the calls on a model have in common.
#pragma once

#include <chrono>
#include <nlohmann/json.hpp>

#include "holdall/model/program_settings.h"
#include "holdall/model/storage/report_json.h"
#include "python/bindings/shared_operator.h"

namespace holdall::python {

// Lets Python's signal handlers run, so that Ctrl-C stops the work. `show` is called as often, and when a
// stage begins.
inline ProgressHandler interruptible(ProgressHandler show = {}) {
  using Clock = std::chrono::steady_clock;
  return
      [next = Clock::now(), show = std::move(show), stage = std::string()](const Progress& progress) mutable {
        Postponement::catch_up();
        // Taking the GIL from a busy thread costs milliseconds.
        if (Clock::now() < next && (!show || progress.stage == stage)) return;
        check_signals();
        stage = progress.stage;
        if (show) show(progress);
        next = Clock::now() + std::chrono::milliseconds(100);
      };
}

inline std::string dump(const detail::Json& json) {
  return json.dump(-1, ' ', false, detail::Json::error_handler_t::replace);
}

inline ReadOptions read_options(const Model& model, const nb::dict& values) {
  // Building all the settings would take longer than predicting a row.
  if (values.empty()) return model.read_options();
  config::Config<detail::ProgramSettings> config;
  config.update(to_values(values));
  return detail::read_options_for(model, config);
}

}  // namespace holdall::python
