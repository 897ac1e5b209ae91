#include "holdall/model/model_state.h"

#include "holdall/config/config.h"
#include "holdall/model/defaults.h"

namespace holdall::detail {

ModelParts ModelState::parts() {
  return {inference, training, report, config::Config<Settings>(settings).save()};
}

TableSetup table_setup_for(const Settings& settings, std::int64_t training_rows) {
  return {.stochastic_rounding = settings.sparse.stochastic_rounding,
          .seed = static_cast<std::uint64_t>(settings.train.seed),
          .device = settings.device,
          .temp_dir = settings.data.temp_dir,
          .sharding = settings.sharding,
          .training_rows = training_rows,
          .batch_size = batch_size_for(settings, training_rows)};
}

}  // namespace holdall::detail
