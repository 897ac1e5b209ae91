// Internal: /recommend and /similar, whichever protocol brings them.
#pragma once

#include <string>

#include "holdall/serving/endpoint.h"
#include "holdall/serving/served_model.h"

namespace holdall::detail {

/// The most that a byte of such a request grows to while it is answered.
inline constexpr std::size_t kGrowthOfListRequest = 16;

/// It stops once a field has more than `most_ids` ids. Throws ValueError that names the field.
ListQuery read_json_query(std::string& body, Route route, std::size_t most_ids);

/// `most_ids` also limits the length of the list.
Reply answer_query(const ServedModel& model, Route route, ListQuery query, std::size_t most_ids);

}  // namespace holdall::detail
