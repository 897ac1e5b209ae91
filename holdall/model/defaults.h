// Internal: the rules for settings that the user leaves unset.
#pragma once

#include <cstdint>

#include "holdall/model/network/form.h"
#include "holdall/model/settings.h"

namespace holdall::detail {

/// Throws for settings that are out of range or contradict each other, and warns of those with no effect.
void check_settings(const Settings& settings);
/// Throws ValueError if `device` asks for a GPU. `user` is what works on the CPU alone.
void require_cpu(const std::string& device, std::string_view user);

/// As in training, but each file's header and titles are detected, and no bad line is skipped.
ReadOptions read_options_after_training(ReadOptions options);

/// What the defaults of a run go by, beside its settings.
struct RunKind {
  std::size_t features = 1;
  bool has_starting_model = false;
};

int batch_size_for(const Settings& settings, std::int64_t rows);

int warmup_steps_for(const Settings& settings, std::int64_t rows);
/// No one strength suits all data, so the prior starts at this, and grows each time the model overfits.
float first_prior_for(ModelKind model, RunKind run, std::int64_t rows);
/// For a new model.
NetworkForm form_for(ModelKind model, std::size_t features);
Optimizer optimizer_for(const Settings& settings, int batch_size, RunKind run = {});

}  // namespace holdall::detail
