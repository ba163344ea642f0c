// The words for a table and its holders, which devices, why, top and doctor share.
#pragma once

#include <set>

#include "model/device_use.h"

namespace rdmacg::cli {

// Of this node. It needs no daemon.
std::set<std::string> device_names();

// Negative if the table has no known size.
double fullness(const model::TableUse& use);
Resource fullest_table(const model::DeviceUse& device);
// Rounded down, so that only what is full shows 100%. A negative share is "-".
std::string percent_text(double share);

// "rxe0 has at least 41 of 1000 qp in use (4%)"
std::string table_text(const std::string& device, Resource resource, const model::TableUse& use);
// "30 by job 17 in /x of user alice, most of it in solver[4711]"
std::string holder_text(Resource resource, const model::Holder& holder);
// "11 by the kernel (ib_core 1, nvme_rdma 10)"
std::string kernel_text(Resource resource, const model::TableUse& use);

// "job 17 (alice)"
std::string short_name(const model::Holder& holder);

// Negative or empty without a guarantee.
double pool_fullness(const model::TableUse& use);
std::optional<Resource> fullest_pool(const model::DeviceUse& device);
// "rxe0's pool has 90 of 100 qp in use: 80 by job 17 (alice)"
std::string pool_text(const model::DeviceUse& device, Resource resource, std::size_t named = 2);
// Empty unless more is in an enforced pool than fits.
std::string shortfall_text(const model::DeviceUse& device, Resource resource);

// What frees all that it holds, such as "scancel 17".
std::string ending_command(const model::Holder::Identity& holder);

}  // namespace rdmacg::cli
