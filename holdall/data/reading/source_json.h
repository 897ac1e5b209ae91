// Internal: how a source is read, for the rows that a model keeps.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "holdall/data/reading/stored_input.h"

namespace holdall::detail {

/// The names of the file and of its columns stay out.
nlohmann::json source_to_json(const BoundSource& source);
/// `name` is for messages.
BoundSource source_from_json(const nlohmann::json& json, std::string name);

}  // namespace holdall::detail
