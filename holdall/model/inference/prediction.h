// Internal: running a model on any input: files, frames and rows. With several ranks these are collectives.
#pragma once

#include <functional>
#include <span>
#include <string>

#include "holdall/model/inference/inference_model.h"
#include "holdall/model/model.h"

namespace holdall::detail {

void predict_inputs(InferenceModel& model, const Inputs& inputs, const ReadOptions& read,
                    std::span<const std::string> keep, const std::function<void(const Predictions&)>& consume,
                    const ProgressHandler& progress);

Metrics evaluate_inputs(InferenceModel& model, const Inputs& inputs, const ReadOptions& read,
                        const ProgressHandler& progress, const EvaluateOptions& options = {});

}  // namespace holdall::detail
