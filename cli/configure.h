// Filling the config tree from file, environment and flags.
#pragma once

#include "holdall/model/train.h"

namespace holdall::cli {

struct Command;
struct Invocation;

/// Fills `invocation.config`, and applies the settings that hold for the whole process.
void configure(const Command& command, Invocation& invocation);

/// Gives the settings that the user has left alone the values of the starting model, or of a recommender.
void inherit_settings(Invocation& invocation, const TrainFiles& files);

}  // namespace holdall::cli
